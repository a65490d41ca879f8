"""Takes one trial's losses from the user's own loop."""

import itertools
import math
import os
import time
from pathlib import Path

import numpy as np

from gdbench.engines.engine import Block, Runner
from gdbench.kernels.layout import Array
from gdbench.trace import Ending, Signal, Trace

_LONGEST_STRETCH = 2**14


class LoopRunner(Runner):
    """A run of a `Loop`. One that ends before its budget stays at its last loss."""

    def __init__(self, block: Block, checkpoints: Array | None) -> None:
        super().__init__(block, checkpoints)
        problem, trial = self.setup.problem.loop_form, block.leaders[0]
        assert problem
        self._chance, self._folder = problem.chance(self.setup.seed), Path.cwd()
        self._losses = problem.unseeded_losses(trial.lr, self.setup.seed, trial.iterations)
        self._count, self._last = 0, math.nan

    def _take(self, count: int) -> list[float]:
        """The next losses. Other code runs between stretches, so the loop's state is put back."""
        os.chdir(self._folder)
        with self._chance.active():
            started = time.perf_counter()
            losses = list(itertools.islice(self._losses, count))
            self.seconds[0] += time.perf_counter() - started
        self._folder = Path.cwd()
        return losses

    def advance(self, stop: int) -> Trace:
        steps = np.arange(self.step + 1, min(stop, self.step + _LONGEST_STRETCH) + 1)
        taken = self._take(len(steps))
        self._count, self._last = self._count + len(taken), taken[-1] if taken else self._last
        losses = np.append(taken, np.full(len(steps) - len(taken), self._last))
        # The weights cannot be seen, so the loss speaks for them.
        self.non_finite_step[0] = min([self.non_finite_step[0], *steps[~np.isfinite(losses)][:1]])
        self.nan_step[0] = min([self.nan_step[0], *steps[np.isnan(losses)][:1]])
        self.step, budget = int(steps[-1]), self.budgets[-1]
        updates = np.array([min(self._count, budget)], float)
        ending = Ending(np.empty((1, 0)), self.seconds.copy(), gradient_evaluations=updates)
        return Trace(
            np.arange(1),
            Signal(steps, losses[:, None]),
            self.non_finite_step,
            self.nan_step,
            endings={budget: ending} if self.step == budget or math.isnan(self._last) else {},
        )

    def close(self) -> None:
        with self.setup.problem.surroundings(), self._chance.active():
            self._losses.close()
