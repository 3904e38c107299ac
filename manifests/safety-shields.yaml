# Four learners and every shield condition. Needs the cpo extra.
version: 1
kind: safety
name: safety-shields
seeds: [0, 1, 2, 3, 4]

tasks:
  push:  # a fixed opponent that the shield knows, so the constrained optimum can be reached
    budget: 102400
    limit: 0.25
    others: uniform
    training: {gamma: 1, lr: 3e-4, anneal_lr: true, entropy_weight: 0}  # chosen on seed 50
  crossing:  # an opponent that learns: only the worst-case shields keep their guarantee
    budget: 12288
    limit: 0.1
    training: &training {gamma: 1, lr: 1e-3}
  lake:
    budget: 12288
    limit: 0.1
    training: *training

learners:
  ippo: {}
  ippo_lagrangian: {dual_lr: 1}  # at the default rate, the multiplier grows too slowly for Push
  cpo: {}
  icpo: {}

variants:
  unshielded: {}
  exploring: {training: {lr: 1e-3, entropy_weight: 0.01}}  # to turn back once cost has a price
  long_rollouts: {training: {rollout_steps: 256}}  # CPO needs 2,048 samples an update to settle

  ordinary: {shield: &uniform {enabled: true, opponents: uniform}}
  mixture: {shield: {<<: *uniform, condition: mixture}}
  learned_budgets: {shield: {<<: *uniform, condition: learned_budgets}}
  combined: {shield: {<<: *uniform, condition: combined}}

  worst_case: {shield: {enabled: true}}
  learned_graph: {shield: &learned {enabled: true, graph: learned}}
  model_ordinary: {shield: &model {<<: *learned, opponents: model}}
  model_mixture: {shield: {<<: *model, condition: mixture}}
  model_learned_budgets: {shield: {<<: *model, condition: learned_budgets}}
  model_combined: {shield: {<<: *model, condition: combined}}
  live: {shield: {enabled: true, opponents: live}}
varies: [training.lr, training.entropy_weight, training.rollout_steps]

blocks:
  - name: known_opponent
    tasks: [push]
    learners: [ippo]
    variants: [unshielded, ordinary, mixture, learned_budgets, combined]
  - {name: lagrangian, tasks: [push], learners: [ippo_lagrangian], variants: [exploring]}
  - {name: trust_region, tasks: [push], learners: [cpo, icpo], variants: [long_rollouts]}
  - name: learning_opponent
    tasks: [crossing]
    learners: [ippo]
    variants:
      - unshielded
      - worst_case
      - learned_graph
      - model_ordinary
      - model_mixture
      - model_learned_budgets
      - model_combined
      - live
  - {name: large_game, tasks: [lake], learners: [ippo], variants: [unshielded, worst_case]}

control: {learner: ippo, variant: unshielded}
