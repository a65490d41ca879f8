"""How the rate changes from update to update."""

from typing import NamedTuple

import numpy as np

from gdbench.kernels.layout import Array


class Schedule(NamedTuple):
    """A straight ramp over `warmup` updates, and then the decay that `name` says.

    Under `step`, the rate is multiplied by `gamma` every `step_size` updates.
    """

    name: str = "constant"
    warmup: int = 0
    step_size: int = 1
    gamma: float = 1.0

    @property
    def is_constant(self) -> bool:
        """Whether every update has the full rate."""
        return self.name == "constant" and self.warmup <= 1

    @property
    def needs_budget(self) -> bool:
        """Whether the factors depend on the length of the run."""
        return self.name == "cosine"

    def factors(self, first: int, last: int, budget: int) -> Array:
        """What multiplies the rate in updates `first` to `last`. The first of all is update 1."""
        if self.is_constant:
            return np.ones(last + 1 - first)
        update = np.arange(first, last + 1.0)
        since_warmup = np.maximum(update - 1 - self.warmup, 0)
        decay: Array | float = 1.0
        if self.name == "inverse_sqrt":
            decay = np.sqrt(max(self.warmup, 1) / np.maximum(update, max(self.warmup, 1)))
        elif self.name == "step":
            decay = self.gamma ** (since_warmup // self.step_size)
        elif self.name == "cosine":
            decay = (1 + np.cos(np.pi * since_warmup / max(budget - self.warmup, 1))) / 2
        factors: Array = np.minimum(update / max(self.warmup, 1), 1) * decay
        return factors
