# @package _global_
# gdbench +experiment=learning_rate
question: >-
  Which rates give NaN on a line, and how many iterations do the others need? Is "0.01 and 100,000
  iterations" good advice, and what becomes of it when x is ten times larger?
reduction: half_mean
iterations: 100000
hydra:
  sweeper:
    params:
      dataset.x_scale: 1,10
      lr: 0.00001,0.00003,0.0001,0.0003,0.0006,0.001,0.003,0.01,0.03,0.06,0.1,0.3,1
