"""The one compiled loop, for every model and rule. They arrive as function pointers."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from gdbench.kernels.elementary import smaller
from gdbench.kernels.jit import Kernel, array, compiled, entry_point, helper
from gdbench.kernels.layout import LANES, Array
from gdbench.kernels.memory import load, store
from gdbench.kernels.pack import double, like, sqrt, sum_lanes
from gdbench.models.kernel import model_signature
from gdbench.models.spec import LOSS_SUM
from gdbench.optimizers.compiled import CLIP, rule_signature

# The sampler's state: its random stream, and how far it is through the epoch.
STREAM, POSITION = range(2)


@helper
def _random_below(cursor: Array, bound: int) -> Any:
    """SplitMix64: the same batches on every machine and version."""
    cursor[STREAM] += np.uint64(0x9E3779B97F4A7C15)
    z = cursor[STREAM]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(((z >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


def _draw(order: Array, cursor: Array, chosen: Array, replace: bool) -> int:
    """Put the next batch's rows in `chosen` and return their count. Shuffles as it goes."""
    rows = len(order)
    if replace:
        for i in range(len(chosen)):
            chosen[i] = _random_below(cursor, rows)
        return len(chosen)
    start = int(np.int64(cursor[POSITION]))
    stop = min(start + len(chosen), rows)
    for i in range(start, stop):
        other = i + _random_below(cursor, rows - i)
        order[i], order[other] = order[other], order[i]
        chosen[i - start] = order[i]
    cursor[POSITION] = stop if stop < rows else 0
    return stop - start


_draw_inline = helper(_draw)


def new_sampler(rows: int, batch: int, seed: int) -> tuple[Array, Array, Array]:
    stream = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    return np.arange(rows), np.array([stream, 0], np.uint64), np.empty(batch, np.int64)


def draw_kernel() -> Kernel:
    indices = array("int64", 1)
    return compiled(_draw, types.int64(indices, array("uint64", 1), indices, types.boolean))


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


@helper
def _clip(gradient: Array, numbers: Array) -> None:
    """As torch.nn.utils.clip_grad_norm_."""
    for p in range(gradient.shape[0]):
        squares = like(0.0, gradient)
        for i in range(gradient.shape[1]):
            squares += load(gradient, p, i) * load(gradient, p, i)
        factor = smaller(load(numbers, p, CLIP) / (sqrt(squares) + 1e-6), 1.0)
        for i in range(gradient.shape[1]):
            store(gradient, p, i, load(gradient, p, i) * factor)


@helper
def _complete(
    point: Array, gradient: Array, totals: Array, penalty: Array, scale: float, alone: bool, p: int
) -> Any:
    """Add up the lanes of a lone trial, add `l2`, and return the loss."""
    total = load(totals, p, LOSS_SUM)
    if alone:
        total = sum_lanes(total)
        for i in range(gradient.shape[1]):
            store(gradient, p, i, sum_lanes(load(gradient, p, i)))
    # In float32 the sum overflows where a float32 loop's would.
    loss = double(like(total, gradient)) * scale
    for i in range(len(penalty)):
        weight = load(point, p, i)
        store(gradient, p, i, load(gradient, p, i) + weight * penalty[i])
        loss += double(weight) * double(weight) * (penalty[i] / 2)
    return loss


def _advance(
    model: Kernel,
    rule: Kernel,
    data: tuple[Array, Array, Array, Array, Array],
    problem: tuple[Array, Array, float, float],
    sampler: tuple[Array, Array, Array],
    replace: bool,
    clipped: bool,
    state: tuple[Array, Array, Array, Array, Array],
    first: int,
    factors: Array,
    losses: Array,
    origin: int,
    checkpoints: Array,
    snapshots: Array,
) -> None:
    """Reach steps `first` onward, one for each of the schedule's `factors`.

    A step's update uses the gradient taken at the end of the step before, and so the loss of
    every step comes free. It goes to `losses[:, step - origin]` if there is room. The weights at
    `checkpoints` go to `snapshots`.
    """
    x, y, batch_x, batch_y, scratch = data
    description, penalty, usual_scale, short_scale = problem
    order, cursor, chosen = sampler
    vectors, point, gradient, numbers, totals = state
    packs, size, _ = gradient.shape
    rows, scale, taken = len(batch_x), usual_scale, 0
    for step in range(first, first + len(factors)):
        if step:
            if clipped:
                _clip(gradient, numbers)
            rule(vectors, gradient, numbers, float(step), factors[step - first])
        if len(chosen):
            count = _draw_inline(order, cursor, chosen, replace)
            rows = _gather(x, y, chosen, count, batch_x, batch_y)
            scale = usual_scale if count == len(chosen) else short_scale
        model(batch_x, batch_y, rows, point, gradient, totals, scratch, description, scale)
        for p in range(packs):
            loss = _complete(point, gradient, totals, penalty, scale, batch_x.shape[2] > 1, p)
            if losses.shape[1]:
                store(losses, p, step - origin, loss)
        if taken < len(checkpoints) and step == checkpoints[taken]:
            for p in range(packs):
                for i in range(size):
                    store(snapshots, taken * packs + p, i, load(vectors, p, i))
            taken += 1


@functools.cache
def advance_kernel(dtype: str) -> Callable[..., Any]:
    grid, doubles = array(dtype, 3), array("float64", 3)
    indices, vector, number = array("int64", 1), array("float64", 1), types.float64
    signature = types.void(
        types.FunctionType(model_signature(dtype)),
        types.FunctionType(rule_signature(dtype)),
        types.UniTuple(grid, 5),
        types.Tuple([indices, vector, number, number]),
        types.Tuple([indices, array("uint64", 1), indices]),
        types.boolean,
        types.boolean,
        types.Tuple([grid, grid, grid, doubles, doubles]),
        types.int64,
        vector,
        doubles,
        types.int64,
        indices,
        grid,
    )
    return entry_point(compiled(_advance, signature))
