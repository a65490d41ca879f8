"""Takes one trial's losses from the user's own loop."""

import array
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
    """A run of a `Loop`. It may end by itself, before its budget."""

    def __init__(self, block: Block, checkpoints: Array | None) -> None:
        super().__init__(block, checkpoints)
        problem, trial = self.setup.problem.loop_form, block.leaders[0]
        assert problem
        self._chance, self._folder = problem.chance(self.setup.seed), Path.cwd()
        self._losses = problem.unseeded_losses(trial.lr, self.setup.seed, trial.iterations)
        self._seen = array.array("d")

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
        first, budget = self.step + 1, self.budgets[-1]
        self.step = min(stop, self.step + _LONGEST_STRETCH)
        seen, last_step = self._seen, None
        seen.extend(self._take(self.step + 1 - first))
        updates = np.array([min(len(seen), budget)], float)
        if missing := self.step + 1 - len(seen):
            # Most loops yield no loss after their last update, and a lone loss makes no run.
            if math.isnan(seen[-1]) or len(seen) == budget:
                seen.extend([seen[-1]] * missing)
            else:
                seen.extend(seen[:] if len(seen) == 1 else [])
                first, last_step, self.step = 0, len(seen) - 1, budget
        steps, losses = np.arange(first, len(seen)), np.array(seen[first:])
        # The weights cannot be seen, so the loss speaks for them.
        self.non_finite_step[0] = min([self.non_finite_step[0], *steps[~np.isfinite(losses)][:1]])
        self.nan_step[0] = min([self.nan_step[0], *steps[np.isnan(losses)][:1]])
        ending = Ending(np.empty((1, 0)), self.seconds.copy(), gradient_evaluations=updates)
        return Trace(
            np.arange(1),
            Signal(steps, losses[:, None]),
            self.non_finite_step,
            self.nan_step,
            endings={budget: ending} if self.step == budget or math.isnan(seen[-1]) else {},
            last_step=last_step,
        )

    def close(self) -> None:
        with self.setup.problem.surroundings(), self._chance.active():
            self._losses.close()
