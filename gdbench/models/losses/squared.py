"""Squared error: `model=linear`."""

import numpy as np

from gdbench.kernels.jit import helper
from gdbench.kernels.layout import Array
from gdbench.kernels.memory import load, load_data, store
from gdbench.kernels.pack import Pack, double, like, where
from gdbench.models.losses.loss import Loss
from gdbench.models.matrix import Matrix
from gdbench.models.solvers.least_squares import least_squares
from gdbench.models.solvers.optimum import Optimum


@helper
def _squared(outputs: Array, targets: Array, scale: float, _: float) -> tuple[Pack, Pack]:
    total = like(0.0, outputs)
    for row in range(outputs.shape[0]):
        target = load_data(targets, row, 0)
        error = where(target == target, load(outputs, row, 0) - target, 0.0)
        total += error * error
        store(outputs, row, 0, error * (2 * scale))
    return double(total), double(0.0)


class Squared(Loss):
    """(output - target)²."""

    name, title, kernel = "linear", "squared error", staticmethod(_squared)
    is_quadratic = True

    def bend(self, y: Array) -> float:
        return 2.0

    def constant_loss(self, y: Array) -> float:
        # Measured from its first value, a constant target has a variance of exactly 0.
        return float(np.var(y - y[0]))

    def curvature(self, outputs: Array, y: Array, slopes: Array, damping: float) -> Array:
        return np.full_like(outputs, 2.0)

    def optimum(self, x: Matrix, y: Array, ridge: Array) -> Optimum:
        if x.can_factor:
            return least_squares(x.factor(y), ridge.ravel())
        return super().optimum(x, y, ridge)
