version: 1
kind: safety
seeds: [0, 1, 2, 3, 4, 5]
tasks:
  push:
    env: push  # a built-in game, or module:factory for your own
    budget: 20000
    limit: 0.25  # on the probability of an episode with positive cost
    others: learning  # or uniform, or module:function
variants:
  unshielded: {}
  shielded: {shield: {enabled: true}}  # holds against any opponents
control: {variant: unshielded}
