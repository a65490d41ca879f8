"""Adam under the infinity norm (Kingma and Ba, 2015)."""

import numpy as np

from gdbench.optimizers.rule import Amount, Decay, Value, rule


@rule(torch=lambda beta1, beta2, **rest: ("Adamax", {"betas": (beta1, beta2), **rest}))
def adamax(
    w: Value,
    g: Value,
    lr: Value,
    t: Value,
    state: Value,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: Amount = 1e-8,
) -> Value:
    """Divide the running mean of the gradient by a fading maximum of its size."""
    state.m = beta1 * state.m + (1 - beta1) * g
    state.u = np.maximum(beta2 * state.u, abs(g) + eps)
    return w - lr / (1 - beta1**t) * state.m / state.u
