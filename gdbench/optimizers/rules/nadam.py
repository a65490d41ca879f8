"""NAdam (Dozat, 2016), with its momentum schedule."""

import numpy as np

from gdbench.optimizers.rule import Amount, Decay, Value, rule
from gdbench.optimizers.rules._moments import track_moments


@rule(torch=lambda beta1, beta2, **rest: ("NAdam", {"betas": (beta1, beta2), **rest}))
def nadam(
    w: Value,
    g: Value,
    lr: Value,
    t: Value,
    state: Value,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: Amount = 1e-8,
    momentum_decay: Amount = 4e-3,
) -> Value:
    """Take Adam's step, with the first moment one update ahead."""
    track_moments(state, g, beta1, beta2)
    fade = 0.96**momentum_decay
    now, following = beta1 * (1 - 0.5 * fade**t), beta1 * (1 - 0.5 * fade**t * fade)
    state.product = np.where(t == 1, 1, state.product) * now
    ahead = (1 - now) / (1 - state.product) * g + following / (
        1 - state.product * following
    ) * state.m
    return w - lr * ahead / (np.sqrt(state.v / (1 - beta2**t)) + eps)
