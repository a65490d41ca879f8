# @package _global_
# gdbench +experiment=conditioning
defaults:
  - override /dataset: synthetic
question: How do the steps to converge grow with the condition number, with and without momentum?
iterations: 50000
hydra:
  sweeper:
    params:
      dataset.condition: 1,10,100,1000,10000
      optimizer: gd,momentum,adam
