"""What the trials of one optimizer on one problem say about its learning rate."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdbench.kernels.layout import Array

# A recommended rate is at most this share of the edge.
MARGIN = 0.9
# Factors of the fewest steps, for rates that converge and for rates that do not.
_NEARLY_FASTEST, _FAST_ENOUGH = 1.25, 2


class Pace(NamedTuple):
    """How well a rate did: the tightest gap that it reached and when, or else its final gap."""

    level: float
    steps: float
    gap: float


@dataclass(frozen=True)
class Rates:
    """Arrays over the rates tried, rising. With several seeds, each has the worst seed's value.

    Attributes:
        steps: a column for each of `levels`, NaN where it is not reached.
        gap: the final loss itself, where the problem has no known floor.
        row: the place in the results table of the first seed's trial.
    """

    lr: Array
    stable: Array
    levels: Array
    steps: Array
    gap: Array
    row: Array

    def intervals(self) -> list[tuple[int, int]]:
        """The first and last index of each run of stable rates."""
        changes = np.flatnonzero(np.diff(self.stable, prepend=False, append=False)).tolist()
        return [(first, stop - 1) for first, stop in zip(changes[::2], changes[1::2], strict=True)]

    def pace(self, index: int) -> Pace:
        reached = np.flatnonzero(np.isfinite(self.steps[index]))
        if not len(reached):
            return Pace(math.nan, math.nan, float(self.gap[index]))
        tightest = reached[self.levels[reached].argmin()]
        return Pace(
            float(self.levels[tightest]), float(self.steps[index, tightest]), float(self.gap[index])
        )

    def _steps_at_tightest(self, chosen: Array) -> tuple[Array, bool]:
        """Also whether that level is `tol`. All 0 where no level tells the rates apart."""
        for column in np.argsort(self.levels):
            steps = self.steps[chosen, column]
            if np.isfinite(steps).any():
                return np.nan_to_num(steps, nan=np.inf), column == len(self.levels) - 1
        return np.zeros(len(chosen)), False

    def fastest(self) -> int | None:
        """The stable rate with the fewest steps to the tightest level that any reaches."""
        chosen = np.flatnonzero(self.stable)
        order = np.lexsort((self.gap[chosen], self._steps_at_tightest(chosen)[0]))
        return int(chosen[order[0]]) if len(chosen) else None

    def _safest(self, chosen: Array) -> int | None:
        """The smallest rate that is nearly the fastest, or that ends nearly the closest."""
        if not len(chosen):
            return None
        steps, converges = self._steps_at_tightest(chosen)
        if converges:
            return int(chosen[np.argmax(steps <= _NEARLY_FASTEST * steps.min())])
        quick = chosen[steps <= _FAST_ENOUGH * steps.min()]
        best = self.gap[quick].min()
        return int(quick[np.argmax(self.gap[quick] <= best + 1e-3 * abs(best))])

    def recommended(self, edge: float, is_certain: bool) -> int | None:
        """A fast rate in the lowest stable interval, with room above it.

        `edge` is where instability is known to begin if `is_certain`, and otherwise a rate up to
        which it is known not to; NaN if neither.
        """
        for first, last in itertools.islice(self.intervals(), 1):
            proven = float(np.fmax(edge, self.lr[last])) if last + 1 < len(self.lr) else math.inf
            ceiling = MARGIN * (edge if is_certain else proven)
            among = np.zeros(len(self.lr), bool)
            among[first + (0 < first < last) : last + 1] = True
            return self._safest(np.flatnonzero(among & (self.lr <= ceiling)))
        return None
