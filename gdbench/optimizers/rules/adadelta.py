"""Adadelta (Zeiler, 2012)."""

import numpy as np

from gdbench.optimizers.rule import Amount, Decay, Value, rule


@rule(torch=lambda **own: ("Adadelta", own))
def adadelta(
    w: Value, g: Value, lr: Value, t: Value, state: Value, rho: Decay = 0.9, eps: Amount = 1e-6
) -> Value:
    """Scale the gradient by the ratio of recent steps' size to recent gradients'."""
    state.v = rho * state.v + (1 - rho) * g * g
    delta = np.sqrt((state.u + eps) / (state.v + eps)) * g
    state.u = rho * state.u + (1 - rho) * delta * delta
    return w - lr * delta
