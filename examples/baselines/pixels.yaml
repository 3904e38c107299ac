# bsuite's Catch, from its 10 × 5 pixels. Catching the ball pays 1, and missing it -1.
version: 1
kind: rl
seeds: {count: 5}
tasks:
  catch:  # pip install gymnax
    env: gymnax:make
    env_args: {env_id: Catch-bsuite}
    budget: 30720
    range: [-1, 1]
    training: {network: cnn, activation: relu}
