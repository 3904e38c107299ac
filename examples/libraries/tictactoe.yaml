version: 1
kind: rl
seeds: [0, 1, 2]
tasks:
  tictactoe:  # pip install pygame-ce
    env: pettingzoo.classic.tictactoe_v3:env
    budget: 50000
evaluation: {episodes: 100}
