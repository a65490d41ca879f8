"""One series of losses for several runs, summed up in constant memory as it arrives."""

from dataclasses import dataclass

import numpy as np

from gdbench.kernels.layout import LANES, Array, pack, unpack
from gdbench.verdict import statistics as stats


@dataclass(frozen=True)
class Summary:
    """What is kept of a series. The last axis of every array is the run.

    A step that never came is infinity. A part of the run without points repeats the one before.

    Attributes:
        low, high, mean: the losses in each eighth of the budget.
        rise: in each eighth, the most that the loss stood above its best so far.
        move: in each eighth, the mean size of a change from one point to the next.
        points: in each eighth, the number of points.
        since: the step since which the loss has been under each of the tally's levels.
    """

    low: Array
    high: Array
    mean: Array
    rise: Array
    move: Array
    points: Array
    start: Array
    final: Array
    best: Array
    peak: Array
    peak_step: Array
    spikes: Array
    since: Array
    first_tol_step: Array
    relapse_step: Array
    non_finite_step: Array

    def where(self, chosen: Array, other: "Summary") -> "Summary":
        """This summary for the chosen runs, and the other for the rest."""
        theirs = vars(other)
        return Summary(**{k: np.where(chosen, v, theirs[k]) for k, v in vars(self).items()})


class Tally:
    """Folds a series into a `Summary`. The result does not depend on how the series is cut.

    Args:
        start: each run's first loss.
        levels: the losses at the fixed gaps, at `tol` and far out of it, by run.
        reference: the loss from which each run's gain is counted.
        stay: the fewest steps within `tol` that count as having settled.
        precision: the relative change in a loss that rounding could cause.
    """

    def __init__(
        self,
        budget: int,
        start: Array,
        levels: Array,
        reference: Array,
        stay: float,
        precision: float,
    ) -> None:
        self._start, self._stay, self._precision = start, stay, precision
        self._edges = np.append(-1, budget * np.arange(1, stats.WINDOWS + 1) // stats.WINDOWS)
        self._points = np.zeros(stats.WINDOWS, np.int64)
        self._last_step = -1
        state = _EMPTY[None].repeat(len(start), axis=0)
        state[:, stats.LEVEL : stats.LEVEL + stats.LEVELS] = levels.T
        state[:, stats.PREVIOUS] = state[:, stats.MEAN] = start
        state[:, stats.REFERENCE] = reference
        # The kernel works on a packed copy for the runs that the latest stretch had.
        self._state, self._runs, self._packed = state, np.arange(0), state[:0]
        self._is_current = True

    def add(self, steps: Array, values: Array, runs: Array) -> None:
        """Take in the next points: `values[i, j]` is the loss of `runs[j]` at `steps[i]`."""
        if not len(steps) or not len(runs):
            return
        if not np.array_equal(runs, self._runs):
            self._packed, self._runs = pack(self._current()[runs]), runs.copy()
        if spare := -len(runs) % LANES:
            values = values.take(np.minimum(np.arange(len(runs) + spare), len(runs) - 1), axis=1)
        losses = np.ascontiguousarray(values).reshape(len(steps), -1, LANES)
        cuts = steps.searchsorted(self._edges, "right")
        since_last = np.concatenate([[float(self._last_step)], steps])
        seen = int(self._points.sum())
        stats.observe_kernel()(
            losses, since_last, cuts, self._packed, seen, self._stay, self._precision
        )
        self._points += cuts[1:] - cuts[:-1]
        self._last_step, self._is_current = steps[-1], False

    def _current(self) -> Array:
        if not self._is_current:
            self._state[self._runs], self._is_current = unpack(self._packed, len(self._runs)), True
        return self._state

    def landmarks(self) -> tuple[Array, Array]:
        """The steps and losses that draw each run's peak and spikes; NaN where it has no more."""
        state = self._current()
        kept = min(int(state[:, stats.SPIKES].max()), stats.KEPT_SPIKES)
        spikes = state[:, stats.SPIKE : stats.SPIKE + kept * stats.SPIKE_ROWS]
        return (
            np.column_stack([state[:, stats.PEAK_STEP], spikes[:, 0::2]]),
            np.column_stack([state[:, stats.PEAK], spikes[:, 1::2]]),
        )

    def summary(self) -> Summary:
        """The series so far."""
        state = self._current()[:, : stats.SPIKE].T.copy()
        filled = np.maximum.accumulate(np.where(self._points > 0, np.arange(stats.WINDOWS), 0))
        windows = state[stats.WINDOW :].reshape(stats.WINDOWS, stats.WINDOW_ROWS, -1)[filled]
        counts = np.maximum(self._points[filled], 1)[:, None]
        return Summary(
            low=windows[:, stats.LOW],
            high=windows[:, stats.HIGH],
            mean=windows[:, stats.SUM] / counts,
            rise=windows[:, stats.RISE],
            move=windows[:, stats.MOVES] / counts,
            points=self._points[:, None],
            start=self._start,
            final=state[stats.PREVIOUS],
            best=state[stats.BEST],
            peak=state[stats.PEAK],
            peak_step=state[stats.PEAK_STEP],
            spikes=state[stats.SPIKES],
            since=state[stats.SINCE : stats.SINCE + stats.TOL + 1],
            first_tol_step=state[stats.FIRST_TOL],
            relapse_step=state[stats.RELAPSE],
            non_finite_step=state[stats.NON_FINITE],
        )


def _empty_state() -> Array:
    state = np.zeros(stats.ROWS)
    state[stats.SINCE : stats.SINCE + stats.LEVELS] = np.inf
    state[[stats.FIRST_TOL, stats.RELAPSE, stats.NON_FINITE, stats.BEST]] = np.inf
    state[[stats.PEAK, stats.ABOVE, stats.SPIKE_END]] = -np.inf
    state[stats.WINDOW + stats.LOW : stats.SPIKE : stats.WINDOW_ROWS] = np.inf
    state[stats.WINDOW + stats.HIGH : stats.SPIKE : stats.WINDOW_ROWS] = -np.inf
    state[stats.SPIKE :] = state[stats.PEAK_STEP] = np.nan
    return state


_EMPTY = _empty_state()
