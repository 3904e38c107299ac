version: 1
kind: rl
name: own-code
seeds: {start: 0, count: 10}
tasks:
  cartpole: {env: "gymnasium:make", env_args: {id: CartPole-v1}, budget: 30000, training: {lr: 1e-3}}
learners:
  ippo: {}
  a2c: {class: my_learners:A2C, settings: {beta: 0.001}}
variants:
  plain: {}
  normed: {training: {network: {class: my_networks:Normed, settings: {width: 32}}}}
  bonus: {wrappers: [my_wrappers:CountBonus]}
varies: [training.network, wrappers]
blocks:
  - {name: learners, tasks: [cartpole], learners: [a2c], variants: [plain]}
  - {name: variants, tasks: [cartpole], learners: [ippo], variants: [plain, normed, bonus]}
control: {learner: ippo, variant: plain}
evaluation: {episodes: 50}
