"""AMSGrad (Reddi, Kale and Kumar, 2018), taking the maximum before the bias correction."""

import numpy as np

from gdbench.optimizers.rule import Amount, Decay, Value, rule
from gdbench.optimizers.rules._moments import adam_step, track_moments


@rule(
    torch=lambda beta1, beta2, **rest: ("Adam", {"betas": (beta1, beta2), **rest, "amsgrad": True})
)
def amsgrad(
    w: Value,
    g: Value,
    lr: Value,
    t: Value,
    state: Value,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: Amount = 1e-8,
) -> Value:
    """Take Adam's step, with the largest second moment so far."""
    track_moments(state, g, beta1, beta2)
    state.top = np.maximum(state.top, state.v)
    return w - lr * adam_step(state.m, state.top, t, beta1, beta2, eps)
