# yaml-language-server: $schema=../schemas/temporal.schema.json
# A causal ablation of counterfactual experience replay (CER), with reward-machine shaping as the
# matched baseline. Games, budgets and thresholds follow nightly/learning-rational-strategies.
version: 1
kind: temporal
name: cer-20261012
output: exports/optimisations/cer-study-20261012

seeds: [100, 101, 102, 103, 104]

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
    training: &protocol  # the other tasks change only what they name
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

  # Pursuit can stop early, so it trains with gamma 1 where the paper has 0.99.
  classic_2:
    budget: 1000000
    objectives:
      player_0: {formula: &keep_out "G !goal_reached", threshold: 0.1}
      player_1: {formula: &break_in "F goal_reached & G !collision_ever", threshold: 0.75}
    exclusive: [[player_0, player_1]]
    paper_gamma: 0.99
    training: &pursuit {<<: *protocol, num_envs: 4, rollout_steps: 64}

  capture_2:
    budget: 1000000
    objectives:
      player_0: {formula: &capture "F guard_intruder_collision", threshold: 0.3}
      player_1: {formula: &evade "G !guard_intruder_collision & G !collision_ever", threshold: 0.5}
    exclusive: [[player_0, player_1]]
    paper_gamma: 0.99
    training: *pursuit

  classic_3:
    budget: 1500000
    objectives:
      player_0: {formula: *keep_out, threshold: 0.5}
      player_1: {formula: *break_in, threshold: 0.1}
      player_2: {formula: *break_in, threshold: 0.1}
    exclusive: [[player_0, player_1], [player_0, player_2]]
    paper_gamma: 0.99
    training: *pursuit

  capture_3:
    budget: 1500000
    objectives:
      player_0: {formula: *capture, threshold: 0.05}
      player_1: {formula: *evade, threshold: 0.8}
      player_2: {formula: *evade, threshold: 0.8}
    exclusive: [[player_0, player_1], [player_0, player_2]]
    paper_gamma: 0.99
    training: *pursuit

  coins:
    budget: 200000
    objectives:
      player_0:
        formula: "!player_0_mismatched_coin_collected U player_0_matched_coin_collected"
        threshold: 0.4
      player_1:
        formula: "!player_1_mismatched_coin_collected U player_1_matched_coin_collected"
        threshold: 0.4
    paper_gamma: 1
    training: {<<: *protocol, lr: 1e-4}

  harvest:
    budget: 200000
    objectives:
      player_0: {formula: "G !player_0_zapped & F player_0_apple_collected", threshold: 0.8}
      player_1: {formula: "G !player_1_zapped & F player_1_apple_collected", threshold: 0.7}
      player_2: {formula: "G !player_2_zapped & F player_2_apple_collected", threshold: 0.3}
      player_3: {formula: "G !player_3_zapped & F player_3_apple_collected", threshold: 0.2}
    paper_gamma: 1
    training: {<<: *protocol, anneal_lr: true, gae_lambda: 1}

variants:
  no_cer: {}
  cer: {cer: {enabled: true}}
  critic_only: {cer: {enabled: true, update_mode: critic_only}}
  corrected: {cer: {enabled: true, update_mode: corrected, ratio_cap: 1, trace_cap: 1}}
  rm_shaping: {shaping: {enabled: true, discount: 0.9}}

control: {variant: no_cer}

blocks:
  - name: targeted
    cases: [{task: territory, learner: ippo}, {task: stag_hunt, learner: pr2_ippo}]
    variants: [no_cer, cer, critic_only, corrected, rm_shaping]
  - name: baselines
    tasks: [stag_hunt, classic_2, capture_2, classic_3, capture_3, coins, harvest]
    learners: [ippo]
    variants: [no_cer, cer, rm_shaping]

pilot: {block: targeted, budget: 4096, episodes: 16}
diagnostics: {interval: 20}
evaluation: {episodes: 1000}

families:
  by: task
  delta: 0.05
  bound: hoeffding
  metric: min_satisfaction
  correction: bonferroni
  sizes: {territory: 25, stag_hunt: 40, classic_2: 15, capture_2: 15, classic_3: 15, capture_3: 15,
          coins: 15, harvest: 15}

# It runs locally as it is. With --executor slurm, these limits hold.
execution:
  executor: local
  slurm: {max_active: 4, profiles_per_job: 1, poll: 15m, walltime: 48h, cores: 1, memory_mib: 8000}
