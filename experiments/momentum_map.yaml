# @package _global_
# gdbench +experiment=momentum_map
defaults:
  - override /dataset: diabetes
question: >-
  Theory says that momentum widens the stable range and that Nesterov's form narrows it. Do the
  measured edges follow the predicted ones?
scale: standard
iterations: 2000
hydra:
  sweeper:
    params:
      optimizer: momentum,nesterov
      optimizer.momentum: range(0,0.96,0.05)
      lr: logspace(0.05,0.8,60)
