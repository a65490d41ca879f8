"""Schedule-free AdamW (Defazio et al., 2024). The weights are the averaged sequence."""

import numpy as np

from gdbench.optimizers.rule import Amount, Decay, Value, rule


@rule
def schedule_free(
    w: Value,
    g: Value,
    lr: Value,
    t: Value,
    state: Value,
    beta1: Decay = 0.9,
    beta2: Decay = 0.999,
    eps: Amount = 1e-8,
    weight_decay: Amount = 0.0,
) -> Value:
    """Step a hidden sequence as AdamW without momentum would, and average it."""
    z = np.where(t == 1, w, state.z)
    state.v = beta2 * state.v + (1 - beta2) * g * g
    direction = g / (np.sqrt(state.v / (1 - beta2**t)) + eps)
    state.z = z - lr * (direction + weight_decay * (z + beta1 * (w - z)))
    state.top_rate = np.maximum(state.top_rate, lr)
    state.mass = state.mass + state.top_rate**2
    averaged = w + state.top_rate**2 / state.mass * (state.z - w)
    state.gradient_at = state.z + beta1 * (averaged - state.z)
    return averaged
