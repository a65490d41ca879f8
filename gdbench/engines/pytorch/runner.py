"""Steps a block's lanes, and writes down what they do as traces."""

import math
import time
from collections.abc import Sequence

import numpy as np
import torch

from gdbench import usercode
from gdbench.engines.engine import Block, Runner
from gdbench.engines.pytorch.lanes import Final, Lanes, Reading
from gdbench.engines.pytorch.learner import Learner
from gdbench.facts import Noise
from gdbench.kernels.layout import Array
from gdbench.problems.pytorch.training import as_array
from gdbench.problems.pytorch.watch import outputs_of
from gdbench.trace import Ending, Signal, Trace

_LONGEST_STRETCH = 2**12


class TorchRunner(Runner):
    """Waits for the device once in a stretch, and drops the lanes that are lost after it."""

    def __init__(self, block: Block, checkpoints: Array | None, lanes: Lanes) -> None:
        super().__init__(block, checkpoints)
        self.lanes = lanes
        self._runs = np.arange(len(block.trajectories))
        self._unwanted = np.zeros(len(self._runs), bool)
        noise = self.setup.noise
        self._evaluates = noise is Noise.UPDATES or (noise is Noise.NONE and lanes.looks_ahead)

    def abandon(self, runs: Array) -> None:
        self._unwanted[runs] = True

    def close(self) -> None:
        self.lanes.close()

    def advance(self, stop: int) -> Trace:
        """It stops at a budget, so that a later crash does not cost that budget's results."""
        budget = next(budget for budget in self.budgets if budget > self.step)
        stop = min(stop, budget, self.step + _LONGEST_STRETCH)
        wanted = np.flatnonzero(~(self._unwanted | (self.nan_step <= self.step))[self._runs])
        steps, asked = np.arange(self.step + 1, stop + 1), self.steps_until(stop)
        stretch = _Stretch()
        with self.lanes.surroundings():
            if 0 < len(wanted) < len(self._runs):
                self.lanes.keep(wanted.tolist())
                self._runs = self._runs[wanted]
            if len(wanted):
                self._run(stretch, steps.tolist(), set(asked.tolist()), budget)
        trace = self._trace(stretch, steps, asked, budget if stop == budget else None)
        self.step = stop
        return trace

    def _run(self, stretch: "_Stretch", steps: list[int], asked: set[int], budget: int) -> None:
        lanes, started, measuring, step = self.lanes, time.perf_counter(), 0.0, steps[0]
        try:
            for step in steps:
                if step:
                    lanes.update()
                if step == budget or (self._evaluates and step in asked):
                    paused = time.perf_counter()
                    if self._evaluates and step in asked:
                        stretch.whole_losses.append(lanes.whole_losses())
                    # Before the next batch, which would move BatchNorm's statistics once more.
                    stretch.finals = lanes.finals() if step == budget else []
                    measuring += time.perf_counter() - paused
                stretch.gradients.append((step + lanes.extra_gradients) * self.setup.accumulate)
                stretch.readings.append(reading := lanes.read())
                stretch.scales.append(lanes.batch_scale)
                if lanes.rows is not None and 2 * len(lanes.rows) < (self.setup.batch or 0):
                    stretch.short_steps.append(step)
                largest = reading.largest
                if largest is not None and largest.is_cpu and largest.isnan().all():
                    break
        except usercode.FAILURES:
            # Code that rejects NaN has met a divergence, and has no fault of its own.
            if not (step and isinstance(lanes, Learner) and _has_overflowed(lanes)):
                raise
            stretch.rejected_step = step
        stretch.fetch(len(self._runs))
        self.seconds[self._runs] += (time.perf_counter() - started - measuring) / len(self._runs)

    def _trace(self, stretch: "_Stretch", steps: Array, asked: Array, budget: int | None) -> Trace:
        runs = self._runs
        losses, norms, largest = (_padded(v, len(steps), len(runs)) for v in stretch.values)
        losses[: len(stretch.scales)] *= np.array(stretch.scales)[:, None]
        largest[len(stretch.readings) :] = 0
        if stretch.finals:
            largest[-1] += [final.largest for final in stretch.finals]
        largest[steps >= stretch.rejected_step] = np.nan
        for first, is_bad in (
            (self.non_finite_step, ~np.isfinite(largest)),
            (self.nan_step, np.isnan(largest)),
        ):
            first[runs] = np.minimum(first[runs], np.where(is_bad, steps[:, None], np.inf).min(0))
        is_gone = steps[:, None] >= self.nan_step[runs]
        losses[is_gone] = norms[is_gone] = np.nan
        own, places = Signal(steps, losses), asked - steps[0]
        counts = np.array([*stretch.gradients, *[math.nan] * (len(steps) - len(stretch.gradients))])
        # The loss of an epoch's short last batch would pass for a spike.
        full = ~np.isin(steps, stretch.short_steps)
        has_spikes = self.checkpoints is not None and not self.setup.problem.convex
        if self._evaluates:
            whole = _padded(_fetched(stretch.whole_losses, len(runs)), len(asked), len(runs))
            whole[is_gone[places]] = np.nan
        return Trace(
            runs,
            Signal(asked, whole) if self._evaluates else own,
            self.non_finite_step,
            self.nan_step,
            gradient_norm=Signal(steps, norms),
            batch_loss=Signal(steps[full], losses[full]) if has_spikes else None,
            evaluations=Signal(asked, counts[places, None]) if len(self.seconds) == 1 else None,
            endings={} if budget is None else {budget: self._ending(stretch.finals, budget)},
        )

    def _ending(self, finals: Sequence[Final], budget: int) -> Ending:
        count, runs = len(self.seconds), self._runs[: len(finals)]

        def column(values: Sequence[float]) -> Array:
            filled = np.full(count, np.nan)
            filled[runs] = values
            return filled

        weights = np.full((count, len(finals[0].weights) if finals else 0), np.nan)
        recheck = np.full((count, 2), np.nan)
        for run, final in zip(runs, finals, strict=True):
            weights[run], recheck[run] = final.weights, final.recheck
        names = dict.fromkeys(name for final in finals for name in final.scores)
        updates = np.minimum(self.nan_step, budget)
        return Ending(
            weights,
            self.seconds.copy(),
            (updates + self.lanes.extra_gradients) * self.setup.accumulate,
            column([final.output_spread for final in finals]),
            {name: column([f.scores.get(name, math.nan) for f in finals]) for name in names},
            recheck,
        )


class _Stretch:
    """What the lanes gave in one stretch, which may have ended early."""

    def __init__(self) -> None:
        self.readings: list[Reading] = []
        self.whole_losses: list[torch.Tensor] = []
        self.scales: list[float] = []
        self.gradients: list[int] = []
        self.short_steps: list[int] = []
        self.finals: list[Final] = []
        self.rejected_step = math.inf
        self.values = [np.empty((0, 1))] * len(Reading._fields)

    def fetch(self, lanes: int) -> None:
        """Bring the readings from the device, as one array of steps by lanes for each field."""
        if not self.readings:
            return
        losses, norms, largest = zip(*self.readings, strict=True)
        sizes = np.zeros((len(largest), lanes))
        measured = [place for place, value in enumerate(largest) if value is not None]
        sizes[measured] = _fetched([largest[place] for place in measured], lanes)
        self.values = [_fetched(losses, lanes), _fetched(norms, lanes), sizes]


def _fetched(values: Sequence[torch.Tensor], lanes: int) -> Array:
    return as_array(torch.stack(values)).reshape(-1, lanes) if values else np.empty((0, lanes))


def _padded(values: Array, steps: int, lanes: int) -> Array:
    padded = np.full((steps, lanes), np.nan)
    padded[: len(values)] = values
    return padded


def _has_overflowed(learner: Learner) -> bool:
    """Whether the weights, or the outputs on a batch that is known to be sound, are not finite."""
    if not learner.largest().isfinite():
        return True
    if learner.problem.recipe.given.step:
        return False
    outputs = outputs_of(learner.training, learner.training.place(learner.problem.example))
    return outputs is not None and not outputs.isfinite().all()
