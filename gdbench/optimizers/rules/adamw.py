"""Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

from gdbench.optimizers.rule import Amount, Decay, Value, rule
from gdbench.optimizers.rules._moments import adam_step, track_moments


@rule(torch=lambda beta1, beta2, **rest: ("AdamW", {"betas": (beta1, beta2), **rest}))
def adamw(
    w: Value,
    g: Value,
    lr: Value,
    t: Value,
    state: Value,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: Amount = 1e-8,
    weight_decay: Amount = 1e-2,
) -> Value:
    """Shrink the weights, and take Adam's step."""
    track_moments(state, g, beta1, beta2)
    return w * (1 - lr * weight_decay) - lr * adam_step(state.m, state.v, t, beta1, beta2, eps)
