"""The one compiled loop, for every model and rule. They arrive as function pointers."""

import functools
from collections.abc import Callable
from typing import Any

from numba import types

from gdbench.engines.lanes.feeds import Constants
from gdbench.engines.lanes.sampler import SAMPLER_TYPE, Sampler
from gdbench.kernels.elementary import smaller
from gdbench.kernels.jit import Kernel, array, compiled, entry_point, helper, specialized
from gdbench.kernels.layout import Array
from gdbench.kernels.memory import load, load_data, store
from gdbench.kernels.pack import double, like, sqrt, sum_lanes
from gdbench.models.totals import LOSS_SUM
from gdbench.optimizers.compiled import CLIP

# These stand for one of feeds.py, one of the two ways to update below, and a rule's own function.
# See `specialized`.
feed: Kernel = None
update: Kernel = None
own_rule: Kernel = None


def _by_pointer(rule: Kernel, arguments: Any) -> None:
    rule(*arguments)


def _compiled_in(_: None, arguments: Any) -> None:
    own_rule(*arguments)


@helper
def _norm(gradient: Array, p: int) -> Any:
    squares = like(0.0, gradient)
    for i in range(gradient.shape[1]):
        squares += load(gradient, p, i) * load(gradient, p, i)
    return sqrt(squares)


@helper
def _clip(gradient: Array, numbers: Array) -> None:
    """Clip the gradient's norm, as torch.nn.utils.clip_grad_norm_ does."""
    for p in range(gradient.shape[0]):
        factor = smaller(load(numbers, p, CLIP) / (_norm(gradient, p) + 1e-6), 1.0)
        for i in range(gradient.shape[1]):
            store(gradient, p, i, load(gradient, p, i) * factor)


@helper
def _complete(
    point: Array, gradient: Array, totals: Array, penalty: Array, scale: float, alone: bool, p: int
) -> Any:
    """Add up the lanes of a trial that spread its rows over them, add `l2`, and return the loss."""
    total = load(totals, p, LOSS_SUM)
    if alone:
        total = sum_lanes(total)
        for i in range(gradient.shape[1]):
            store(gradient, p, i, sum_lanes(load(gradient, p, i)))
    # In float32 the sum overflows where a float32 loop's would.
    loss = double(like(total, gradient)) * scale
    for i in range(len(penalty)):
        weight, strength = load(point, p, i), load_data(penalty, i, 0)
        store(gradient, p, i, load(gradient, p, i) + weight * strength)
        loss += double(weight) * double(weight) * (strength * 0.5)
    return loss


def _advance(
    model: Kernel,
    rule: Kernel,
    data: Any,
    constants: Constants,
    sampler: Sampler,
    flags: tuple[bool, bool, bool],
    penalty: Array,
    touched: Array | None,
    state: tuple[Array, Array, Array, Array, Array],
    first: int,
    factors: Array,
    records: tuple[Array, Array, int, Array, Array],
) -> None:
    """Reach steps `first` onward, one for each of the schedule's `factors`.

    A step's update uses the gradient taken at the end of the step before, and so the loss of
    every step comes free. It goes to `losses[step - origin]` if there is room, and likewise the
    gradient's norm. The weights at `checkpoints` go to `snapshots`.
    """
    replace, clipped, rows_are_spread = flags
    vectors, point, gradient, numbers, totals = state
    losses, norms, origin, checkpoints, snapshots = records
    packs, size, _ = gradient.shape
    taken = 0
    for step in range(first, first + len(factors)):
        if step:
            if clipped:
                _clip(gradient, numbers)
            update(rule, (vectors, gradient, numbers, float(step), factors[step - first], touched))
        scale = feed(model, data, constants, sampler, replace, (point, gradient, totals))
        for p in range(packs if rows_are_spread or len(penalty) or len(losses) else 0):
            loss = _complete(point, gradient, totals, penalty, scale, rows_are_spread, p)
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
def advance_kernel(
    own_feed: Kernel, buffers: Any, model: Any, rule: Any, dtype: str, inlined: Kernel = None
) -> Callable[..., Any]:
    """The loop around a feed, given the type of its buffers and the signatures of its kernels.

    An `inlined` rule is compiled in, and the loop takes None in its place.
    """
    grid, doubles = array(dtype, 3), array("float64", 3)
    indices, number = array("int64", 1), types.float64
    signature = types.void(
        types.FunctionType(model),
        types.none if inlined else types.FunctionType(rule),
        types.Tuple([model.args[0], grid, buffers]),
        types.Tuple([grid, indices, number, number, number]),
        SAMPLER_TYPE,
        types.UniTuple(types.boolean, 3),
        doubles,
        rule.args[-1],
        types.Tuple([grid, grid, grid, doubles, doubles]),
        types.int64,
        array("float64", 1),
        types.Tuple([doubles, doubles, types.int64, indices, grid]),
    )
    way = helper(specialized(_compiled_in, own_rule=inlined) if inlined else _by_pointer)
    return entry_point(compiled(specialized(_advance, feed=own_feed, update=way), signature))
