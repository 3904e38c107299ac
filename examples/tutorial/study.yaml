kind: rl
name: ranks
tasks:
  cartpole: {env: gymnax:make, env_args: {env_id: CartPole-v1}, budget: 10240, range: [0, 500]}
  acrobot: {env: gymnax:make, env_args: {env_id: Acrobot-v1}, budget: 10240, range: [-500, 0]}
  catch: {env: gymnax:make, env_args: {env_id: Catch-bsuite}, budget: 10240, range: [-1, 1]}
learners:
  ranked: {class: ranked:Ranked}
  ippo: {}
  iql: {}
contrasts:
  - {arm: {learner: ranked}, against: {learner: ippo}}
  - {arm: {learner: ranked}, against: {learner: iql}}
tuning:
  seeds: {start: 1000, count: 3}
  grid: {training.lr: [1e-3, 3e-3, 1e-2]}
seeds: {count: 50, until: decided}
families:
  margin: {cartpole: 50, acrobot: 50, catch: 0.2}
evaluation: {episodes: 20}
