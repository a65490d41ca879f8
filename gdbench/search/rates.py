"""What the trials of one optimizer on one problem say about its learning rate."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdbench import words
from gdbench.facts import Limit
from gdbench.kernels.layout import Array
from gdbench.results.columns import GAP_LEVELS, LimitKind, Row, cells

# Gives a results column by its name.
Columns = Callable[[str], Array]
# Learning lowers the loss by this share of what there is to gain, and a network's to this share of
# the constant prediction's.
_LEAST_GAIN, UNDER_CONSTANT = 1e-3, 0.99


def columns_of(rows: Sequence[Row]) -> Columns:
    """The columns of rows that are not in a table."""

    @functools.cache
    def column(key: str) -> Array:
        values = [cells(row)[key] for row in rows]
        if key.startswith("curve_"):
            return np.fromiter(values, object, len(values))
        return np.array(values, float if key == "target_loss" else None)

    return column


def _jitter(steps: Array, curve: Array) -> float:
    """How much the last losses scatter around their trend."""
    if len(curve) < 8:
        return 0.0
    # The last points may all be the spikes of single batches. Each eighth ends on an ordinary one.
    eighths = curve[steps.searchsorted(steps[-1] * np.arange(3, 9) // 8)]
    return min(float(np.median(abs(np.diff(points, 2)))) for points in (curve[-8:], eighths))


def learned(column: Columns, rows: Array) -> Array:
    """Which of these trials are stable, and have converged or clearly lowered their loss.

    Where no optimum is known, a trial must also beat the constant prediction.
    """
    start, final = column("start_loss")[rows], column("final_loss")[rows]
    optimum, constant = column("optimum_loss")[rows], column("constant_loss")[rows]
    stable, is_open = column("stable")[rows], np.isnan(optimum)
    with np.errstate(all="ignore"):
        gains = stable & (start - final > _LEAST_GAIN * abs(start - np.nan_to_num(optimum)))
        gains &= ~(is_open & (final > constant - (1 - UNDER_CONSTANT) * abs(constant)))
    for place in np.flatnonzero(gains & is_open):
        gain = np.fmin(start[place], constant[place]) - final[place]
        curve = (column(key)[rows[place]] for key in ("curve_steps", "curve_loss"))
        gains[place] = gain > 2 * _jitter(*curve)
    converged = (column("outcome")[rows] == "converged") & (column("steps_to_tol")[rows] != 0)
    found: Array = gains | (stable & converged)
    return found


class Pace(NamedTuple):
    """The tightest gap that a rate reached, and when; NaN if it reached none."""

    level: float
    steps: float


@dataclass(frozen=True)
class Rates:
    """Arrays over the rates tried, rising, with the seeds pooled.

    Attributes:
        stable: on every seed.
        learns: on some seed.
        is_complete: whether it was run on every seed.
        steps: the worst seed's to each of `levels`, the last of which is `tol`; NaN if not reached.
        loss, held_out: the final losses, as means.
        row: the place in the results of the first seed's trial.
        has_floor: whether gaps count from a known optimum or the user's target.
        baseline: the loss to be had without learning: the start's, or the constant prediction's.
    """

    lr: Array
    stable: Array
    learns: Array
    is_complete: Array
    levels: Array
    steps: Array
    loss: Array
    held_out: Array
    row: Array
    has_floor: bool
    baseline: float
    limit: Limit

    @classmethod
    def pooled(cls, column: Columns, rows: Array) -> "Rates":
        """`rows` are one group's places in the results, sorted by rate and then by seed."""
        lr, starts, seeds = np.unique(column("lr")[rows], return_index=True, return_counts=True)
        first = next(
            (row for row in rows if column("outcome")[row] != "error"), rows[0] if len(rows) else 0
        )

        def pool(values: Array, how: np.ufunc) -> Array:
            with np.errstate(all="ignore"):
                return how.reduceat(values, starts) if len(values) else values

        tol, kind = column("tol")[first], column("lr_limit_kind")[first]
        levels = {key: gap for key, gap in GAP_LEVELS.items() if gap > tol} | {"steps_to_tol": tol}
        return cls(
            lr=lr,
            stable=pool(column("stable")[rows], np.logical_and),
            learns=pool(learned(column, rows), np.logical_or),
            is_complete=(seeds == seeds.max(initial=0)) | (column("timing")[first] == "logged"),
            levels=np.array(list(levels.values())),
            steps=pool(np.array([column(key)[rows] for key in levels]).T, np.maximum),
            loss=pool(column("final_loss")[rows], np.add) / seeds,
            held_out=pool(column("validation_loss")[rows], np.add) / seeds,
            row=rows[starts],
            has_floor=not np.isnan(
                [column(k)[first] for k in ("optimum_loss", "target_loss")]
            ).all(),
            baseline=float(np.fmin(column("start_loss")[first], column("constant_loss")[first])),
            limit=Limit(column("lr_limit")[first], LimitKind(kind))
            if isinstance(kind, str)
            else Limit(),
        )

    @functools.cached_property
    def intervals(self) -> list[tuple[int, int]]:
        """The first and last index of each run of stable rates."""
        changes = np.flatnonzero(np.diff(self.stable, prepend=False, append=False)).tolist()
        return [(first, stop - 1) for first, stop in zip(changes[::2], changes[1::2], strict=True)]

    @functools.cached_property
    def main_interval(self) -> tuple[int, int] | None:
        """The lowest interval in which a rate learns, or else the lowest of all."""
        learning = [ends for ends in self.intervals if self.learns[ends[0] : ends[1] + 1].any()]
        return next(iter(learning or self.intervals), None)

    @property
    def first_unstable(self) -> int | None:
        """The index of the rate that ends the main interval."""
        above = self.main_interval[1] + 1 if self.main_interval else 0
        return above if above < len(self.lr) else None

    @functools.cached_property
    def digits(self) -> int:
        """As many as tell each rate from its neighbours."""
        closest = np.min(np.diff(self.lr) / self.lr[1:], initial=1)
        return min(max(3, math.ceil(-math.log10(closest)) + 1), 12)

    def shown(self, first: int, last: int | None = None) -> str:
        """A rate, or a range of them, as both the text and the tables give it."""
        return words.span(self.lr[first], self.lr[first if last is None else last], self.digits)

    def pace(self, index: int) -> Pace:
        """How quickly one rate got how close."""
        reached = np.flatnonzero(np.isfinite(self.steps[index]))
        if not len(reached):
            return Pace(math.nan, math.nan)
        return Pace(float(self.levels[reached[-1]]), float(self.steps[index, reached[-1]]))

    def steps_at_tightest(self, chosen: Array) -> tuple[Array, bool]:
        """These rates' steps to the tightest level that one reaches, and whether that is `tol`.

        The steps are all 0 where none reaches any level.
        """
        for column in reversed(range(len(self.levels))):
            steps = self.steps[chosen, column]
            if np.isfinite(steps).any():
                return np.where(np.isnan(steps), np.inf, steps), column == len(self.levels) - 1
        return np.zeros(len(chosen)), False

    def fastest(self) -> int | None:
        """The stable rate with the fewest steps to the tightest level that any reaches."""
        chosen = np.flatnonzero(self.stable)
        order = np.lexsort((self.loss[chosen], self.steps_at_tightest(chosen)[0]))
        return int(chosen[order[0]]) if len(chosen) else None
