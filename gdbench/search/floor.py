"""A target for problems whose least loss nobody knows: the lowest loss that the sweep reached."""

import math

import numpy as np

from gdbench.kernels.layout import Array
from gdbench.results.columns import GAP_LEVELS
from gdbench.search.rates import Columns

# Closer than this, only the trial that set the floor would get there.
_TIGHTEST = 1e-2


def _steps_to(steps: Array, curve: Array, target: float) -> float:
    """The step from which a stored curve stays at or under a target, between its two samples."""
    above = np.flatnonzero(~(curve <= target))
    if not len(above):
        return 0.0
    if (last := above[-1]) == len(curve) - 1:
        return math.nan
    return math.ceil(np.interp(target, curve[[last + 1, last]], steps[[last + 1, last]]))


def against_best_loss(column: Columns, rows: Array) -> tuple[float, dict[str, Array]]:
    """The lowest final loss among these stable trials, and their steps to each gap above it.

    A gap of 1 is the way there from the start, or from the constant prediction if that is nearer.
    """
    floor, start = column("final_loss")[rows].min(), np.median(column("start_loss")[rows])
    constant = column("constant_loss")[rows[0]]
    unit = (min(start, constant) if constant > floor else start) - floor
    curves = list(zip(column("curve_steps")[rows], column("curve_loss")[rows], strict=True))
    return float(floor), {
        key: np.array([_steps_to(*curve, floor + gap * unit) for curve in curves])
        if gap >= _TIGHTEST and unit > 0
        else np.full(len(rows), np.nan)
        for key, gap in GAP_LEVELS.items()
    }
