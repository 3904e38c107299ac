# yaml-language-server: $schema=../../schemas/temporal.schema.json
# Each agent must reach a landmark, and the two must never collide. Needs the `examples` extra.
version: 1
kind: temporal
name: simple-spread
seeds: [0, 1, 2]

tasks:
  spread:
    env: mpe2.simple_spread_v4:parallel_env
    env_args: {N: 2, max_cycles: 25}
    labeller: spread:labels
    budget: 100000
    objectives:
      agent_0: {formula: "F agent_0_on_landmark & G !collision", threshold: 0.5}
      agent_1: {formula: "F agent_1_on_landmark & G !collision", threshold: 0.5}
    training: {lr: 1e-3}

variants:
  no_cer: {}
  cer: {cer: {enabled: true}}

control: {variant: no_cer}
evaluation: {episodes: 400}
