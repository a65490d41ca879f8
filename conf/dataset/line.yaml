# y = 3x + 1 at x = 0, 1, ..., 9, each x times x_scale.
name: line
x_scale: 1
