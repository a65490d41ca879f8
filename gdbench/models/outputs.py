"""A loss's kernel applied to an ordinary array of outputs, for the reference solver."""

from typing import TYPE_CHECKING

import numpy as np
from numba import types

from gdbench.kernels.jit import Kernel, array, compiled, specialized
from gdbench.kernels.layout import LANES, Array, aligned, pack, pack_targets, unpack
from gdbench.kernels.memory import store, window
from gdbench.kernels.pack import double

if TYPE_CHECKING:
    from gdbench.models.losses.loss import Loss

# Stands for a loss's kernel; see `specialized`.
tile_loss: Kernel = None
_TILE_ROWS = 64


def _in_tiles(outputs: Array, targets: Array, delta: float, total: Array) -> None:
    rows, width, _ = outputs.shape
    loss = double(0.0)
    for start in range(0, rows, _TILE_ROWS):
        height = min(_TILE_ROWS, rows - start)
        tile = window(outputs, start, 0, height, width)
        loss += tile_loss(tile, window(targets, start, 0, height, 1), 1.0, delta)[0]
    store(total, 0, 0, loss)


def loss_and_slopes(loss: "Loss", outputs: Array, y: Array) -> tuple[float, Array]:
    """The sum of the rows' losses, and its derivative in each of the (rows, outputs) outputs."""
    grid = array("float64", 3)
    signature = types.void(grid, grid, types.float64, grid)
    packed, total = pack(outputs), aligned((1, 1, LANES))
    kernel = compiled(specialized(_in_tiles, tile_loss=loss.kernel), signature)
    kernel(packed, pack_targets(y), loss.delta, total)
    return float(np.sum(total)), unpack(packed, len(y))
