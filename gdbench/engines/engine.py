"""What an engine is: it says what it can run, and which trials together, and runs them."""

import abc
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdbench.kernels.layout import Array
from gdbench.trace import Trace
from gdbench.trials import Setup, Trial

# Trials that differ in their budget alone, by budget. One run serves them all.
Trajectory = dict[int, Trial]


class Cohort(NamedTuple):
    """Trajectories that can advance together.

    `asked` counts those that are reused as well, so that reuse changes no number.
    """

    trajectories: list[Trajectory]
    asked: int


@dataclass(frozen=True)
class Block:
    """Trajectories with the same budgets that an engine advances together, by rising rate.

    `step_work` estimates one step of all of them, in units of about half a nanosecond.
    """

    engine: "Engine"
    trajectories: list[Trajectory]
    step_work: float

    @property
    def leaders(self) -> list[Trial]:
        """One trial of each trajectory."""
        return [next(iter(trajectory.values())) for trajectory in self.trajectories]

    @property
    def setup(self) -> Setup:
        """The first trajectory's, for the settings that all share."""
        return next(iter(self.trajectories[0].values())).setup

    @property
    def budgets(self) -> list[int]:
        """Rising."""
        return sorted(self.trajectories[0])

    @property
    def work(self) -> float:
        """An estimate of the whole block's work."""
        return self.step_work * self.budgets[-1]


class Runner(abc.ABC):
    """One block on its way.

    Attributes:
        checkpoints: the steps at which the loss is wanted; None for all.
        step: the last step reached; -1 before the start has been looked at.
        non_finite_step, nan_step: each run's first step with such a weight; infinity for none.
        seconds: each run's time so far.
    """

    def __init__(self, block: Block, checkpoints: Array | None) -> None:
        self.block, self.setup, self.budgets = block, block.setup, block.budgets
        self.checkpoints, self.step = checkpoints, -1
        runs = len(block.trajectories)
        self.non_finite_step, self.nan_step = np.full(runs, np.inf), np.full(runs, np.inf)
        self.seconds = np.zeros(runs)

    def steps_until(self, stop: int) -> Array:
        """The steps after the current one, up to `stop`, at which the loss is wanted."""
        if self.checkpoints is None:
            return np.arange(self.step + 1, stop + 1)
        return self.checkpoints[(self.checkpoints > self.step) & (self.checkpoints <= stop)]

    @abc.abstractmethod
    def advance(self, stop: int) -> Trace:
        """Go on to step `stop`, or less far if the trace would take too much memory.

        An exception ends every run of the block.
        """

    def abandon(self, runs: Array) -> None:  # noqa: B027
        """Nothing more is wanted of these runs, so later traces may leave them out."""

    def close(self) -> None:  # noqa: B027
        """Undo any change to global state."""


class Engine(abc.ABC):
    """Runs trials into traces.

    Attributes:
        is_compiled: whether its blocks release the GIL, so that threads can share them.
        knows_its_pace: whether a block's `step_work` is more than a guess.
    """

    is_compiled = False
    knows_its_pace = True

    @abc.abstractmethod
    def knows(self, setup: Setup) -> bool:
        """Whether the problem and the optimizer come in a form that this engine runs."""

    @abc.abstractmethod
    def refusal(self, setup: Setup) -> str | None:
        """Why it cannot run a setup that it knows, if it cannot."""

    def together(self, setup: Setup) -> Hashable:
        """Equal for setups whose trials can advance in one block."""
        return setup

    def shares_steps(self, setup: Setup) -> bool:
        """Whether ten trials together cost about as much as a few in turn. It is not timed, so
        that a search tries the same rates each time.
        """
        return self.is_compiled

    @abc.abstractmethod
    def blocks(self, cohorts: Sequence[Cohort], workers: int) -> list[Block]:
        """Divide the work. An interruption loses a block, so none should take over ten seconds."""

    def prepare(self, block: Block) -> None:  # noqa: B027
        """Compute what blocks share, so that neither threads nor workers repeat it."""

    @abc.abstractmethod
    def start(self, block: Block, checkpoints: Array | None) -> Runner:
        """The block at its start."""
