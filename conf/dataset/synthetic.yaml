# A linear target on features whose covariance has the given condition number.
name: synthetic
rows: 1000
features: 10
condition: 10
noise: 0.1
seed: 0
