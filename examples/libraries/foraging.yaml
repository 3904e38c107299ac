version: 1
kind: rl
seeds: [0, 1, 2]
tasks:
  foraging:  # pip install lbforaging
    env: gymnasium:make
    env_args: {id: "lbforaging:Foraging-5x5-2p-1f-v3"}
    budget: 50000
evaluation: {episodes: 100}
