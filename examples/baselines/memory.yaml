# bsuite's memory chain: a bit shows at the first step, and naming it at the last pays 1, else -1.
version: 1
kind: rl
seeds: {count: 8}
tasks:
  chain:  # pip install gymnax
    env: gymnax:make
    env_args: {env_id: MemoryChain-bsuite}
    budget: 30720
    range: [-1, 1]
variants:
  mlp: {}
  gru: {training: {network: gru}}
varies: [training.network]
control: mlp
