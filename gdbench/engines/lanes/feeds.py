"""The ways in which a step's rows reach the model.

Each feed writes the gradient at `point` and returns the reduction's factor for the summed
loss. `data` is (x, y, buffers), and the buffers are the feed's own.
"""

from typing import Any

import numpy as np

from gdbench.engines.lanes.sampler import AHEAD, TAKEN, Sampler, draw
from gdbench.kernels.jit import Kernel, helper
from gdbench.kernels.layout import LANES, Array
from gdbench.kernels.memory import load, load_data, prefetch, store, window
from gdbench.kernels.pack import like, sum_lanes

# The model's scratch, description and delta, and the factors for a usual and a short batch.
Constants = tuple[Array, Array, float, float, float]
# The point at which the gradient is taken, the gradient, and the model's totals.
Results = tuple[Array, Array, Array]
# Data of more numbers than this is not expected in the cache.
_CACHED_NUMBERS = 2**15
# Stands for a loss's kernel; see `specialized`.
tile_loss: Kernel = None


@helper
def _ask_memory(x: Array, y: Array, sampler: Sampler, count: int) -> None:
    """Prefetch the rows that the last draw chose ahead."""
    _, cursor, ahead, _ = sampler
    for back in range(min(count, AHEAD) if x.size > _CACHED_NUMBERS else 0):
        row = ahead[(np.int64(cursor[TAKEN]) - 1 - back) & (AHEAD - 1)]
        prefetch(y, row, 0)
        if x.shape[2] == LANES:
            for column in range(min(x.shape[1], 64)):
                prefetch(x, row, column)
        else:
            for column in range(0, min(x.shape[1], 64) + 7, 8):
                prefetch(x, row, column)


@helper
def _gather(x: Array, y: Array, chosen: Array, count: int, to_x: Array, to_y: Array) -> int:
    """Copy a batch, a row to a lane if the buffers have lanes. Returns the rows filled."""
    shift = 3 if to_x.shape[2] == LANES else 0
    last_lane = to_x.shape[2] - 1
    for i in range(count):
        row, place = np.uint64(chosen[i]), np.uint64(i >> shift)
        if shift:
            for column in range(x.shape[1]):
                to_x[place, column, i & last_lane] = x[row, column, 0]
        else:
            for column in range(0, x.shape[1] - LANES + 1, LANES):
                store(to_x, place, column, load(x, row, column))
            for column in range(x.shape[1] & -LANES, x.shape[1]):
                to_x[place, np.uint64(column), 0] = x[row, np.uint64(column), 0]
        to_y[place, 0, i & last_lane] = y[row, 0, 0]
    filled: int = (count + last_lane) >> shift
    for i in range(count, filled << shift):
        to_y[i >> shift, 0, i & last_lane] = np.nan
    return filled


def all_rows(
    model: Kernel, data: Any, constants: Constants, sampler: Sampler, replace: bool, out: Results
) -> float:
    """Feed all the dense rows."""
    x, y, _ = data
    (scratch, description, delta, scale, _), (point, gradient, totals) = constants, out
    model(x, y, len(x), point, gradient, totals, scratch, description, scale, delta)
    return scale


def gathered_batch(
    model: Kernel, data: Any, constants: Constants, sampler: Sampler, replace: bool, out: Results
) -> float:
    """Feed a batch of dense rows, copied side by side into the buffers."""
    x, y, (batch_x, batch_y) = data
    (scratch, description, delta, usual, short), (point, gradient, totals) = constants, out
    count = draw(sampler, replace)
    _ask_memory(x, y, sampler, count)
    rows = _gather(x, y, sampler[3], count, batch_x, batch_y)
    scale = usual if count == len(sampler[3]) else short
    model(batch_x, batch_y, rows, point, gradient, totals, scratch, description, scale, delta)
    return scale


def row_by_row(
    model: Kernel, data: Any, constants: Constants, sampler: Sampler, replace: bool, out: Results
) -> float:
    """Do the work of a single-output model in place, where calling it would cost more than that.

    If `x` has lanes, they hold neighbouring columns, and those of `point` one trial's weights.
    The batch's loss is not kept.
    """
    x, y, _ = data
    (scratch, _, delta, usual, short), (point, gradient, _) = constants, out
    count, size = draw(sampler, replace), x.shape[1]
    _ask_memory(x, y, sampler, count)
    scale = usual if count == len(sampler[3]) else short
    output = window(scratch, 0, 0, 1, 1)
    for place in range(count):
        row = sampler[3][place]
        for p in range(len(point)):
            # Two sums, so that each addition need not wait for the one before.
            even = odd = like(0.0, point)
            for i in range(size):
                even, odd = odd, even + load_data(x, row, i) * load(point, p, i)
            store(output, 0, 0, sum_lanes(even + odd) if x.shape[2] == LANES else even + odd)
            tile_loss(output, window(y, row, 0, 1, 1), scale, delta)
            slope = load(output, 0, 0)
            for i in range(size):
                term = load_data(x, row, i) * slope
                store(gradient, p, i, load(gradient, p, i) + term if place else term)
    return scale


def sparse_rows(
    model: Kernel, data: Any, constants: Constants, sampler: Sampler, replace: bool, out: Results
) -> float:
    """Feed sparse rows: a batch, or else all those that the buffer lists.

    The rule has left the gradient at 0. If `touched` has room, its first number is set to the count
    of the weights that the batch touches, and their places follow.
    """
    x, y, (rows, touched) = data
    (scratch, description, delta, scale, short), (point, gradient, totals) = constants, out
    if len(sampler[3]):
        rows = sampler[3][: draw(sampler, replace)]
        scale = scale if len(rows) == len(sampler[3]) else short
    model(x, y, rows, point, gradient, totals, scratch, description, scale, delta)
    if len(touched):
        starts, columns, width, count = x[0], x[1], description[-1], 0
        for row in rows:
            for at in range(starts[row], starts[row + 1]):
                for k in range(width):
                    count += 1
                    touched[count] = columns[at] * width + k
        touched[0] = count
    return scale
