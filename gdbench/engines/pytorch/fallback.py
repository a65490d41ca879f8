"""Runs a stack's trials one by one, if the stack fails on its way."""

import logging

import numpy as np

from gdbench import usercode
from gdbench.engines.engine import Block, Runner
from gdbench.engines.pytorch.learner import Learner
from gdbench.engines.pytorch.pace import start_stack
from gdbench.engines.pytorch.runner import TorchRunner
from gdbench.kernels.layout import Array
from gdbench.trace import Ending, Signal, Trace

log = logging.getLogger("gdbench")


class StackRunner(Runner):
    """Steps a stack until the user's code raises, and then repeats each trial by itself.

    The cause may be one lane, such as one whose NaN the loss refuses, or the stacking, and
    neither must decide another trial's outcome.
    """

    def __init__(self, block: Block, checkpoints: Array | None) -> None:
        super().__init__(block, checkpoints)
        stack = start_stack(block.leaders, self.budgets[-1])
        self._stack: TorchRunner | None = TorchRunner(block, checkpoints, stack)
        self.nan_step, self.non_finite_step = self._stack.nan_step, self._stack.non_finite_step
        self.seconds = self._stack.seconds
        self._alone: dict[int, TorchRunner] = {}
        self._is_wanted = np.ones(len(self.seconds), bool)

    def abandon(self, runs: Array) -> None:
        self._is_wanted[runs] = False
        if self._stack:
            self._stack.abandon(runs)

    def close(self) -> None:
        for runner in filter(None, (self._stack, *self._alone.values())):
            runner.close()

    def advance(self, stop: int) -> Trace:
        if self._stack:
            try:
                trace = self._stack.advance(stop)
            except usercode.FAILURES as error:
                log.debug("The stack is taken apart. %s", usercode.explain(error))
                self._stack.close()
                self._stack = None
            else:
                self.step = self._stack.step
                return trace
        return self._one_by_one(next(budget for budget in self.budgets if budget > self.step))

    def _one_by_one(self, budget: int) -> Trace:
        runs = np.flatnonzero(self._is_wanted & (self.nan_step > self.step))
        traces: list[list[Trace]] = [[] for _ in runs]
        errors = {}
        for run, own in zip(runs.tolist(), traces, strict=True):
            try:
                self._run_alone(run, budget, own)
            except usercode.FAILURES as error:
                errors[run], self._is_wanted[run] = usercode.explain(error), False
        every, asked = np.arange(self.step + 1, budget + 1), self.steps_until(budget)
        self.step = budget
        has_checkpoints = self.checkpoints is not None
        return Trace(
            runs,
            _joined(asked, [[trace.loss for trace in own] for own in traces]),
            self.non_finite_step,
            self.nan_step,
            gradient_norm=_joined(every, [[t.gradient_norm for t in own] for own in traces]),
            batch_loss=_joined(every, [[t.batch_loss for t in own] for own in traces])
            if has_checkpoints
            else None,
            endings={budget: self._ending(runs, traces, budget)},
            errors=errors,
        )

    def _run_alone(self, run: int, budget: int, traces: list[Trace]) -> None:
        if run not in self._alone:
            block = Block(self.block.engine, [self.block.trajectories[run]], self.block.step_work)
            learner = Learner(block.leaders[0], self.budgets[-1])
            self._alone[run] = TorchRunner(block, self.checkpoints, learner)
        runner = self._alone[run]
        while runner.step < min(budget, runner.nan_step[0]):
            traces.append(runner.advance(budget))
        self.nan_step[run], self.non_finite_step[run] = (
            runner.nan_step[0],
            runner.non_finite_step[0],
        )
        self.seconds[run] = runner.seconds[0]
        if budget == self.budgets[-1]:
            self._alone.pop(run).close()

    def _ending(self, runs: Array, traces: list[list[Trace]], budget: int) -> Ending:
        last = {run: own[-1].endings for run, own in zip(runs, traces, strict=True) if own}
        endings = {run: own[budget] for run, own in last.items() if budget in own}
        count = len(self.seconds)
        width = max((ending.weights.shape[1] for ending in endings.values()), default=0)
        weights, spread = np.full((count, width), np.nan), np.full(count, np.nan)
        scores: dict[str, Array] = {}
        recheck = np.full((count, 2), np.nan)
        for run, ending in endings.items():
            if ending.recheck is not None:
                recheck[run] = ending.recheck[0]
            if ending.weights.size and ending.output_spread is not None:
                weights[run], spread[run] = ending.weights[0], ending.output_spread[0]
            for name, values in ending.scores.items():
                scores.setdefault(name, np.full(count, np.nan))[run] = values[0]
        return Ending(weights, self.seconds.copy(), None, spread, scores, recheck)


def _joined(steps: Array, by_run: list[list[Signal | None]]) -> Signal:
    """One signal at these steps, from each run's stretches. What a run did not reach is NaN."""
    values = np.full((len(steps), len(by_run)), np.nan)
    for column, stretches in enumerate(by_run):
        for own_steps, own in filter(None, stretches):
            values[np.isin(steps, own_steps), column] = own[np.isin(own_steps, steps), 0]
    return Signal(steps, values)
