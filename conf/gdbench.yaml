# Every default. docs/settings.md says what each setting does.
defaults:
  - _self_
  - dataset: line
  - model: auto
  - optimizer: gd
  - schedule: constant

lr: auto
iterations: 1000
epochs: null
reduction: mean
scale: none
intercept: true
l2: 0
init: auto
batch_size: full
sampling: shuffle
accumulate: 1
clip: null
seed: 0
dtype: auto
autocast: none
tol: 1e-6
target_loss: null
validation: 0
timing: shared
problem: null
device: auto
schedule:
  warmup: 0

question: null
rerun: false
max_trials: 1000000
shards: null
minutes: null
out: null
report:
  rows: false
tracking:
  uri: null
  experiment: null
  upload_rows: false
