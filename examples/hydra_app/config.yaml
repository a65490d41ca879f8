optimizer:
  name: SGD
  lr: 0.01
steps: 400
seed: 0
