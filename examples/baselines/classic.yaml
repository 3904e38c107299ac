# Three of Gymnasium's classic tasks, with every setting at its default.
version: 1
kind: rl
seeds: {count: 5}
tasks:
  cartpole: {env: "gymnasium:make", env_args: {id: CartPole-v1}, budget: 102400}
  pendulum: {env: "gymnasium:make", env_args: {id: Pendulum-v1}, budget: 256000}
  frozen_lake: {env: "gymnasium:make", env_args: {id: FrozenLake-v1}, budget: 102400}  # slippery
blocks:
  - {name: ppo, tasks: [cartpole, pendulum], learners: [ippo]}
  - {name: q_learning, tasks: [frozen_lake], learners: [iql]}
evaluation: {episodes: 100}
