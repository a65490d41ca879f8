# Multiplies the rate by gamma after every step_size updates.
name: step
step_size: 300
gamma: 0.1
