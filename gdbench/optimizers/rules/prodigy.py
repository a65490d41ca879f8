"""Prodigy (Mishchenko and Defazio, 2024). `lr` multiplies the rate that it estimates."""

import numpy as np

from gdbench.optimizers.rule import Amount, Decay, Value, rule
from gdbench.optimizers.rules._moments import track_moments


@rule(rates=(1e-3, 1e2))
def prodigy(
    w: Value,
    g: Value,
    lr: Value,
    t: Value,
    state: Value,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: Amount = 1e-8,
    d0: Amount = 1e-6,
    weight_decay: Amount = 0.0,
) -> Value:
    """Take Adam's step, scaled by an estimate of the distance to the optimum."""
    state.start = np.where(t == 1, w, state.start)
    d = np.maximum(state.d, d0)
    rate = d * lr * np.sqrt(1 - beta2**t) / (1 - beta1**t)
    track_moments(state, d * g, beta1, beta2)
    beta3 = np.sqrt(beta2)
    state.s = beta3 * state.s + rate / d0 * g * d
    state.progress = beta3 * state.progress + d / d0 * rate * (g * (state.start - w)).sum()
    travel = abs(state.s).sum()
    state.d = np.where(travel == 0, d, np.maximum(d, state.progress / travel))
    return w - rate * (state.m / (np.sqrt(state.v) + state.d * eps) + weight_decay * w)
