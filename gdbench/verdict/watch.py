"""Follows the signals of several runs in constant memory, and gathers the evidence on them."""

import math

import numpy as np

from gdbench.facts import Noise
from gdbench.kernels.layout import Array
from gdbench.trace import Ending, Signal, Trace
from gdbench.verdict import sketch
from gdbench.verdict.evidence import Evidence
from gdbench.verdict.samples import LocalMeans, Roughness
from gdbench.verdict.statistics import KEPT_SPIKES
from gdbench.verdict.tally import Tally
from gdbench.verdict.yardstick import Yardstick

# In points: the shortest stay within `tol` after which leaving it is a relapse.
_SHORTEST_STAY = 10
_EVEN_POINTS, _ENOUGH_SAMPLES = 32, 32
# A gradient is 0 for good once it has been so for this share of the budget.
_FROZEN_SHARE = 1 / 16


class Watch:
    """Keeps what a verdict needs of the traces, up to the budget.

    Randomness may be written in two ways: as checkpoints beside the batches' own losses, or as
    the batches' losses alone. Local means of those stand in for checkpoints, and the same rules
    then serve both.
    """

    def __init__(
        self, budget: int, yardstick: Yardstick, start: Array, checkpoints: Array | None
    ) -> None:
        self._budget, self._yardstick, self._checkpoints = budget, yardstick, checkpoints
        self._start, facts, runs = start, yardstick.facts, len(start)
        self._is_sampled = facts.noise is Noise.LOSSES
        steps = sketch.log_steps(budget)
        if facts.can_collapse or self._is_sampled:
            steps = sketch.log_and_even_steps(budget, _EVEN_POINTS)
        if checkpoints is not None:
            steps = np.unique(checkpoints[checkpoints.searchsorted(steps)])
        self._steps, self._curve = steps, np.full((runs, len(steps)), np.nan)
        self._losses = self._tally(Noise.NONE if self._is_sampled else facts.noise, checkpoints)
        self._batches: Tally | None = None
        self._gradients: sketch.Gradients | None = None
        # The last batch's loss, and the highest that two batches in a row reached.
        self._last_batch, self._lasting_peak = np.full((2, runs), -np.inf)
        if self._is_sampled:
            self._means = LocalMeans(steps, runs)
            self._roughness = Roughness(budget, runs, yardstick.precision)
            self._ending = LocalMeans(np.array([budget - self._last_stretch(), budget]), runs)

    def _last_stretch(self) -> int:
        """How many steps the final loss averages: whole passes, since data may be sorted."""
        least = max(self._budget - int(self._steps[-2]), min(self._budget // 8, _ENOUGH_SAMPLES))
        one_pass = self._yardstick.facts.pass_length
        if 1 < one_pass <= self._budget / 4:
            return round(one_pass * math.ceil(least / one_pass))
        return least

    def _tally(self, noise: Noise, steps: Array | None) -> Tally:
        stick, constant = self._yardstick, self._yardstick.facts.constant_loss
        stay = _SHORTEST_STAY * (1.0 if steps is None else float(np.diff(steps).max(initial=1)))
        reference = np.fmin(self._start, constant)
        return Tally(
            self._budget, self._start, stick.levels(noise), reference, stay, stick.precision
        )

    def _within_budget(self, signal: Signal) -> Signal:
        stop = signal.steps.searchsorted(self._budget, "right")
        return Signal(signal.steps[:stop], signal.values[:stop])

    def add(self, trace: Trace) -> None:
        """Take in the next stretch."""
        (steps, values), runs = self._within_budget(trace.loss), trace.runs
        if self._checkpoints is not None:
            own = np.flatnonzero(np.isin(steps, self._checkpoints))
            steps, values = steps[own], values[own]
        if len(steps):
            self._losses.add(steps, values, runs)
            sketch.fill(self._curve, self._steps, steps, values, runs)
        if self._is_sampled:
            distinct, columns = np.unique(runs, return_index=True)
            for follower in (self._means, self._ending, self._roughness):
                follower.add(steps, values[:, columns], distinct)
        elif trace.batch_loss is not None:
            self._add_batches(self._within_budget(trace.batch_loss), runs)
        if trace.gradient_norm is not None:
            if self._gradients is None:
                rounding = self._yardstick.facts.rounding
                sizes = len(self._start), 2 + 3 * KEPT_SPIKES
                self._gradients = sketch.Gradients(self._steps, *sizes, min(rounding, 2.0**-23))
            norms = self._within_budget(trace.gradient_norm)
            self._gradients.add(*norms, runs, self._landmarks()[0])

    def _add_batches(self, batches: Signal, runs: Array) -> None:
        self._batches = self._batches or self._tally(Noise.LOSSES, None)
        self._batches.add(*batches, runs)
        joined = np.concatenate([self._last_batch[None, runs], batches.values])
        lasting = np.fmax.reduce(np.minimum(joined[1:], joined[:-1]), initial=-np.inf)
        self._lasting_peak[runs] = np.fmax(self._lasting_peak[runs], lasting)
        self._last_batch[runs] = joined[-1]

    def _landmarks(self) -> tuple[Array, Array]:
        steps, losses = self._losses.landmarks()
        if self._batches is None:
            return steps, losses
        batch_steps, batch_losses = self._batches.landmarks()
        # One peak is enough, and at a step that has both, the higher loss is the one to keep.
        is_lower = ~(batch_losses[:, 0] > losses[:, 0])
        batch_steps[is_lower, 0] = np.nan
        return np.hstack([steps[:, :1], batch_steps]), np.hstack([losses[:, :1], batch_losses])

    def evidence(self, has_broken: Array, ending: Ending | None) -> Evidence:
        """What has been seen so far. `has_broken` says whose weights were not finite."""
        facts, seen, runs = self._yardstick.facts, self._losses.summary(), len(self._start)
        noisy, samples = np.full(runs, facts.noise is Noise.UPDATES), None
        peak = np.fmax(seen.peak, self._lasting_peak)
        has_broken = has_broken | np.isfinite(seen.non_finite_step)
        if self._is_sampled:
            noisy, samples = self._is_noisy(), seen
            means = self._tally(Noise.LOSSES, self._steps)
            means.add(self._steps, self._local_means(), np.arange(runs))
            seen = means.summary().where(noisy, samples)
        elif self._batches is not None:
            samples = self._batches.summary()
        frozen = np.zeros(runs, bool)
        if self._gradients is not None and self._gradients.last_step >= 0:
            lately = self._gradients.last_step - int(self._budget * _FROZEN_SHARE)
            frozen = self._gradients.last_alive < max(lately, 0)
        spread, recheck = np.full(runs, np.nan), np.full((runs, 2), np.nan)
        if ending is not None:
            spread = spread if ending.output_spread is None else ending.output_spread
            recheck = recheck if ending.recheck is None else ending.recheck
        return Evidence(
            self._yardstick, seen, samples, noisy, has_broken, peak, frozen, spread, *recheck.T
        )

    def _local_means(self) -> Array:
        return np.vstack([self._means.means()[:-1], self._ending.means()[-1:]])

    def _is_noisy(self) -> Array:
        stick, rough = self._yardstick, self._roughness.is_rough()
        # Batches in a fixed order make a pattern that is no more the weights' doing than noise is.
        differ = abs(stick.facts.start_ceiling - self._start) > stick.precision * abs(self._start)
        has_batches = differ | (not np.isnan(stick.facts.constant_loss))
        return np.where(
            has_batches,
            rough | self._roughness.keeps_turning(),
            rough & ~self._roughness.alternates(),
        )

    def curves(self, noisy: Array, nan_step: Array) -> sketch.Curves:
        """Each run's stored curve."""
        losses = self._curve
        if self._is_sampled:
            losses = np.where(noisy[:, None], self._local_means().T, losses)
        return sketch.curves(self._steps, losses, self._landmarks(), self._gradients, nan_step)

    def final_losses(self, noisy: Array) -> Array:
        """Each run's loss at its budget, or its last local mean; NaN if it did not get there."""
        if self._is_sampled:
            return np.where(noisy, self._ending.means()[-1], self._curve[:, -1])
        return self._curve[:, -1]
