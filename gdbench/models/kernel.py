"""The one signature that every model's kernel has.

A kernel takes the first `rows` of `x` and `y`, sums the loss of each lane of `weights` into
`totals`, and writes `scale` times that sum's gradient. A scale of 0 skips the gradient.
"""

import functools
from typing import Any

from numba import types

from gdbench.kernels.jit import Kernel, array, compiled
from gdbench.models.linear import linear
from gdbench.models.network import network
from gdbench.models.spec import Model


@functools.cache
def model_signature(dtype: str) -> Any:
    grid = array(dtype, 3)
    totals, description = array("float64", 3), array("int64", 1)
    return types.void(grid, grid, types.int64, grid, grid, totals, grid, description, types.float64)


def model_kernel(model: Model, dtype: str) -> Kernel:
    single_output = model.convex and model.widths[-1] == 1
    return compiled(linear if single_output else network, model_signature(dtype))
