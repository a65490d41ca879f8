"""Which rate to recommend, and which setting is the better. docs/advice.md says it in words."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gdbench.kernels.layout import Array
from gdbench.results.columns import LimitKind, Row, cells
from gdbench.results.record import Edge
from gdbench.search.rates import Rates

# A recommended rate is at most this share of the edge, and of a rate that failed its confirmation.
MARGIN, _UNDER_REFUTED = 0.9, 0.7
# Factors of the fewest steps: for the recommended rate, and for rates that do nearly as well.
_NEARLY_FASTEST, _FAST_ENOUGH = 1.25, 2
# Held-out losses within this share of each other do not decide.
_SAME_HELD_OUT = 0.01
# A rate that does nearly as well as the best gives up at most this share of its gain.
_NEARLY_ALL = 0.05
# A change is not worth making for less than this share of the loss without learning.
_NEGLIGIBLE = 1e-3
# Rates within this factor of each other are neighbours in a grid.
_NEAR = 4

NO_EDGE = Edge(lr=None, highest=None, stable_up_to=0.0)


def _ceiling(rates: Rates, edge: Edge, first: int, last: int) -> float:
    """The highest rate of an interval that leaves room below the trouble above it."""
    limit, kind = rates.limit
    top, failing = rates.lr[last], rates.lr[last + 1] if last + 1 < len(rates.lr) else math.inf
    is_sharp = kind in (LimitKind.EXACT, LimitKind.MEAN_SQUARE)
    known = float(np.fmin(edge["lr"] or math.nan, limit if is_sharp else math.nan))
    if known > 0 and (failing >= 0.99 * known):
        return MARGIN * known
    # The edge lies somewhere above the top rate. Stepping down must be cheap, and called for.
    below = rates.lr[first:last]
    can_step_down = ((top / _NEAR < below) & (below <= MARGIN * top)).any()
    is_close = failing < _NEAR * top and not (
        kind is LimitKind.SAFE_BOUND and top <= MARGIN * limit
    )
    return float(MARGIN * top if can_step_down and is_close else top)


def candidates(rates: Rates, edge: Edge) -> Array:
    """The indices of the rates that learn, in the main interval and with room above them."""
    if rates.main_interval is None or not edge.get("recommends", True):
        return np.arange(0)
    first, last = rates.main_interval
    refuted = _UNDER_REFUTED * min(edge.get("refuted") or [math.inf])
    among = np.arange(first + (0 < first < last), last + 1)
    ceiling = min(_ceiling(rates, edge, first, last), refuted)
    chosen: Array = among[rates.learns[among] & (rates.lr[among] <= ceiling)]
    return chosen


def best_of(rates: Rates, chosen: Array) -> int | None:
    """The smallest rate that is nearly the fastest, or else the one that ends lowest."""
    if not len(chosen):
        return None
    held_out = rates.held_out[chosen]
    if np.isfinite(held_out).any():
        least = np.nanmin(held_out)
        chosen = chosen[held_out <= least + _SAME_HELD_OUT * abs(least)]
    steps, converges = rates.steps_at_tightest(chosen)
    if converges:
        return int(chosen[np.argmax(steps <= _NEARLY_FASTEST * steps.min())])
    if rates.has_floor:
        chosen = chosen[steps <= _FAST_ENOUGH * steps.min()]
    return int(chosen[np.argmin(rates.loss[chosen])])


def recommended(rates: Rates, edge: Edge, below: float = math.inf) -> int | None:
    """The index of the rate to use: the best candidate that was run on every seed."""
    chosen = candidates(rates, edge)
    chosen = chosen[rates.is_complete[chosen] & (rates.lr[chosen] < below)]
    return best_of(rates, chosen)


def good(rates: Rates, edge: Edge, best: int) -> tuple[int, int]:
    """The ends of the unbroken run of stable rates that do nearly as well as the `best`."""
    has_held_out = math.isfinite(rates.held_out[best])
    loss = rates.held_out if has_held_out else rates.loss
    gain = rates.baseline - loss[best] if rates.baseline > loss[best] else abs(loss[best])
    nearly = rates.stable & rates.learns & (loss <= loss[best] + _NEARLY_ALL * gain)
    nearly &= rates.lr < min(edge.get("refuted") or [math.inf])
    pace = rates.pace(best)
    if pace.level == rates.levels[-1] or (rates.has_floor and pace.level > 0):
        steps = rates.steps[:, rates.levels == pace.level][:, 0]
        nearly &= steps <= _FAST_ENOUGH * np.nanmin(steps[nearly], initial=pace.steps)
    others = np.flatnonzero(~nearly)
    below, above = (
        others[others < best].max(initial=-1),
        others[others > best].min(initial=len(loss)),
    )
    return int(below) + 1, int(above) - 1


class Standing(NamedTuple):
    """How one setting did on each of its seeds, to be compared with others on the same problem.

    Attributes:
        passes: over the data until it converged, a line search's too; infinity if it did not.
        loss: the final one.
        floor: the optimum, or 0 where none is known.
        unit: the loss to be had without learning.
    """

    passes: Array
    loss: Array
    held_out: Array
    floor: float
    unit: float

    @classmethod
    def of(cls, rows: Sequence[Row], evaluations: float = math.inf) -> "Standing":
        """A run that took more gradients than `evaluations` counts as far as those took it."""
        passes, losses = [], []
        for row in rows:
            updates, spent = row["iterations"], row["gradient_evaluations"]
            # A training loop of the user's has no known passes, and counts in updates.
            epochs = np.nan_to_num(row["epochs"], nan=updates)
            each = epochs / (updates * (cells(row).get("accumulate") or 1))
            needed = np.nan_to_num(row["evaluations_to_tol"], nan=row["steps_to_tol"])
            passes.append(needed * each if row["outcome"] == "converged" else math.inf)
            losses.append(
                np.interp(updates * evaluations / spent, row["curve_steps"], row["curve_loss"])
                if spent > evaluations
                else row["final_loss"]
            )
        held_out = [row["validation_loss"] for row in rows]
        floor = float(np.nan_to_num(rows[0]["optimum_loss"]))
        unit = abs(float(np.fmin(rows[0]["start_loss"], rows[0]["constant_loss"])))
        return cls(np.array(passes), np.array(losses), np.array(held_out), floor, unit)

    @property
    def converges(self) -> bool:
        """Whether every seed does."""
        return bool(np.isfinite(self.passes).all())

    def _decided_by_held_out(self, other: "Standing") -> bool:
        mine, theirs = self.held_out.mean(), other.held_out.mean()
        return bool(abs(mine - theirs) > _SAME_HELD_OUT * min(abs(mine), abs(theirs)))

    def compared(self, other: "Standing") -> tuple[Array, Array]:
        """The two settings' values, by seed, of what decides between them. Less is better."""
        if self._decided_by_held_out(other):
            return self.held_out, other.held_out
        if self.converges or other.converges:
            return self.passes, other.passes
        return self.loss - self.floor, other.loss - other.floor

    def beats(self, other: "Standing | None", factor: float = 1.0) -> bool:
        """Whether it is the better, and by this factor. Held-out losses need a smaller one."""
        if other is None:
            return True
        mine, theirs = (float(values.mean()) for values in self.compared(other))
        if factor == 1:
            return mine < theirs
        if self._decided_by_held_out(other):
            return bool(mine * factor ** (1 / 8) < theirs)
        if self.converges or other.converges:
            return mine * factor < theirs
        return self.ends_lower(other, factor)

    def ends_lower(self, other: "Standing", factor: float) -> bool:
        """Whether it ends so many times nearer to the floor, and by enough to be felt."""
        mine, theirs = (float(own.loss.mean() - own.floor) for own in (self, other))
        return theirs - mine > _NEGLIGIBLE * self.unit and mine * factor < theirs

    def ties(self, other: "Standing") -> bool:
        """Whether the ranges over the seeds overlap."""
        mine, theirs = self.compared(other)
        overlap = mine.min() <= theirs.max() and theirs.min() <= mine.max()
        return bool(overlap and self.converges == other.converges)
