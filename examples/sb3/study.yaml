# Two learning rates for Stable-Baselines3's PPO. It needs studyctl's `sb3` extra.
kind: custom
name: sb3
seeds: {count: 10}
tasks:
  cartpole:
    function: train:main
    params: {env_id: CartPole-v1, lr: 3e-4, steps: 10240, episodes: 20}
    metrics:
      score: {better: higher, range: [0, 500]}
variants:
  base: {}
  fast: {params: {lr: 1e-3}}
varies: [params.lr]
control: base
pilot: {params: {steps: 256, episodes: 2}}
