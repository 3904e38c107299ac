# CartPole with each peer's own PPO settings, for libraries.py.
version: 1
kind: rl
seeds: [0]
tasks:
  rejax:  # its configs/gymnax/cartpole.yaml
    env: gymnax:make
    env_args: {env_id: CartPole-v1}
    budget: 100000
    horizon_terminates: true
    training: &plain
      num_envs: 5
      rollout_steps: 100
      epochs: 5
      minibatches: 5
      lr: 7.5e-4
      anneal_lr: false
      entropy_weight: 0.01
      normalise_observations: false
      normalise_values: false
  sb3: &gymnasium  # the defaults of Stable-Baselines3
    env: gymnasium:make
    env_args: {id: CartPole-v1}
    budget: 100000
    training: {<<: *plain, num_envs: 1, rollout_steps: 2048, epochs: 10, minibatches: 32, lr: 3e-4,
               entropy_weight: 0}
  sb3_zoo:  # the shapes and rates that RL Baselines3 Zoo gives for CartPole, without its schedules
    <<: *gymnasium
    training: {<<: *plain, num_envs: 8, rollout_steps: 32, epochs: 20, minibatches: 1, lr: 1e-3,
               entropy_weight: 0, gamma: 0.98, gae_lambda: 0.8}
