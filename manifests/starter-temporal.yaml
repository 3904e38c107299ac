version: 1
kind: temporal
seeds: [0, 1, 2, 3, 4, 5]
tasks:
  stag_hunt:
    env: stag_hunt  # a built-in game, or module:factory for your own
    budget: 20000
    objectives:
      player_0: {formula: "F (both_stag & X (both_stag & G !unmirrored))", threshold: 0.9}
      player_1: {formula: "F (both_stag & X (both_stag & G !unmirrored))", threshold: 0.9}
variants:
  no_cer: {}
  cer: {cer: {enabled: true}}
control: {variant: no_cer}
