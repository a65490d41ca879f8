"""Your own function: Rosenbrock's valley.

From this folder: gdbench problem=rosenbrock.py optimizer=gd,momentum,adam
"""

import numpy as np

import gdbench


def rosenbrock(w):
    x, y = w
    loss = (1 - x) ** 2 + 100 * (y - x**2) ** 2
    return loss, np.array([2 * (x - 1) - 400 * x * (y - x**2), 200 * (y - x**2)])


problem = gdbench.Function(rosenbrock, start=[-1.2, 1.0])
