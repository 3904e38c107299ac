version: 1
kind: rl
seeds: [0, 1, 2, 3, 4, 5]
tasks:
  cartpole:
    env: gymnasium:make  # or module:factory for your own
    env_args: {id: CartPole-v1}
    budget: 20000
    range: [0, 500]  # of the return, which lets the means be compared
variants:
  base: {}
  fast: {training: {lr: 3e-3}}  # the default is 1e-3
varies: [training.lr]
control: {variant: base}
evaluation: {episodes: 100}
