"""Follows the lanes of one budget in constant memory, and judges them at its end."""

import functools

import numpy as np

from gdbench.kernels.layout import LANES, Array, pack, unpack
from gdbench.results.columns import GAP_LEVELS, STABLE_OUTCOMES
from gdbench.verdict import statistics as stats
from gdbench.verdict.outcome import Trajectories, classify

_CURVE_POINTS = 28
# A relapse leaves `tol` by this factor. Mini-batch noise alone can reach the smaller one.
_BURST, _NOISY_BURST = 10, 100
_SHORTEST_STAY = 10


@functools.lru_cache(maxsize=1024)
def log_steps(budget: int, points: int = _CURVE_POINTS) -> Array:
    spaced = np.rint(budget ** np.linspace(0, 1, points))
    return np.unique(np.concatenate([[0, budget], spaced])).astype(np.int64)


class Monitor:
    """
    Args:
        checkpoints: the steps at which a noisy run's loss is taken; None for every step.
        floor: each lane's loss at a gap of 0.
        unit: each lane's loss for a gap of 1.
    """

    def __init__(
        self, budget: int, checkpoints: Array | None, floor: Array, unit: Array, tol: Array
    ) -> None:
        self.budget, self._checkpoints = budget, checkpoints
        self._floor, self._unit, self._tol = floor, unit, tol
        noisy = checkpoints is not None
        burst = tol * (_NOISY_BURST if noisy else _BURST)
        gaps = [*(np.full_like(tol, gap) for gap in GAP_LEVELS.values()), tol, burst]
        self._levels = pack((floor + unit * np.array(gaps)).T)
        packs = len(self._levels)
        self._record = np.full((packs, stats.RECORD_ROWS, LANES), np.inf)
        self._record[:, stats.SETTLED] = 0
        self._windows = np.zeros((packs, stats.WINDOWS * stats.WINDOW_ROWS, LANES))
        self._windows[:, stats.LOW :: stats.WINDOW_ROWS] = np.inf
        self._windows[:, stats.PEAK :: stats.WINDOW_ROWS] = -np.inf
        self._edges = np.append(-1, budget * np.arange(1, stats.WINDOWS + 1) // stats.WINDOWS)
        self._counts = np.zeros(stats.WINDOWS)
        self._stay = float(_SHORTEST_STAY)
        self._curve_steps = log_steps(budget)
        if checkpoints is not None:
            self._stay *= np.diff(checkpoints).max()
            self._curve_steps = np.unique(checkpoints[checkpoints.searchsorted(self._curve_steps)])
        self._curve = np.full((packs, len(self._curve_steps), LANES), np.nan)

    def observe(self, steps: Array, losses: Array, packs: Array) -> None:
        """`losses[i, j]` is the loss of the lanes of pack `packs[i]` at `steps[j]`."""
        if self._checkpoints is not None:
            own = np.flatnonzero(np.isin(steps, self._checkpoints))
            steps, losses = steps[own], losses.take(own, axis=1)
        if not len(steps):
            return
        cuts = steps.searchsorted(self._edges, "right")
        self._counts += cuts[1:] - cuts[:-1]
        state = self._levels, self._record, self._windows
        stats.observe_kernel()(losses, steps.astype(float), cuts, packs, *state, self._stay)
        first, stop = self._curve_steps.searchsorted([steps[0], steps[-1] + 1])
        if first < stop:
            places = steps.searchsorted(self._curve_steps[first:stop])
            self._curve[packs, first:stop] = losses[:, places]

    def judge(
        self,
        non_finite_weight: Array,
        nan_weight: Array,
        precision: float,
        assumed: bool,
        convex: bool,
    ) -> dict[str, Array]:
        """The verdict's columns, given the first steps with such weights (inf for never).

        `assumed` says that the floor is neither a known optimum nor the user's target.
        """
        lanes = len(self._tol)
        record, curve = unpack(self._record, lanes), unpack(self._curve, lanes)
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
        windows = unpack(self._windows, lanes).reshape(lanes, stats.WINDOWS, stats.WINDOW_ROWS)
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
            noisy=self._checkpoints is not None,
            convex=convex,
        )
        steps = {
            **{name: record[:, row] for row, name in enumerate(GAP_LEVELS)},
            "steps_to_tol": record[:, stats.TOL],
            "first_tol_step": record[:, stats.FIRST_TOL],
            "relapse_step": record[:, stats.RELAPSE],
            "non_finite_step": broke,
            "nan_step": nan_step,
        }
        ended_above = (final > start + seen.resolution) & ~within
        return {
            "outcome": outcome,
            "stable": np.isin(outcome, STABLE_OUTCOMES) & ~ended_above,
            "final_loss": final,
            "best_loss": best,
            "start_loss": start,
            "gap": gap,
            **{name: np.where(np.isfinite(step), step, np.nan) for name, step in steps.items()},
            "curve_steps": np.broadcast_to(self._curve_steps, curve.shape),
            "curve_loss": curve,
        }
