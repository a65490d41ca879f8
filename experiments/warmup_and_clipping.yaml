# @package _global_
# gdbench +experiment=warmup_and_clipping
defaults:
  - override /dataset: diabetes
  - override /model: mlp
  - override /optimizer: momentum
question: How far do warm-up and gradient clipping each move a network's edge?
model:
  hidden: [16]
  activation: relu
scale: standard
iterations: 500
hydra:
  sweeper:
    params:
      schedule.warmup: 0,100
      clip: null,100
      lr: logspace(1e-4,10,32)
      seed: 0,1,2
