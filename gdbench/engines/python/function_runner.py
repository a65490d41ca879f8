"""Walks one trial on a NumPy function, a step at a time."""

import math
import time

import numpy as np

from gdbench import usercode
from gdbench.engines.engine import Block, Runner
from gdbench.engines.python.learners import FunctionLearner
from gdbench.kernels.layout import Array
from gdbench.optimizers.rule import Rule
from gdbench.trace import Ending, Signal, Trace

_LONGEST_STRETCH = 2**14


class FunctionRunner(Runner):
    """A run of a `Function` under a rule. Its loss is taken at every step."""

    def __init__(self, block: Block, checkpoints: Array | None) -> None:
        super().__init__(block, checkpoints)
        setup, problem = self.setup, self.setup.problem.function_form
        assert problem and isinstance(setup.optimizer, Rule)
        self._lr, self._chance = block.leaders[0].lr, problem.chance(setup.seed)
        # A second call of a random function would draw a batch that the user's loop does not.
        self._evaluates = setup.optimizer.looks_ahead and not problem.is_random
        self._learner = FunctionLearner(problem, setup)

    def _check_weights(self) -> Array:
        weights = self._learner.weights()
        if not np.isfinite(weights).all():
            self.non_finite_step[0] = min(self.non_finite_step[0], self.step)
            if np.isnan(weights).any():
                self.nan_step[0] = min(self.nan_step[0], self.step)
        return weights

    def _take_step(self, factor: float) -> float:
        self.step += 1
        started = time.perf_counter()
        try:
            if self.step:
                self._learner.update(self._lr * factor, self.step)
            loss = self._learner.take_gradient()
            self.seconds[0] += time.perf_counter() - started
            loss = self._learner.loss() if self._evaluates else loss
        except usercode.FAILURES:
            # Code that rejects NaN has met a divergence, and has no fault of its own.
            if np.isfinite(self._check_weights()).all():
                raise
            loss, self.nan_step[0] = math.nan, self.step
        if not (math.isfinite(loss) and math.isfinite(self._learner.gradient_norm)):
            self._check_weights()
        return loss

    def advance(self, stop: int) -> Trace:
        steps = np.arange(self.step + 1, min(stop, self.step + _LONGEST_STRETCH) + 1)
        losses, norms = np.full((2, len(steps), 1), math.nan)
        factors = self.setup.schedule.factors(steps[0], steps[-1], self.budgets[-1])
        endings = {}
        with self._chance.active():
            for place, factor in enumerate(factors.tolist()):
                loss = self._take_step(factor)
                if self.nan_step[0] <= self.step:
                    break
                losses[place], norms[place] = loss, self._learner.gradient_norm
                if self.step in self.block.trajectories[0]:
                    endings[self.step] = Ending(self._check_weights()[None], self.seconds.copy())
        return Trace(
            np.arange(1),
            Signal(steps, losses),
            self.non_finite_step,
            self.nan_step,
            gradient_norm=Signal(steps, norms),
            endings=endings,
        )
