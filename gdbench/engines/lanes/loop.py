"""The one compiled loop, for every model and rule. They arrive as function pointers."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from gdbench.engines.lanes.sampler import (
    AHEAD,
    SAMPLER_TYPE,
    TAKEN,
    Sampler,
    draw,
    draw_kernel,
    new_sampler,
)
from gdbench.kernels.elementary import smaller
from gdbench.kernels.jit import Kernel, array, compiled, entry_point, helper
from gdbench.kernels.layout import LANES, Array
from gdbench.kernels.memory import load, prefetch, store
from gdbench.kernels.pack import double, like, sqrt, sum_lanes
from gdbench.models.kernel import model_signature
from gdbench.models.spec import LOSS_SUM
from gdbench.optimizers.compiled import CLIP, rule_signature

__all__ = ["advance_kernel", "draw_kernel", "new_sampler"]
_CACHED_NUMBERS = 2**15


@helper
def _ask_memory(x: Array, y: Array, sampler: Sampler, count: int) -> None:
    """For the rows that the last draw chose ahead."""
    _, cursor, ahead, _ = sampler
    for back in range(min(count, AHEAD)):
        row = ahead[(np.int64(cursor[TAKEN]) - 1 - back) & (AHEAD - 1)]
        prefetch(y, row, 0)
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


@helper
def _norm(gradient: Array, p: int) -> Any:
    squares = like(0.0, gradient)
    for i in range(gradient.shape[1]):
        squares += load(gradient, p, i) * load(gradient, p, i)
    return sqrt(squares)


@helper
def _clip(gradient: Array, numbers: Array) -> None:
    """As torch.nn.utils.clip_grad_norm_."""
    for p in range(gradient.shape[0]):
        factor = smaller(load(numbers, p, CLIP) / (_norm(gradient, p) + 1e-6), 1.0)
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
    sampler: Sampler,
    replace: bool,
    clipped: bool,
    state: tuple[Array, Array, Array, Array, Array],
    first: int,
    factors: Array,
    losses: Array,
    norms: Array,
    origin: int,
    checkpoints: Array,
    snapshots: Array,
) -> None:
    """Reach steps `first` onward, one for each of the schedule's `factors`.

    A step's update uses the gradient taken at the end of the step before, and so the loss of
    every step comes free. It goes to `losses[step - origin]` if there is room. The weights at
    `checkpoints` go to `snapshots`.
    """
    x, y, batch_x, batch_y, scratch = data
    description, penalty, usual_scale, short_scale = problem
    chosen = sampler[3]
    vectors, point, gradient, numbers, totals = state
    packs, size, _ = gradient.shape
    rows, scale, taken = len(batch_x), usual_scale, 0
    for step in range(first, first + len(factors)):
        if step:
            if clipped:
                _clip(gradient, numbers)
            rule(vectors, gradient, numbers, float(step), factors[step - first])
        if len(chosen):
            count = draw(sampler, replace)
            if x.size > _CACHED_NUMBERS:
                _ask_memory(x, y, sampler, count)
            rows = _gather(x, y, chosen, count, batch_x, batch_y)
            scale = usual_scale if count == len(chosen) else short_scale
        model(batch_x, batch_y, rows, point, gradient, totals, scratch, description, scale)
        for p in range(packs):
            loss = _complete(point, gradient, totals, penalty, scale, batch_x.shape[2] > 1, p)
            if len(losses):
                store(losses, step - origin, p, loss)
            if len(norms):
                store(norms, step - origin, p, double(_norm(gradient, p)))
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
        SAMPLER_TYPE,
        types.boolean,
        types.boolean,
        types.Tuple([grid, grid, grid, doubles, doubles]),
        types.int64,
        vector,
        doubles,
        doubles,
        types.int64,
        indices,
        grid,
    )
    return entry_point(compiled(_advance, signature))
