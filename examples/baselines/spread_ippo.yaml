# Shared IPPO with the settings of JaxMARL's ippo_ff_mpe.yaml, on a fifth of its budget.
version: 1
kind: rl
seeds: {count: 10}
tasks:
  spread:  # pip install jaxmarl
    env: jaxmarl:make
    env_args: {env_id: MPE_simple_spread_v3}
    budget: 2048000
    horizon_terminates: true  # JaxMARL's scripts count nothing after the time limit
    training:
      share_parameters: true
      num_envs: 16
      rollout_steps: 128
      epochs: 4
      lr: 2.5e-4
      entropy_weight: 0.01
      normalise_observations: false
      normalise_values: false
