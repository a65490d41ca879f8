"""One output that is linear in the weights, on dense rows."""

from gdbench.kernels.jit import Kernel
from gdbench.kernels.layout import Array
from gdbench.kernels.memory import matrix, transposed, window
from gdbench.kernels.product import multiply
from gdbench.models.spec import TILE_PACKS, TILE_ROWS, TRIANGULAR
from gdbench.models.totals import tally

# Stands for a loss's kernel; see `specialized`.
tile_loss: Kernel = None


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
    delta: float,
) -> None:
    """The kernel of a single-output model, which takes several packs through each tile of rows."""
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
                sums = tile_loss(column, targets, scale, delta)
                tally(totals, first + pack, sums, start > 0)
            if scale:
                slopes = transposed(window(gradient, first, zeros, width, size - zeros))
                multiply(transposed(inputs), outputs, slopes, start > 0)
