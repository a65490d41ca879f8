"""A rule's compiled kernel, run on stacked weights on the CPU. It makes one pass over them."""

import math
from collections.abc import Mapping

import numpy as np
import torch

from gdbench.engines.pytorch.twins import twin_of
from gdbench.kernels.layout import LANES, aligned, unpack
from gdbench.optimizers.compiled import compile_rule
from gdbench.optimizers.program import GRADIENT_AT, Program
from gdbench.trials import Setup


def can_pack(program: Program) -> bool:
    """Whether the kernel can run this rule: it has to treat each weight by itself."""
    return compile_rule(program, False).is_elementwise


def load_kernel(setup: Setup) -> None:
    """Have the setup's kernel ready. Among the user's code, it would pass for one of theirs."""
    twin = twin_of(setup)
    if twin and can_pack(twin.rule.program):
        compile_rule(twin.rule.program, False).kernel(setup.dtype)


class PackedState:
    """Takes the place of a RuleState.

    The kernel updates packs of eight trials. Here a pack is one trial, whose weights are dealt
    out to the eight places, so that torch sees them as a plain row.
    """

    def __init__(
        self, program: Program, weights: torch.Tensor, settings: Mapping[str, list[float]]
    ) -> None:
        trials, self._size = weights.shape
        dtype, self._rule = str(weights.dtype).removeprefix("torch."), compile_rule(program, False)
        self._kernel, self._updates = self._rule.kernel(dtype), 0
        columns = {name: np.array(values, float) for name, values in settings.items()}
        numbers = self._rule.numbers(columns["lr"], np.zeros(trials), columns)
        self._numbers = np.repeat(unpack(numbers, trials)[:, :, None], LANES, axis=2)
        shape = len(self._rule.slots), trials, math.ceil(self._size / LANES), LANES
        self._vectors = aligned(shape, dtype)
        self._view()
        self.weights.copy_(weights)
        self.point.copy_(weights)

    def _view(self) -> None:
        slots = dict(zip(self._rule.slots, self._vectors, strict=True))
        self._gradient = aligned(self._vectors.shape[1:], self._vectors.dtype)
        self.weights, self.point, self.gradient = (
            torch.from_numpy(packs).flatten(1)[:, : self._size]
            for packs in (slots["w"], slots.get(GRADIENT_AT, slots["w"]), self._gradient)
        )

    def update(self, factor: float) -> None:
        """One update from `gradient`, at `factor` times each trial's rate."""
        self._updates += 1
        vectors = self._vectors.reshape(-1, *self._vectors.shape[2:])
        step = float(self._updates)
        self._kernel(vectors, self._gradient, self._numbers, step, float(factor), None)

    def keep(self, rows: list[int]) -> None:
        """Go on with these trials only."""
        vectors, gradient = self._vectors[:, rows], self.gradient[rows]
        self._vectors, self._numbers = aligned(vectors.shape, vectors.dtype), self._numbers[rows]
        self._vectors[:] = vectors
        self._view()
        self.gradient.copy_(gradient)
