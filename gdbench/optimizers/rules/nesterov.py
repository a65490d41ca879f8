"""Nesterov's momentum, in PyTorch's form."""

from gdbench.optimizers.rule import Decay, Value, rule


@rule(
    limit=lambda momentum: 2 * (1 + momentum) / (1 + 2 * momentum),
    torch=lambda momentum: ("SGD", {"momentum": momentum, "nesterov": momentum > 0}),
)
def nesterov(w: Value, g: Value, lr: Value, t: Value, state: Value, momentum: Decay = 0.9) -> Value:
    """Take the heavy ball's step, with the velocity one update ahead."""
    state.velocity = momentum * state.velocity + g
    return w - lr * (g + momentum * state.velocity)
