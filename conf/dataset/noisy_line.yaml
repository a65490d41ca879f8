# y = 3x + 1 plus normal noise, with x uniform from 0 to 9.
name: noisy_line
rows: 100
noise: 1
seed: 0
