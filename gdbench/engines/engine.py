"""What the driver asks of whatever computes a block's trajectories."""

import abc
from typing import NamedTuple

import numpy as np

from gdbench.engines.blocks import Block
from gdbench.kernels.layout import Array


class Stretch(NamedTuple):
    """`losses[i, j]` is the loss of the lanes of pack `packs[i]` at `steps[j]`."""

    steps: Array
    losses: Array
    packs: Array


class Ending(NamedTuple):
    """The lanes at the end of one budget."""

    weights: Array
    seconds: Array


class Walker(abc.ABC):
    """
    Attributes:
        checkpoints: the steps at which the loss is wanted; None for all.
        step: the last step reached.
        non_finite_step, nan_step: each lane's first step with such a weight; inf for none.
        seconds: each lane's time so far.
        endings: filled as budgets are passed.
    """

    def __init__(self, block: Block, checkpoints: Array | None) -> None:
        self.block, self.setup, self.budgets = block, block.setup, block.budgets
        self.checkpoints, self.step = checkpoints, -1
        self.non_finite_step = np.full(len(block.lanes), np.inf)
        self.nan_step = np.full(len(block.lanes), np.inf)
        self.seconds = np.zeros(len(block.lanes))
        self.endings: dict[int, Ending] = {}

    def steps_until(self, stop: int) -> Array:
        if self.checkpoints is None:
            return np.arange(self.step + 1, stop + 1)
        return self.checkpoints[(self.checkpoints > self.step) & (self.checkpoints <= stop)]

    @abc.abstractmethod
    def walk(self, stop: int) -> Stretch:
        """Advance to step `stop`, or less far if its losses would take too much memory."""

    def close(self) -> None:  # noqa: B027
        """Undo any change to global state."""
