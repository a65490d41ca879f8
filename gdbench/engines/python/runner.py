"""Walks one trial on a user's problem, a step at a time in Python."""

import math
import time

import numpy as np

from gdbench.engines.engine import Block, Runner
from gdbench.engines.lanes import loop
from gdbench.engines.python.learners import Learner
from gdbench.kernels.layout import Array
from gdbench.optimizers.rule import Rule
from gdbench.trace import Ending, Signal, Trace

_LONGEST_STRETCH = 2**14


class StepRunner(Runner):
    def __init__(self, block: Block, checkpoints: Array | None, learner: Learner) -> None:
        super().__init__(block, checkpoints)
        setup, self._lr = self.setup, block.leaders[0].lr
        looks_ahead = isinstance(setup.optimizer, Rule) and setup.optimizer.looks_ahead
        self._evaluates = setup.noisy or looks_ahead
        self._sampler = loop.new_sampler(setup.problem.rows, setup.batch or 0, setup.seed)
        self._draw = loop.draw_kernel() if setup.batch else None
        self._learner = learner

    def _next_rows(self) -> Array | None:
        if self._draw is None:
            return None
        return self._sampler[-1][: self._draw(self._sampler, self.setup.replace)]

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
            loss = self._learner.take_gradient(self._next_rows())
        except Exception:
            # Code that rejects NaN has met a divergence, and has no fault of its own.
            if np.isfinite(self._check_weights()).all():
                raise
            loss, self.nan_step[0] = math.nan, self.step
        self.seconds[0] += time.perf_counter() - started
        if not math.isfinite(loss):
            self._check_weights()
        return loss

    def advance(self, stop: int) -> Trace:
        endings = {}
        stop = min(stop, self.step + _LONGEST_STRETCH)
        steps = self.steps_until(stop)
        losses = dict.fromkeys(steps.tolist(), math.nan)
        for factor in self.setup.schedule.factors(self.step + 1, stop, self.budgets[-1]).tolist():
            loss = self._take_step(factor)
            if self.nan_step[0] <= self.step:
                break
            if self.step in losses:
                losses[self.step] = self._learner.loss() if self._evaluates else loss
            if self.step in self.block.trajectories[0]:
                endings[self.step] = Ending(self._check_weights()[None], self.seconds.copy())
        signal = Signal(steps, np.array(list(losses.values()))[:, None])
        return Trace(np.arange(1), signal, self.non_finite_step, self.nan_step, endings=endings)

    def close(self) -> None:
        self._learner.close()
