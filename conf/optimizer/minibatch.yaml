# @package _global_
optimizer:
  name: gd
batch_size: 32
