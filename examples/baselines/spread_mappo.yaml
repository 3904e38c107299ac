# Recurrent MAPPO with the settings of JaxMARL's mappo_homogenous_rnn_mpe.yaml, on 4% of its budget.
version: 1
kind: rl
seeds: {start: 100, count: 5}
tasks:
  spread:  # pip install jaxmarl
    env: jaxmarl:make
    env_args: {env_id: MPE_simple_spread_v3}
    budget: 409600
    horizon_terminates: true  # JaxMARL's scripts count nothing after the time limit
    training:
      share_parameters: true
      network: gru
      hidden: [128, 128]
      activation: relu
      num_envs: 16
      rollout_steps: 128
      epochs: 4
      lr: 2e-3
      entropy_weight: 0.01
      normalise_observations: false
      normalise_values: false
learners: {mappo: {}}
