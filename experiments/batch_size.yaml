# @package _global_
# gdbench +experiment=batch_size
defaults:
  - override /dataset: synthetic
question: >-
  On 100,000 rows, which gets close first: full-batch, mini-batch or single-row descent? Count
  passes over the data, and then seconds.
dataset:
  rows: 100000
epochs: 50
timing: solo
hydra:
  sweeper:
    params:
      optimizer: gd,minibatch,sgd
      lr: 0.0001,0.0003,0.001,0.003,0.01,0.03,0.1,0.3,0.6,0.85,1.2
