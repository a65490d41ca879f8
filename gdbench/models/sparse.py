"""Outputs that are linear in the weights, on sparse rows."""

from typing import Any

import numpy as np

from gdbench.kernels.jit import Kernel, helper
from gdbench.kernels.layout import Array
from gdbench.kernels.memory import load, load_data, matrix, prefetch, store
from gdbench.kernels.pack import like
from gdbench.models.spec import TILE_ROWS, WIDTHS
from gdbench.models.totals import tally

# Where each row starts, each value's column, the values, and the offset to take from every row.
# The offset is empty if it is 0.
SparseRows = tuple[Array, Array, Array, Array]
# Stands for a loss's kernel; see `specialized`.
tile_loss: Kernel = None


@helper
def _coming(columns: Array, at: int) -> Any:
    """The column of a value so far ahead that memory has time to deliver its weight."""
    return columns[np.uint64(min(at + 48, len(columns) - 1))]


@helper
def _forward(x: SparseRows, row: int, weights: Array, base: Array, outputs: Array, i: int) -> None:
    starts, columns, values, _ = x
    for k in range(weights.shape[1]):
        total = load(base, 0, k)
        for at in range(starts[row], starts[row + 1]):
            prefetch(weights, _coming(columns, at), k)
            total += load(weights, columns[np.uint64(at)], k) * values[np.uint64(at)]
        store(outputs, i, k, total)


@helper
def _backward(x: SparseRows, row: int, slopes: Array, i: int, gradient: Array, sums: Array) -> None:
    starts, columns, values, _ = x
    for k in range(gradient.shape[1]):
        slope = load(slopes, i, k)
        store(sums, 0, k, load(sums, 0, k) + slope)
        for at in range(starts[row], starts[row + 1]):
            prefetch(gradient, _coming(columns, at), k)
            column = columns[np.uint64(at)]
            store(gradient, column, k, load(gradient, column, k) + slope * values[np.uint64(at)])


def sparse(
    x: SparseRows,
    y: Array,
    rows: Array,
    weights: Array,
    gradient: Array,
    totals: Array,
    scratch: Array,
    description: Array,
    scale: float,
    delta: float,
) -> None:
    """The kernel of a model without hidden layers. It adds to `gradient`, and reads `rows`."""
    offset, columns, width = x[3], description[WIDTHS], description[WIDTHS + 1]
    base, slope_sums = matrix(scratch, 1, 0, 1, width), matrix(scratch, 1, width, 1, width)
    for pack in range(weights.shape[0]):
        own_weights = matrix(weights, pack, 0, columns, width)
        own_gradient = matrix(gradient, pack, 0, columns, width)
        for k in range(width):
            total = like(0.0, weights)
            store(slope_sums, 0, k, total)
            for column in range(len(offset)):
                total -= load(own_weights, column, k) * offset[column]
            store(base, 0, k, total)
        for start in range(0, len(rows), TILE_ROWS):
            height = min(TILE_ROWS, len(rows) - start)
            outputs = matrix(scratch, 0, 0, height, width)
            targets = matrix(scratch, 1, 2 * width, height, 1)
            for i in range(height):
                _forward(x, rows[start + i], own_weights, base, outputs, i)
                store(targets, i, 0, load_data(y, rows[start + i], 0))
            tally(totals, pack, tile_loss(outputs, targets, scale, delta), start > 0)
            for i in range(height if scale else 0):
                _backward(x, rows[start + i], outputs, i, own_gradient, slope_sums)
        for column in range(len(offset) if scale else 0):
            for k in range(width):
                shift = load(slope_sums, 0, k) * offset[column]
                store(own_gradient, column, k, load(own_gradient, column, k) - shift)
