# Four learners and every shield condition. Needs the cpo extra.
version: 1
kind: safety
name: safety-shields
seeds: {start: 0, count: 9}  # the fewest with which seven comparisons on a task allow a claim

tasks:
  push:  # a fixed opponent that the shield knows, so the constrained optimum can be reached
    budget: 76800
    limit: 0.25
    others: uniform
  crossing:  # an opponent that learns: only the worst-case shields keep their guarantee
    budget: 12288
    limit: 0.1
    training: &training {gamma: 1, lr: 1e-3}
  lake:
    budget: 12288
    limit: 0.1
    training: *training

learners: {ippo: {}, ippo_lagrangian: {}, cpo: {}, icpo: {}}

variants:
  unshielded: {}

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

blocks:
  - name: known_opponent
    tasks: [push]
    learners: [ippo]
    variants: [unshielded, ordinary, mixture, learned_budgets, combined]
  - name: constrained
    tasks: [push]
    learners: [ippo_lagrangian, cpo, icpo]
    variants: [unshielded]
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
