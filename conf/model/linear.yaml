# Least squares.
name: linear
