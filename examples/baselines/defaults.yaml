# The defaults of rl studies against plain PPO, on tasks that had no part in choosing them.
version: 1
kind: rl
seeds: {count: 3}
tasks:  # pip install gymnax lbforaging
  breakout: {env: "gymnax:make", env_args: {env_id: Breakout-MinAtar}, budget: 102400}
  reacher: {env: "gymnax:make", env_args: {env_id: Reacher-misc}, budget: 102400}
  point_robot: {env: "gymnax:make", env_args: {env_id: PointRobot-misc}, budget: 102400}
  foraging:
    env: gymnasium:make
    env_args: {id: "lbforaging:Foraging-5x5-2p-1f-v3"}
    budget: 30720
variants:
  default: {}
  plain:
    training:
      rollout_steps: 32
      epochs: 4
      lr: 3e-4
      anneal_lr: false
      entropy_weight: 0.01
      normalise_observations: false
      normalise_values: false
varies:
  [rollout_steps, epochs, lr, anneal_lr, entropy_weight, normalise_observations, normalise_values]
control: plain
evaluation: {episodes: 100}
