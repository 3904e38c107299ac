# Does counterfactual experience make Q-learning faster on the four tasks of Office World?
# The discount, horizon, exploration and first values are those of the paper's code. The other
# settings bring IQL close to tabular Q-learning, and were chosen on seeds 1000 and 1001.
version: 1
kind: temporal
name: office-world
seeds: {count: 12}

tasks:
  coffee: &office
    env: office:Office
    budget: 100000
    ends_when_settled: true
    training:
      gamma: 0.9
      network: table:Table
      num_envs: 1
      rollout_steps: 4
      lr: 0.1  # with the next three, a step is proportional to a small error, and bounded
      adam_beta1: 0
      adam_beta2: 0.9
      adam_epsilon: 0.004
    objectives: {robot: {formula: "!plant U (coffee & (!plant U office))"}}
  mail:
    <<: *office
    objectives: {robot: {formula: "!plant U (mail & (!plant U office))"}}
  both:
    <<: *office
    objectives:
      robot:
        formula: "(!plant U (coffee & (!plant U office))) & (!plant U (mail & (!plant U office)))"
  patrol:
    <<: *office
    objectives:
      robot: {formula: "!plant U (a & (!plant U (b & (!plant U (c & (!plant U d))))))"}

learners:
  iql: {buffer_size: 256, train_every: 4, target_rate: 1, initial_epsilon: 0.1, final_epsilon: 0.1}
variants:
  plain: {}
  cer: {cer: {enabled: true}}
control: plain

evaluation: {episodes: 20}
families: {metric: curve_area}
