"""Huber's loss, which far targets sway less than squared error: `model=huber`."""

import numpy as np

from gdbench.kernels.elementary import larger, smaller
from gdbench.kernels.jit import helper
from gdbench.kernels.layout import Array
from gdbench.kernels.memory import load, load_data, store
from gdbench.kernels.pack import Pack, double, like, where
from gdbench.models.losses.loss import Loss


@helper
def _huber(outputs: Array, targets: Array, scale: float, delta: float) -> tuple[Pack, Pack]:
    total = like(0.0, outputs)
    for row in range(outputs.shape[0]):
        target = load_data(targets, row, 0)
        error = where(target == target, load(outputs, row, 0) - target, 0.0)
        slope = larger(like(-delta, error), smaller(like(delta, error), error))
        total += slope * (error - slope * 0.5)
        store(outputs, row, 0, slope * scale)
    return double(total), double(0.0)


class Huber(Loss):
    """Half the squared error up to an error of `delta`, and a straight line beyond, as in torch."""

    name, title, kernel = "huber", "Huber loss", staticmethod(_huber)

    def bend(self, y: Array) -> float:
        return 1.0

    def constant_loss(self, y: Array) -> float:
        from scipy import optimize, special

        # The best constant lies within delta of the median.
        errors = (y - np.median(y)) / self.delta
        best = optimize.brentq(lambda constant: np.clip(errors - constant, -1, 1).sum(), -2, 2)
        return float(special.huber(self.delta, (errors - best) * self.delta).mean())

    def curvature(self, outputs: Array, y: Array, slopes: Array, damping: float) -> Array:
        # With a damping of 1 these are the weights of reweighted least squares.
        size = np.maximum(abs(outputs - y[:, None]) / self.delta, 1)
        return np.where(size == 1, 1, damping / size)
