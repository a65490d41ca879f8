"""Rectified Adam (Liu et al., 2020)."""

import numpy as np

from gdbench.optimizers.rule import Amount, Decay, Value, rule
from gdbench.optimizers.rules._moments import track_moments


@rule(torch=lambda beta1, beta2, **rest: ("RAdam", {"betas": (beta1, beta2), **rest}))
def radam(
    w: Value,
    g: Value,
    lr: Value,
    t: Value,
    state: Value,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: Amount = 1e-8,
) -> Value:
    """Step by momentum until the second moment can be trusted, and then as a damped Adam."""
    track_moments(state, g, beta1, beta2)
    longest = 2 / (1 - beta2) - 1
    length = longest - 2 * t * beta2**t / (1 - beta2**t)
    rectifier = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
    adaptive = np.sqrt(rectifier * (1 - beta2**t)) / (np.sqrt(state.v) + eps)
    return w - lr / (1 - beta1**t) * state.m * np.where(length > 5, adaptive, 1)
