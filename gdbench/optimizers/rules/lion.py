"""Lion (Chen et al., 2023), with optax's defaults."""

import numpy as np

from gdbench.optimizers.rule import Amount, Decay, Value, rule


@rule
def lion(
    w: Value,
    g: Value,
    lr: Value,
    t: Value,
    state: Value,
    beta1: Decay = 0.9,
    beta2: Decay = 0.99,
    weight_decay: Amount = 1e-3,
) -> Value:
    """Step by the sign of a mix of the gradient and its running mean."""
    direction = np.sign(beta1 * state.m + (1 - beta1) * g)
    state.m = beta2 * state.m + (1 - beta2) * g
    return w - lr * (direction + weight_decay * w)
