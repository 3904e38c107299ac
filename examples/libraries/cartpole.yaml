version: 1
kind: rl
seeds: [0, 1, 2]
tasks:
  cartpole:
    env: gymnasium:make
    env_args: {id: CartPole-v1}
    budget: 50000
evaluation: {episodes: 100}
