"""The rules that name a trajectory. docs/verdicts.md states them in words."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gdbench.kernels.layout import Array
from gdbench.results.columns import Outcome
from gdbench.verdict.statistics import LOW, PEAK, RISE, SUM

# How far, as a gap, a loss must stand above its best to be oscillating: at some step of a
# full-batch run, and on average in a mini-batch run, whose noise floor is no fault.
_BOUNCE, _NOISY_BOUNCE = 0.01, 0.5
# With fewer points than this, growth counts only once it has passed the starting loss.
_ENOUGH_POINTS = 40


@dataclass(frozen=True)
class Trajectories:
    """Arrays over lanes. `low`, `peak`, `mean` and `rise` have a row for each quarter of the run.

    `resolution` is the change in loss that rounding alone could cause.
    """

    low: Array
    peak: Array
    mean: Array
    rise: Array
    peak_by_eighth: Array
    points: int
    start: Array
    final: Array
    best: Array
    unit: Array
    tol: Array
    resolution: Array

    @classmethod
    def from_windows(cls, windows: Array, counts: Array, **others: Array) -> Self:
        """In a run of a few steps, a quarter without any repeats the one before."""
        eighths = windows.T
        pairs = eighths.reshape(len(eighths), 4, 2, -1)
        sizes = counts.reshape(4, 2).sum(axis=1)
        filled = np.maximum.accumulate(np.where(sizes > 0, np.arange(4), 0))
        return cls(
            low=pairs[LOW].min(axis=1)[filled],
            peak=pairs[PEAK].max(axis=1)[filled],
            mean=(pairs[SUM].sum(axis=1) / sizes[:, None])[filled],
            rise=pairs[RISE].max(axis=1)[filled],
            peak_by_eighth=eighths[PEAK][counts > 0],
            points=int(counts.sum()),
            **others,
        )


def _diverging(run: Trajectories, noisy: bool) -> Array:
    low, peak = run.low, run.peak
    # Each late quarter lies wholly above the one before, and the growth is not slowing.
    steady = (low[3] > peak[2] + run.resolution) & (low[2] >= peak[1])
    steady &= (peak[3] - peak[2] >= 0.9 * (peak[2] - peak[1])) | (run.points < 8)
    steady &= peak[3] - peak[1] > 1e-12 * run.unit
    if noisy or run.points < _ENOUGH_POINTS:
        steady &= run.final > run.start
    # Or, through noise, it has left its early range far behind and is still climbing.
    early, middle, late = (peak[quarter] - run.best for quarter in (0, 1, 3))
    erratic = (low[3] - run.best > 10 * early) & (late > 10 * middle) & (late > run.unit)
    result: Array = steady | (erratic & (low[3] > low[1]))
    return result


def _dying_down(run: Trajectories) -> Array:
    quarters, eighths = run.peak - run.best, run.peak_by_eighth[-6:] - run.best
    quickly = (quarters[1:] < 0.8 * quarters[:-1]).all(axis=0)
    steadily = (eighths[1:] < eighths[:-1]).all(axis=0) & (eighths[-1] < 0.9 * eighths[0])
    # Peaks also fall while a run settles into a cycle, but then its mean does not follow them.
    means = run.mean - run.best
    follows = (means[3] / means[1:3] < np.sqrt(quarters[3] / quarters[1:3])).all(axis=0)
    result: Array = (quickly | steadily) & follows
    return result


def _oscillating(run: Trajectories, noisy: bool) -> Array:
    bounce = np.minimum(run.rise[3], run.mean[3] - run.best) if noisy else run.rise[3]
    allowed = np.maximum(_NOISY_BOUNCE if noisy else _BOUNCE, run.tol) * run.unit
    result: Array = (bounce > allowed + run.resolution) & ~_dying_down(run)
    return result


def _improving(run: Trajectories, convex: bool) -> Array:
    low, peak, mean = run.low, run.peak, run.mean
    falling = (peak[3] <= low[2]) & (low[3] < low[2] - run.resolution)
    trend = (mean[3] < mean[2]) & (mean[1] - mean[3] > (peak[3] - low[3]) / 2 + run.resolution)
    improving = falling | trend | (_dying_down(run) & (run.rise[3] > _BOUNCE * run.unit))
    if not convex:
        # Near a local minimum the gains shrink quickly, and all that remain are negligible.
        before, last = mean[1] - mean[2], mean[2] - mean[3]
        improving &= (last > 0.75 * before) | (last > 1e-3 * abs(run.final))
    too_slow_to_see = peak.max(axis=0) - low.min(axis=0) <= 8 * run.resolution
    result: Array = improving | too_slow_to_see
    return result


def classify(
    run: Trajectories,
    *,
    non_finite: Array,
    relapsed: Array,
    within_tol: Array,
    noisy: bool,
    convex: bool,
) -> Array:
    by_precedence = {
        Outcome.NON_FINITE: non_finite,
        Outcome.DIVERGING: _diverging(run, noisy),
        Outcome.RELAPSED: relapsed,
        Outcome.OSCILLATING: _oscillating(run, noisy),
        Outcome.CONVERGED: within_tol,
        Outcome.SLOW: _improving(run, convex),
        Outcome.PLATEAU: np.ones_like(relapsed),
    }
    first = np.argmax(list(by_precedence.values()), axis=0)
    names: Array = np.array([str(outcome) for outcome in by_precedence], object)[first]
    return names
