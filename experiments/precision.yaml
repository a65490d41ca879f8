# @package _global_
# gdbench +experiment=precision
defaults:
  - override /dataset: diabetes
question: Does float32 move the edge, or only bring the NaN sooner?
scale: standard
iterations: 3000
hydra:
  sweeper:
    params:
      optimizer: gd,momentum
      dtype: float64,float32
      lr: logspace(0.03,3,40)
