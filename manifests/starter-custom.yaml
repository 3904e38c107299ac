version: 1
kind: custom
seeds: {count: 40}
tasks:
  bandit:
    function: experiment.bandit:main  # or command: [python, train.py, "{seed}", "{result}"]
    params: {epsilon: 0.0, pulls: 1000}
    metrics:
      reward: {better: higher, range: [0, 1]}
variants:
  greedy: {}
  exploring: {params: {epsilon: 0.1}}
varies: [params.epsilon]
control: greedy
pilot: {params: {pulls: 20}}
