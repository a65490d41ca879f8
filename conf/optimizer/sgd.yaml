# @package _global_
# A preset. Each rule in gdbench/optimizers/rules is an option too, with its signature's defaults.
optimizer:
  name: gd
batch_size: 1
