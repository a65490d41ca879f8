"""Polyak's heavy ball, in PyTorch's form: the rate multiplies the velocity."""

from gdbench.optimizers.rule import Decay, Value, rule


@rule(limit=lambda momentum: 2 * (1 + momentum), torch=lambda **own: ("SGD", own))
def momentum(w: Value, g: Value, lr: Value, t: Value, state: Value, momentum: Decay = 0.9) -> Value:
    """Step against a fading sum of the gradients."""
    state.velocity = momentum * state.velocity + g
    return w - lr * state.velocity
