"""Adam (Kingma and Ba, 2015)."""

from gdbench.optimizers.rule import Amount, Decay, Value, rule
from gdbench.optimizers.rules._moments import adam_step, track_moments


@rule(torch=lambda beta1, beta2, **rest: ("Adam", {"betas": (beta1, beta2), **rest}))
def adam(
    w: Value,
    g: Value,
    lr: Value,
    t: Value,
    state: Value,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: Amount = 1e-8,
) -> Value:
    """Divide the running mean of the gradient by the root of that of its square."""
    track_moments(state, g, beta1, beta2)
    return w - lr * adam_step(state.m, state.v, t, beta1, beta2, eps)
