# @package _global_
# gdbench +experiment=optimizers
question: Which optimizer wins on real data, and how much of its lead survives standardizing?
iterations: 300
hydra:
  sweeper:
    params:
      dataset: diabetes,breast_cancer,digits
      scale: none,standard
      optimizer: glob(*)
