# yaml-language-server: $schema=../schemas/temporal.schema.json
# Do counterfactual experience replay (CER), its two corrections or reward-machine shaping change
# how well the weaker agent meets its objective? These are the targeted cases of cer-20261012.yaml,
# with the same settings and budgets, on fresh seeds that run until each comparison is settled.
version: 1
kind: temporal
name: cer-confirm
output: exports/cer-confirm

tasks:
  territory:
    budget: 200000
    objectives:
      player_0:
        formula: "!player_1_resource_claimed U (player_0_resource_claimed & !player_1_resource_claimed)"
        threshold: 0.25
      player_1:
        formula: "!player_0_resource_claimed U (player_1_resource_claimed & !player_0_resource_claimed)"
        threshold: 0.2
    exclusive: [[player_0, player_1]]
    paper_gamma: 1
    training: &protocol
      num_envs: 1
      rollout_steps: 256
      epochs: 4
      minibatches: 4
      lr: 3e-4
      gamma: 1
      gae_lambda: 0.95
      clip: 0.2
      value_weight: 0.5
      entropy_weight: 0.01
      max_grad_norm: 0.5
      hidden: [64, 64]
      monitor_encoding: index

  stag_hunt:
    budget: 500000
    objectives:
      player_0: &hunter {formula: "F (both_stag & X (both_stag & G !unmirrored))", threshold: 0.9}
      player_1: *hunter
    paper_gamma: 0.99
    training: {<<: *protocol, num_envs: 8, rollout_steps: 32, gamma: 0.99}

variants:
  no_cer: {}
  cer: {cer: {enabled: true}}
  critic_only: {cer: {enabled: true, update_mode: critic_only}}
  corrected: {cer: {enabled: true, update_mode: corrected, ratio_cap: 1, trace_cap: 1}}
  rm_shaping: {shaping: {enabled: true, discount: 0.9}}

control: {variant: no_cer}

# A seed of all five variants takes about 60 s of a core on Territory and 14 s on Stag Hunt, so
# these caps come to 107 minutes on two cores.
blocks:
  - name: territory
    cases: [{task: territory, learner: ippo}]
    seeds: {start: 1000, count: 120, until: decided}
  - name: stag_hunt
    cases: [{task: stag_hunt, learner: pr2_ippo}]
    seeds: {start: 1000, count: 400, until: decided}

evaluation: {episodes: 1000}

families:
  by: task
  delta: 0.05
  metric: min_satisfaction
  correction: bonferroni
  margin: 0.1
