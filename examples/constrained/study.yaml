# Do the constrained learners meet a limit with their default settings? Needs the cpo extra.
kind: safety
name: constrained
seeds: [0, 1, 2, 3, 4]
tasks:
  mine:  # rewards in thousands, and learners see the raw cost of a cave-in, 50,000
    env: games:Mine
    budget: 102400
    limit: 0.15
    cost_limit: 7500
    horizon_terminates: true
  regatta:  # one reward, of 0.01, and learners see a capsize as a cost of 1
    env: games:Regatta
    budget: 102400
    limit: 0.05
    horizon_terminates: true
learners: {ippo_lagrangian: {}, cpo: {}}
