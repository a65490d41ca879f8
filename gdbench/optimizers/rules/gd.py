"""Gradient descent."""

from gdbench.optimizers.rule import Value, rule


@rule(limit=lambda: 2, torch=lambda **own: ("SGD", own))
def gd(w: Value, g: Value, lr: Value, t: Value, state: Value) -> Value:
    """Step against the gradient."""
    return w - lr * g
