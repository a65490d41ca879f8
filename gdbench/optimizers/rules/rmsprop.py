"""RMSprop (Tieleman and Hinton, 2012), with eps outside the root."""

import numpy as np

from gdbench.optimizers.rule import Amount, Decay, Value, rule


@rule(torch=lambda **own: ("RMSprop", own))
def rmsprop(
    w: Value, g: Value, lr: Value, t: Value, state: Value, alpha: Decay = 0.99, eps: Amount = 1e-8
) -> Value:
    """Divide the gradient by the root of the running mean of its square."""
    state.v = alpha * state.v + (1 - alpha) * g * g
    return w - lr * g / (np.sqrt(state.v) + eps)
