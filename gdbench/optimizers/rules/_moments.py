"""What Adam's relatives share."""

import numpy as np

from gdbench.optimizers.rule import Value


def track_moments(state: Value, g: Value, beta1: Value, beta2: Value) -> None:
    """Update the running means of the gradient, `state.m`, and of its square, `state.v`."""
    state.m = beta1 * state.m + (1 - beta1) * g
    state.v = beta2 * state.v + (1 - beta2) * g * g


def adam_step(m: Value, v: Value, t: Value, beta1: Value, beta2: Value, eps: Value) -> Value:
    """m / (sqrt(v) + eps) of the unbiased moments, the corrections taken out of the vectors."""
    root = np.sqrt(1 - beta2**t)
    return root / (1 - beta1**t) * m / (np.sqrt(v) + eps * root)
