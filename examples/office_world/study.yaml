# Does counterfactual experience make Q-learning faster on the four tasks of Office World?
# The budget, the discount and the horizon are the paper's. A task is done once its last place is
# reached with no plant broken on the way.
version: 1
kind: temporal
name: office-world
seeds: {count: 20}

tasks:
  coffee: &office
    env: office:Office
    budget: 100000
    training: {gamma: 0.9}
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

learners: {iql: {}}
variants:
  plain: {}
  cer: {cer: {enabled: true}}
control: plain

evaluation: {episodes: 20}
families: {metric: curve_area}
