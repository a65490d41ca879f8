"""Follows several runs in constant memory, and judges them at the end of their budget."""

import functools
from collections.abc import Sequence

import numpy as np

from gdbench.facts import Facts, Noise
from gdbench.kernels.layout import LANES, Array, pack, unpack
from gdbench.results.columns import GAP_LEVELS, STABLE_OUTCOMES, Instability, LimitKind
from gdbench.trace import Ending, Trace
from gdbench.verdict import statistics as stats
from gdbench.verdict.outcome import Trajectories, classify
from gdbench.verdict.verdict import Verdict

_CURVE_POINTS = 28
# A relapse leaves `tol` by this factor. Mini-batch noise alone can reach the smaller one.
_BURST, _NOISY_BURST = 10, 100
_SHORTEST_STAY = 10


@functools.lru_cache(maxsize=1024)
def log_steps(budget: int, points: int = _CURVE_POINTS) -> Array:
    spaced = np.rint(budget ** np.linspace(0, 1, points))
    return np.unique(np.concatenate([[0, budget], spaced])).astype(np.int64)


class Judge:
    """Reads the traces of one block for one budget. Its runs share their noise and rounding.

    `checkpoints` are the steps whose losses count, where the traces may have more; None for all.
    """

    def __init__(
        self, budget: int, facts: Sequence[Facts], rates: Array, checkpoints: Array | None
    ) -> None:
        self.budget, self._facts, self._rates = budget, facts, rates
        self._checkpoints, self._started = checkpoints, False

    def _begin(self, start: Array) -> None:
        budget, checkpoints, first = self.budget, self._checkpoints, self._facts[0]
        known = 0.0 if np.isnan(first.optimum_loss) else first.optimum_loss
        targets = np.array([facts.target_loss for facts in self._facts])
        floor, tol = np.nan_to_num(targets, nan=known), np.array([f.tol for f in self._facts])
        self._assumed = np.isnan(targets) & np.isnan(first.optimum_loss)
        # A user's loss may have any offset.
        fallback = abs(start - floor) if np.isnan(first.constant_loss) else start
        unit = np.where(first.constant_loss > 0, first.constant_loss, fallback)
        unit = np.where(unit > 0, unit, 1.0)
        self._floor, self._unit, self._tol, self._started = floor, unit, tol, True
        noisy = first.noise is not Noise.NONE
        burst = tol * (_NOISY_BURST if noisy else _BURST)
        gaps = [*(np.full_like(tol, gap) for gap in GAP_LEVELS.values()), tol, burst]
        self._levels = (floor + unit * np.array(gaps)).T
        runs = len(self._levels)
        self._record = np.full((runs, stats.RECORD_ROWS), np.inf)
        self._record[:, stats.SETTLED] = 0
        self._windows = np.zeros((runs, stats.WINDOWS * stats.WINDOW_ROWS))
        self._windows[:, stats.LOW :: stats.WINDOW_ROWS] = np.inf
        self._windows[:, stats.PEAK :: stats.WINDOW_ROWS] = -np.inf
        self._edges = np.append(-1, budget * np.arange(1, stats.WINDOWS + 1) // stats.WINDOWS)
        self._counts = np.zeros(stats.WINDOWS)
        self._stay = float(_SHORTEST_STAY)
        self._curve_steps = log_steps(budget)
        if checkpoints is not None:
            self._stay *= np.diff(checkpoints).max()
            self._curve_steps = np.unique(checkpoints[checkpoints.searchsorted(self._curve_steps)])
        self._curve = np.full((runs, len(self._curve_steps)), np.nan)

    def observe(self, trace: Trace) -> None:
        """Take in the next stretch."""
        (steps, values), runs = trace.loss, trace.runs
        self._non_finite_weight, self._nan_weight = trace.non_finite_step, trace.nan_step
        if not self._started:
            start = np.full(len(self._rates), np.nan)
            start[runs] = values[0]
            self._begin(start)
        if self._checkpoints is not None:
            own = np.flatnonzero(np.isin(steps, self._checkpoints))
            steps, values = steps[own], values[own]
        if not len(steps):
            return
        if spare := -len(runs) % LANES:
            columns = np.minimum(np.arange(len(runs) + spare), len(runs) - 1)
            runs, values = runs[columns], values.take(columns, axis=1)
        losses = np.ascontiguousarray(values).reshape(len(steps), -1, LANES)
        cuts = steps.searchsorted(self._edges, "right")
        self._counts += cuts[1:] - cuts[:-1]
        levels, record, windows = (
            pack(a[runs]) for a in (self._levels, self._record, self._windows)
        )
        stats.observe_kernel()(
            losses, steps.astype(float), cuts, levels, record, windows, self._stay
        )
        self._record[runs], self._windows[runs] = (
            unpack(record, len(runs)),
            unpack(windows, len(runs)),
        )
        first, stop = self._curve_steps.searchsorted([steps[0], steps[-1] + 1])
        if first < stop:
            places = steps.searchsorted(self._curve_steps[first:stop])
            self._curve[runs, first:stop] = values[places].T

    def beyond_saving(self) -> Array:
        """Which runs are unstable whatever follows, so that a search need not finish them."""
        lost: Array = np.isfinite(self._record[:, stats.NON_FINITE])
        return lost

    def verdicts(self, ending: Ending) -> list[Verdict]:
        """Each run's verdict, once the budget has been observed."""
        lanes, first = len(self._tol), self._facts[0]
        non_finite_weight, nan_weight = self._non_finite_weight, self._nan_weight
        precision, assumed, convex = 8 * first.rounding, self._assumed, first.convex
        record, curve = self._record, self._curve
        nan_step = np.where(nan_weight <= self.budget, nan_weight, np.inf)
        broke = np.minimum(record[:, stats.NON_FINITE], non_finite_weight)
        broke[broke > self.budget] = np.inf
        curve = np.where(self._curve_steps >= nan_step[:, None], np.nan, curve)
        start, final, best = curve[:, 0], curve[:, -1], record[:, stats.BEST]
        gap = (final - self._floor) / self._unit
        # A loss that goes below 0 shows that 0 was no floor, and then no gap is known.
        unfounded = (best < self._floor) & assumed
        record[unfounded, : stats.NON_FINITE] = np.inf
        gap[unfounded] = np.nan
        record[np.isfinite(nan_step), : stats.FIRST_TOL] = np.inf
        windows = self._windows.reshape(lanes, stats.WINDOWS, stats.WINDOW_ROWS)
        seen = Trajectories.from_windows(
            windows,
            self._counts,
            start=start,
            final=final,
            best=best,
            unit=self._unit,
            tol=self._tol,
            resolution=precision * (abs(final) + np.sqrt(abs(final) * abs(start))),
        )
        within = np.isfinite(record[:, stats.TOL])
        outcome = classify(
            seen,
            non_finite=np.isfinite(broke),
            relapsed=np.isfinite(record[:, stats.RELAPSE]),
            within_tol=within,
            noisy=first.noise is not Noise.NONE,
            convex=convex,
        )
        limits = [f.limit.rate if f.limit.kind is LimitKind.EXACT else np.inf for f in self._facts]
        faults = {
            Instability.OUTCOME.value: ~np.isin(outcome, STABLE_OUTCOMES),
            Instability.ABOVE_START.value: (final > start + seen.resolution) & ~within,
            Instability.PAST_LIMIT.value: self._rates >= limits,
            None: np.ones(lanes, bool),
        }
        reasons = np.array(list(faults), object)[np.argmax(list(faults.values()), axis=0)]
        record[:, stats.NON_FINITE] = broke
        steps = np.where(np.isfinite(record), record, np.nan)
        columns = (
            *(outcome, np.equal(reasons, None), reasons, start, best, final, gap),
            *(steps[:, stats.FIRST_TOL], steps[:, stats.TOL], steps[:, : stats.TOL]),
            *(steps[:, stats.RELAPSE], steps[:, stats.NON_FINITE]),
            np.where(np.isfinite(nan_step), nan_step, np.nan),
        )
        return [
            Verdict(*numbers, self._curve_steps, losses)
            for *numbers, losses in zip(*(c.tolist() for c in columns), curve, strict=True)
        ]
