# @package _global_
# gdbench +experiment=adagrad_vs_gd
question: >-
  On a summed loss gd creeps at a rate of 0.001 and reaches NaN at 0.1. Can AdaGrad take a rate
  of 1, and does it arrive sooner?
reduction: sum
hydra:
  sweeper:
    params:
      optimizer: gd,adagrad
      lr: 0.001,0.1,1
      iterations: 500,1000
