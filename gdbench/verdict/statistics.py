"""The kernel that folds losses into the few numbers that a verdict needs, eight runs at a time."""

import functools
from collections.abc import Callable
from math import inf, nan
from typing import Any

from llvmlite import ir
from numba import types

from gdbench.kernels.elementary import larger, smaller
from gdbench.kernels.jit import array, compiled, helper
from gdbench.kernels.layout import LANES, Array
from gdbench.kernels.memory import load, prefetch, store
from gdbench.kernels.pack import Pack, Typed, like, primitive, where

WINDOWS, KEPT_SPIKES = 8, 12

# The rows of a run's state. From LEVEL: the losses at the four fixed gaps, at `tol` and far out
# of it. From SINCE: the step since which the loss has been under each.
LEVEL, SINCE, LEVELS, TOL, FAR = 0, 6, 6, 4, 5
FIRST_TOL, SETTLED, RELAPSE, NON_FINITE, BEST, PEAK, PEAK_STEP = range(12, 19)
# While the loss stays between BELOW and ABOVE, it crosses no level and sets no peak.
BELOW, ABOVE = 19, 20
# MEAN and the spreads describe the recent losses. A spike lasts until the point SPIKE_END.
PREVIOUS, MEAN, SPREAD, BRIEF_SPREAD, REFERENCE = range(21, 26)
SPIKES, SPIKE_END, SPIKE_ROW, JUMPED = range(26, 30)
# From WINDOW, for each eighth of the budget. RISE is the most that the loss stood above its best,
# and MOVES the sum of its changes' sizes.
WINDOW = 30
LOW, HIGH, SUM, RISE, MOVES, WINDOW_ROWS = range(6)
# From SPIKE, for each spike that is kept: the step and loss before it, at its top and after it.
SPIKE = WINDOW + WINDOWS * WINDOW_ROWS
BEFORE, TOP, AFTER, SPIKE_ROWS = 0, 2, 4, 6
ROWS = SPIKE + KEPT_SPIKES * SPIKE_ROWS

# A jump passes the recent mean by this many spreads, and by this share of the gain so far.
_SPREADS, _SHARE_OF_GAIN = 8.0, 0.005
# In points: how far back the mean and the spreads look, and how near two jumps are one spike.
_MEAN_MEMORY, _SPREAD_MEMORY, _BRIEF_MEMORY, _SPIKE_LENGTH = 8, 32, 6, 8
# Keeps the running averages from decaying into subnormal numbers, which are very slow.
_TINY = 1e-290
_PIECE = 64
# The mean, the spread and the brief spread.
Recent = tuple[Pack, Pack, Pack]


@primitive
def _any(_: Any, mask: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[0], ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), emit


@helper
def _cross_levels(
    state: Array, p: int, loss: Pack, step: float, before: float, stay: float
) -> None:
    """Take in one point that may cross a level, set a peak or not be finite."""
    broke = load(state, p, NON_FINITE)
    broke = where(abs(loss) < inf, broke, smaller(broke, step))
    store(state, p, NON_FINITE, broke)
    loss = where(broke < inf, nan, loss)
    peak = load(state, p, PEAK)
    store(state, p, PEAK_STEP, where(loss > peak, step, load(state, p, PEAK_STEP)))
    store(state, p, PEAK, larger(loss, peak))

    # Momentum swings through the optimum, so passing through is not settling.
    within = load(state, p, SINCE + TOL)
    stayed = before - within >= larger(smaller(within * 0.5, 100.0), stay)
    settled = where(stayed, 1.0, load(state, p, SETTLED))
    store(state, p, SETTLED, settled)
    left, relapse = (settled > 0.0) & (loss > load(state, p, LEVEL + FAR)), load(state, p, RELAPSE)
    store(state, p, RELAPSE, where(left, smaller(relapse, step), relapse))

    below, above = like(-inf, loss), larger(loss, peak)
    for k in range(LEVELS):
        level = load(state, p, LEVEL + k)
        since = where(loss <= level, smaller(load(state, p, SINCE + k), step), inf)
        store(state, p, SINCE + k, since)
        below = where(loss > level, larger(level, below), below)
        above = where(loss <= level, smaller(level, above), above)
    store(state, p, BELOW, below)
    store(state, p, ABOVE, above)
    store(state, p, FIRST_TOL, smaller(load(state, p, FIRST_TOL), load(state, p, SINCE + TOL)))


@helper
def _row_for_spike(state: Array, p: int, lane: int) -> int:
    """A free place, or else that of the smallest jump."""
    if state[p, SPIKES, lane] < KEPT_SPIKES:
        return SPIKE + SPIKE_ROWS * int(state[p, SPIKES, lane])
    chosen, least = SPIKE, inf
    for row in range(SPIKE, ROWS, SPIKE_ROWS):
        height = state[p, row + TOP + 1, lane] - state[p, row + BEFORE + 1, lane]
        if height < least:
            chosen, least = row, height
    return chosen


@helper
def _follow_spike(
    state: Array, p: int, lane: int, loss: float, point: int, step: float, before: float
) -> None:
    """Take in one run's point that is a jump, or comes soon after one."""
    jumped, goes_on = state[p, JUMPED, lane] > 0, point <= state[p, SPIKE_END, lane]
    if not (jumped or goes_on):
        return
    row = int(state[p, SPIKE_ROW, lane]) if goes_on else _row_for_spike(state, p, lane)
    if not goes_on:
        state[p, SPIKES, lane] += 1
        state[p, SPIKE_ROW, lane] = row
        state[p, row + BEFORE, lane] = before
        state[p, row + BEFORE + 1, lane] = state[p, PREVIOUS, lane]
    climbs = not goes_on or state[p, row + TOP + 1, lane] < loss < inf
    if climbs:
        state[p, row + TOP, lane], state[p, row + TOP + 1, lane] = step, loss
    if climbs or jumped:
        state[p, SPIKE_END, lane] = point + _SPIKE_LENGTH
    state[p, row + AFTER, lane], state[p, row + AFTER + 1, lane] = step, loss


@helper
def _recent(recent: Recent, loss: Pack, move: Pack, points: int) -> Recent:
    """The running averages after one more loss, which follows `points` others."""
    mean, spread, brief = recent
    change = larger(move, loss - mean) + _TINY
    share = 1 / min(max(points, 1), _BRIEF_MEMORY)
    brief = brief * (1 - share) + change * share
    # The brief spread lets a run forget a wild start soon after it has calmed down.
    share = 1 / min(max(points, 1), _SPREAD_MEMORY)
    spread = smaller(spread * (1 - share) + change * share, brief * 4.0)
    share = 1 / min(points + 1, _MEAN_MEMORY)
    return mean * (1 - share) + (loss * share + _TINY), spread, brief


@helper
def _least_jump(state: Array, p: int, best: Pack, precision: float) -> Pack:
    gain = larger(load(state, p, REFERENCE) - best, 0.0)
    return gain * _SHARE_OF_GAIN + abs(load(state, p, REFERENCE)) * precision


@helper
def _find_spikes(
    state: Array, p: int, losses: Array, steps: Array, piece: tuple[int, int, int], precision: float
) -> Recent:
    """Go through a piece that may hold a spike, and return the running averages after it."""
    first, stop, seen = piece
    best = load(state, p, BEST)
    recent = load(state, p, MEAN), load(state, p, SPREAD), load(state, p, BRIEF_SPREAD)
    for i in range(first, stop):
        loss, point, (mean, spread, _) = load(losses, i, p), seen + i, recent
        # A spread of a few points is less sure.
        spreads = _SPREADS + 16 / max(point, 1)
        least = larger(spread * spreads, _least_jump(state, p, best, precision))
        jumped = (loss - mean > least) & (abs(loss) < inf)
        if point > 3 and _any(jumped | (load(state, p, SPIKE_END) >= point)):
            store(state, p, JUMPED, where(jumped, 1.0, 0.0))
            for lane in range(LANES):
                _follow_spike(state, p, lane, losses[i, p, lane], point, steps[i + 1], steps[i])
        recent = _recent(recent, loss, abs(loss - load(state, p, PREVIOUS)), point)
        best = smaller(loss, best)
        store(state, p, PREVIOUS, loss)
    return recent


def _observe(
    losses: Array, steps: Array, cuts: Array, state: Array, seen: int, stay: float, precision: float
) -> None:
    """Fold `losses` (points, packs, LANES) into `state` (packs, ROWS, LANES).

    Point i is at `steps[i + 1]`, and follows `seen + i` others. Window w has the points from
    `cuts[w]` up to `cuts[w + 1]`. Most pieces hold no event, and need the first loop only.
    """
    for window in range(WINDOWS):
        row = WINDOW + window * WINDOW_ROWS
        for first in range(cuts[window], cuts[window + 1], _PIECE):
            stop = min(first + _PIECE, cuts[window + 1])
            for p in range(losses.shape[1]):
                low, high = like(inf, losses), like(-inf, losses)
                total, rise = load(state, p, row + SUM), load(state, p, row + RISE)
                moves, best = load(state, p, row + MOVES), load(state, p, BEST)
                recent = load(state, p, MEAN), load(state, p, SPREAD), load(state, p, BRIEF_SPREAD)
                previous, least = load(state, p, PREVIOUS), _least_jump(state, p, best, precision)
                alarm = load(state, p, SPIKE_END) >= seen + first
                for i in range(first, stop):
                    loss, (mean, spread, _) = load(losses, i, p), recent
                    prefetch(losses, i, p + 2)
                    best, low, high = smaller(loss, best), smaller(loss, low), larger(loss, high)
                    total, rise = total + loss, larger(loss - best, rise)
                    move, previous = abs(loss - previous), loss
                    moves += move
                    alarm = alarm | (loss - mean > larger(spread * _SPREADS, least))
                    recent = _recent(recent, loss, move, _SPREAD_MEMORY)
                if seen + first < _SPREAD_MEMORY or _any(alarm):
                    recent = _find_spikes(state, p, losses, steps, (first, stop, seen), precision)
                store(state, p, row + LOW, smaller(low, load(state, p, row + LOW)))
                store(state, p, row + HIGH, larger(high, load(state, p, row + HIGH)))
                for place, value in ((row + SUM, total), (row + RISE, rise), (row + MOVES, moves)):
                    store(state, p, place, value)
                for place, value in enumerate(recent):
                    store(state, p, MEAN + place, value)
                store(state, p, BEST, best)
                store(state, p, PREVIOUS, previous)
                quiet = (low > load(state, p, BELOW)) & (high <= load(state, p, ABOVE))
                if _any(~(quiet & (abs(total) < inf)) & (load(state, p, NON_FINITE) == inf)):
                    for i in range(first, stop):
                        _cross_levels(state, p, load(losses, i, p), steps[i + 1], steps[i], stay)


@functools.cache
def observe_kernel() -> Callable[..., Any]:
    """The compiled form of the fold."""
    grid, number = array("float64", 3), types.float64
    signature = types.void(
        grid, array("float64", 1), array("int64", 1), grid, types.int64, number, number
    )
    kernel: Callable[..., Any] = compiled(_observe, signature)
    return kernel
