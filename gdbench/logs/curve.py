"""Turns the points that a run logged into one curve, with one value for each step."""

import itertools
from typing import NamedTuple

import numpy as np

from gdbench.kernels.layout import Array
from gdbench.results.logged import Points

# So many points stand for the loss at one end of a stretch, since a single one is noisy.
_END_POINTS = 5


class Curve(NamedTuple):
    """A metric at rising steps.

    Attributes:
        restarted: the run went back to an earlier step, and what it had logged since is left out.
        lost_nan: what is left out held a value that is not finite.
    """

    steps: Array
    values: Array
    restarted: bool = False
    lost_nan: bool = False


def curve_of(points: Points) -> Curve:
    """The curve that a run ended up following. Values that share a step are averaged."""
    steps, values = points
    if (np.diff(steps) > 0).all():
        return Curve(steps, values)
    distinct = len(np.unique(steps))
    if distinct == 1:  # Logged without a step, which MLflow takes for 0.
        return Curve(np.arange(len(steps)), values)
    if distinct == len(steps):  # Only out of order.
        order = np.argsort(steps)
        return Curve(steps[order], values[order])
    starts = np.append(0, np.flatnonzero(np.diff(steps) < 0) + 1)
    steps = _counted_on(steps, values, starts)
    # A stretch holds until the first step that any later stretch went back to.
    ends = np.append(np.minimum.accumulate(steps[starts][::-1])[::-1][1:], steps.max() + 1)
    kept = steps < np.repeat(ends, np.diff(starts, append=len(steps)))
    distinct_steps, firsts, counts = np.unique(steps[kept], return_index=True, return_counts=True)
    means = np.add.reduceat(values[kept], firsts) / counts
    return Curve(distinct_steps, means, not kept.all(), not np.isfinite(values[~kept]).all())


def _counted_on(steps: Array, values: Array, starts: Array) -> Array:
    """The steps, counted on wherever the counter began again and the training did not.

    That is where the loss goes on from where it was, as with a counter for each epoch. After a
    fresh start it is back near the run's first values.
    """
    counted, offset = steps.copy(), 0
    bounds = [*starts.tolist(), len(steps)]
    for (before, start), stop in zip(itertools.pairwise(bounds), bounds[2:], strict=False):
        if steps[start] <= steps[0]:
            count = min(_END_POINTS, stop - start, start - before)
            first, last, new = (np.median(values[i : i + count]) for i in (0, start - count, start))
            goes_on = not np.isfinite(new) or abs(new - last) < abs(new - first)
            offset = counted[start - 1] + max(1, steps[start]) - steps[start] if goes_on else 0
        counted[start:stop] += offset
    return counted
