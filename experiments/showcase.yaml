# @package _global_
# gdbench
question: Which rates are stable for the classic optimizers, on a toy line and on real data?
hydra:
  sweeper:
    params:
      dataset: line,diabetes
      optimizer: gd,momentum,nesterov,adagrad,rmsprop,adam
