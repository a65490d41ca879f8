"""One output that is linear in the weights: least squares and logistic regression."""

from gdbench.kernels.layout import Array
from gdbench.kernels.memory import matrix, transposed, window
from gdbench.kernels.product import multiply
from gdbench.models.losses import logistic, squared, tally
from gdbench.models.spec import LOSS, SQUARED, TILE_PACKS, TILE_ROWS, TRIANGULAR


def linear(
    x: Array,
    y: Array,
    rows: int,
    weights: Array,
    gradient: Array,
    totals: Array,
    scratch: Array,
    description: Array,
    scale: float,
) -> None:
    packs, size, _ = weights.shape
    for start in range(0, rows, TILE_ROWS):
        height = min(TILE_ROWS, rows - start)
        zeros = start * x.shape[2] - 1 if start and description[TRIANGULAR] else 0
        inputs = window(x, start, zeros, height, size - zeros)
        targets = window(y, start, 0, height, 1)
        for first in range(0, packs, TILE_PACKS):
            width = min(TILE_PACKS, packs - first)
            outputs = transposed(matrix(scratch, 0, 0, width, height))
            multiply(
                inputs,
                transposed(window(weights, first, zeros, width, size - zeros)),
                outputs,
                False,
            )
            for pack in range(width):
                column = window(outputs, 0, pack, height, 1)
                if description[LOSS] == SQUARED:
                    sums = squared(column, targets, scale)
                else:
                    sums = logistic(column, targets, scale)
                tally(totals, first + pack, sums, start > 0)
            if scale:
                slopes = transposed(window(gradient, first, zeros, width, size - zeros))
                multiply(transposed(inputs), outputs, slopes, start > 0)
