"""What a run's losses are measured against: the floor, the unit and the tolerance."""

from collections.abc import Sequence

import numpy as np

from gdbench.facts import Facts, Noise
from gdbench.kernels.layout import Array
from gdbench.results.columns import GAP_LEVELS

# A relapse leaves `tol` by this factor. Noise alone can reach the smaller one.
_BURST, _NOISY_BURST = 10, 100
# A start that is this much further from the floor than weights of 0 is no measure of progress.
_ABSURD_START = 1000
_COARSEST_PRECISION = 0.01


class Yardstick:
    """Turns the losses of runs on one problem into gaps. Arrays have an entry for each run.

    Attributes:
        facts: the first run's. All but `tol`, `target_loss` and `limit` hold for every run.
        bottom: the optimum, or else the lower bound; NaN if neither is known.
        floor, unit: `gap = (loss - floor) / unit`.
        is_assumed: whether the floor is a 0 that nobody has shown.
        is_reachable: whether the floor is an optimum or the user's target.
        hangs_on_start: whether nothing but the run's own start says how large the unit is.
        precision: the relative change in a loss that rounding could cause.
    """

    def __init__(self, facts: Sequence[Facts], start: Array) -> None:
        self.facts = first = facts[0]
        self.tol = np.array([own.tol for own in facts])
        rounding = first.rounding
        if first.can_collapse and _are_single_precision(start):
            rounding = max(rounding, 2.0**-23)
        self.precision = min(8 * rounding, _COARSEST_PRECISION)
        target = np.array([own.target_loss for own in facts])
        self.has_target = ~np.isnan(target)
        self.has_optimum = not np.isnan(first.optimum_loss)
        self.bottom = first.optimum_loss if self.has_optimum else first.lower_bound
        self.is_assumed = ~self.has_target & np.isnan(self.bottom)
        self.is_reachable = self.has_target | self.has_optimum
        self.floor = np.where(self.has_target, target, _or_zero(self.bottom))

        constant = first.constant_loss - _or_zero(first.lower_bound)
        untrained = first.untrained_loss - self.floor
        own = abs(start - self.floor)
        own = np.where(untrained > 0, np.minimum(own, _ABSURD_START * untrained), own)
        unit = np.full_like(own, constant) if constant > 0 else own
        self.unit = np.where(unit > 0, unit, 1.0)
        self.hangs_on_start = ~((untrained > 0) | (constant > 0) | self.has_target | first.convex)

    def gap(self, loss: Array) -> Array:
        """How far each run's loss is above its floor, in units."""
        gap: Array = (loss - self.floor) / self.unit
        return gap

    def levels(self, noise: Noise) -> Array:
        """The losses at each of GAP_LEVELS, at `tol`, and where a run that leaves it relapses."""
        burst = self.tol * (_BURST if noise is Noise.NONE else _NOISY_BURST)
        # A target is no minimum: a run that only just meets it wavers across it.
        burst = np.where(self.has_target, np.maximum(burst, 0.01), burst)
        gaps = np.empty((len(GAP_LEVELS) + 2, len(burst)))
        gaps[:-2], gaps[-2], gaps[-1] = [[gap] for gap in GAP_LEVELS.values()], self.tol, burst
        levels: Array = self.floor + self.unit * gaps
        return levels


def _are_single_precision(losses: Array) -> bool:
    """Whether users' code computed them in float32: they fit it, and not by being round numbers."""
    digits = np.frexp(losses)[0]
    return bool(((digits * 2**24 % 1 == 0) & (digits * 2**14 % 1 != 0)).any())


def _or_zero(number: float) -> float:
    return 0.0 if np.isnan(number) else number
