"""Dense layers with a loss on the last: `mlp`, and `softmax`, which has no hidden layer."""

from gdbench.kernels.elementary import exp_as_ratio, larger
from gdbench.kernels.jit import Kernel, helper
from gdbench.kernels.layout import Array
from gdbench.kernels.memory import load, matrix, store, transposed, window
from gdbench.kernels.pack import like, where
from gdbench.kernels.product import multiply
from gdbench.models.spec import ACTIVATION, RELU, TANH, TILE_ROWS, WIDTHS
from gdbench.models.totals import tally

# Stands for a loss's kernel; see `specialized`.
tile_loss: Kernel = None


@helper
def _activate(units: Array, kind: int) -> None:
    """Apply the activation in place. The last column becomes the 1 for the next bias."""
    bias = units.shape[1] - 1
    for row in range(units.shape[0]):
        for unit in range(bias):
            z = load(units, row, unit)
            if kind == RELU:
                value = larger(like(0.0, z), z)
            elif kind == TANH:
                above, below = exp_as_ratio(abs(z) * -2.0)
                value = where(z < 0.0, above - below, below - above) / (below + above)
            else:
                above, below = exp_as_ratio(-abs(z))
                value = where(z < 0.0, above, below) / (below + above)
            store(units, row, unit, value)
        store(units, row, bias, like(1.0, units))


@helper
def _chain(units: Array, upstream: Array, kind: int) -> None:
    """Replace activations by the loss's derivative with respect to their inputs."""
    for row in range(upstream.shape[0]):
        for unit in range(upstream.shape[1]):
            value, slope = load(units, row, unit), load(upstream, row, unit)
            if kind == RELU:
                slope = where(value <= 0.0, 0.0, slope)
            elif kind == TANH:
                slope *= 1.0 - value * value
            else:
                slope *= value * (1.0 - value)
            store(units, row, unit, slope)


def network(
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
    """The kernel of dense layers: a forward and a backward pass for each tile of rows."""
    depth = len(description) - WIDTHS - 1
    for pack in range(weights.shape[0]):
        for start in range(0, rows, TILE_ROWS):
            height = min(TILE_ROWS, rows - start)
            data = inputs = outputs = window(x, start, 0, height, x.shape[1])
            offset = 0
            for layer in range(1, depth + 1):
                fan_in, fan_out = inputs.shape[1], description[WIDTHS + layer]
                units = matrix(scratch, layer, 0, height, fan_out + 1)
                outputs = window(units, 0, 0, height, fan_out)
                multiply(inputs, matrix(weights, pack, offset, fan_in, fan_out), outputs, False)
                offset += fan_in * fan_out
                if layer < depth:
                    _activate(units, description[ACTIVATION])
                    inputs = units

            targets = window(y, start, 0, height, 1)
            sums = tile_loss(outputs, targets, scale, delta)
            tally(totals, pack, sums, start > 0)

            for layer in range(depth - 1 if scale else -1, -1, -1):
                units = matrix(scratch, layer, 0, height, description[WIDTHS + layer] + 1)
                inputs = units if layer else data
                fan_in, fan_out = inputs.shape[1], outputs.shape[1]
                offset -= fan_in * fan_out
                slopes = matrix(gradient, pack, offset, fan_in, fan_out)
                multiply(transposed(inputs), outputs, slopes, start > 0)
                if layer:
                    upstream = matrix(scratch, 0, 0, height, fan_in - 1)
                    layer_weights = matrix(weights, pack, offset, fan_in - 1, fan_out)
                    multiply(outputs, transposed(layer_weights), upstream, False)
                    _chain(inputs, upstream, description[ACTIVATION])
                    outputs = window(inputs, 0, 0, height, fan_in - 1)
