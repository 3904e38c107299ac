# yaml-language-server: $schema=../schemas/temporal.schema.json
# Does counterfactual experience replay (CER) speed up IPPO on Stag Hunt?
version: 1
kind: temporal
name: quickstart
output: exports/quickstart

# Seeds run until the comparison of the means is settled. The budget and the metric were chosen on
# seeds 1000 to 1059, where CER won on 57.
seeds: {start: 0, count: 200, until: decided}

tasks:
  stag_hunt:
    env: stag_hunt
    budget: 8192
    objectives:  # hunt stag together twice in a row, and from then on always act alike
      player_0: &objective
        formula: "F (both_stag & X (both_stag & G !unmirrored))"
        threshold: 0.9
      player_1: *objective

variants:
  no_cer: {}
  cer: {cer: {enabled: true}}

control: {variant: no_cer}

# The question is about speed, so the arms are compared on the area under the learning curve.
families: {metric: curve_area}
