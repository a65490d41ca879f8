"""AdaGrad (Duchi, Hazan and Singer, 2011), with eps outside the root."""

import numpy as np

from gdbench.optimizers.rule import Amount, Value, rule


@rule(torch=lambda **own: ("Adagrad", own))
def adagrad(w: Value, g: Value, lr: Value, t: Value, state: Value, eps: Amount = 1e-10) -> Value:
    """Divide the gradient by the root of the sum of its squares so far."""
    state.squares = state.squares + g * g
    return w - lr * g / (np.sqrt(state.squares) + eps)
