"""The NumPy training loop that the whole-command peers run."""

import functools

import numpy as np


@functools.cache
def load(name):
    """From a file that the benchmark wrote, so that no peer pays for importing scikit-learn."""
    with np.load(f"{name}.npz") as arrays:
        return np.column_stack([arrays["x"], np.ones(len(arrays["y"]))]), arrays["y"]


def steps(x, y, optimizer, lr):
    """The weights and the loss at step 0, 1, 2 and so on."""
    w, m, v, t = np.zeros(x.shape[1]), 0.0, 0.0, 0
    while True:
        errors = x @ w - y
        yield w, errors @ errors / len(y)
        g, t = 2 * (errors @ x) / len(y), t + 1
        if optimizer == "adam":
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            g = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        elif optimizer == "adagrad":
            v = v + g * g
            g = g / (np.sqrt(v) + 1e-10)
        elif optimizer == "momentum":
            g = m = 0.9 * m + g
        w = w - lr * g
