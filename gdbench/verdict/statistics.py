"""The kernel that folds losses into the few numbers that a verdict needs."""

import functools
from collections.abc import Callable
from math import inf
from typing import Any

from numba import types

from gdbench.kernels.elementary import larger, smaller
from gdbench.kernels.jit import array, compiled, helper
from gdbench.kernels.layout import Array
from gdbench.kernels.memory import load, store
from gdbench.kernels.pack import Pack, where

WINDOWS = 8
# Rows of `levels`: the losses at the four fixed gaps, at `tol`, and far out of it.
TOL, FAR = 4, 5
# Rows of `record`. The first five are the step since which the loss is under each level.
FIRST_TOL, SETTLED, RELAPSE, NON_FINITE, BEST, RECORD_ROWS = range(5, 11)
# Rows of `windows` within each window. RISE is the most that the loss stood above its best.
LOW, PEAK, SUM, RISE, WINDOW_ROWS = range(5)


@helper
def _since(earlier: Pack, loss: Pack, level: Pack, step: float) -> Pack:
    return where(loss <= level, smaller(earlier, step), inf)


def _observe(
    losses: Array,
    steps: Array,
    cuts: Array,
    levels: Array,
    record: Array,
    windows: Array,
    stay: float,
) -> None:
    """`losses` is (steps, packs, LANES); window w is `steps[cuts[w] : cuts[w + 1]]`."""
    for p in range(losses.shape[1]):
        under = load(levels, p, 0), load(levels, p, 1), load(levels, p, 2), load(levels, p, 3)
        since = load(record, p, 0), load(record, p, 1), load(record, p, 2), load(record, p, 3)
        tol, far = load(levels, p, TOL), load(levels, p, FAR)
        within, first = load(record, p, TOL), load(record, p, FIRST_TOL)
        settled, relapse = load(record, p, SETTLED), load(record, p, RELAPSE)
        non_finite, best = load(record, p, NON_FINITE), load(record, p, BEST)
        for window in range(WINDOWS):
            row = window * WINDOW_ROWS
            low, peak = load(windows, p, row + LOW), load(windows, p, row + PEAK)
            total, rise = load(windows, p, row + SUM), load(windows, p, row + RISE)
            for i in range(cuts[window], cuts[window + 1]):
                loss, step = load(losses, i, p), steps[i]
                best, low, peak = smaller(loss, best), smaller(loss, low), larger(loss, peak)
                total, rise = total + loss, larger(loss - best, rise)
                since = (
                    _since(since[0], loss, under[0], step),
                    _since(since[1], loss, under[1], step),
                    _since(since[2], loss, under[2], step),
                    _since(since[3], loss, under[3], step),
                )
                within = _since(within, loss, tol, step)
                first = smaller(first, within)
                # Momentum swings through the optimum, so passing through is not settling.
                long_enough = step - within >= larger(smaller(within * 0.5, 100.0), stay)
                settled = where(long_enough, 1.0, settled)
                relapse = where((settled > 0.0) & (loss > far), smaller(relapse, step), relapse)
                non_finite = where(abs(loss) < inf, non_finite, smaller(non_finite, step))
            for place, value in ((LOW, low), (PEAK, peak), (SUM, total), (RISE, rise)):
                store(windows, p, row + place, value)
        rest = (within, first, settled, relapse, non_finite, best)
        for place, value in enumerate(since + rest):
            store(record, p, place, value)


@functools.cache
def observe_kernel() -> Callable[..., Any]:
    grid, indices = array("float64", 3), array("int64", 1)
    signature = types.void(grid, array("float64", 1), indices, grid, grid, grid, types.float64)
    kernel: Callable[..., Any] = compiled(_observe, signature)
    return kernel
