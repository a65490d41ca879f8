"""The signature that the models' kernels share, and the choice among them.

A kernel takes some `rows` of `x` and `y`, sums the loss of each lane of `weights` into `totals`,
and writes `scale` times that sum's gradient. A scale of 0 skips the gradient. On dense data `rows`
is a count of leading rows, and on sparse data an array of row numbers.
"""

import functools
from typing import Any

from numba import types

from gdbench.kernels.jit import Kernel, array, compiled, specialized
from gdbench.models.linear import linear
from gdbench.models.network import network
from gdbench.models.sparse import sparse
from gdbench.models.spec import Model


@functools.cache
def model_signature(dtype: str, is_sparse: bool) -> Any:
    """The numba signature of a model's kernel."""
    grid, indices, number = array(dtype, 3), array("int64", 1), types.float64
    x, rows = grid, types.int64
    if is_sparse:
        x = types.Tuple([indices, array("uint32", 1), array(dtype, 1), array(dtype, 1)])
        rows = indices
    return types.void(x, grid, rows, grid, grid, array("float64", 3), grid, indices, number, number)


def model_kernel(model: Model, dtype: str, is_sparse: bool) -> Kernel:
    """The compiled kernel for a model and its loss."""
    function = sparse if is_sparse else linear if model.is_single_output else network
    signature = model_signature(dtype, is_sparse)
    return compiled(specialized(function, tile_loss=model.loss.kernel), signature)
