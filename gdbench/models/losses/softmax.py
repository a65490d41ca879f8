"""Cross-entropy for any number of classes: `model=softmax`."""

import numpy as np

from gdbench.kernels.elementary import exp_as_ratio, larger, log1p
from gdbench.kernels.jit import helper
from gdbench.kernels.layout import Array
from gdbench.kernels.memory import load, load_data, store
from gdbench.kernels.pack import Pack, double, like, where
from gdbench.models.losses.loss import ClassLoss


@helper
def _softmax(outputs: Array, targets: Array, scale: float, _: float) -> tuple[Pack, Pack]:
    total = hits = double(0.0)
    for row in range(outputs.shape[0]):
        target = load_data(targets, row, 0)
        real = target == target
        top = chosen = load(outputs, row, 0)
        for label in range(1, outputs.shape[1]):
            output = load(outputs, row, label)
            top = larger(top, output)
            chosen = where(target == label, output, chosen)
        # Summed apart from the right class, a nearly certain row keeps its small loss.
        right = others = like(0.0, outputs)
        for label in range(outputs.shape[1]):
            above, below = exp_as_ratio(load(outputs, row, label) - top)
            e = above / below
            store(outputs, row, label, e)
            right = where(target == label, e, right)
            others += where(target == label, 0.0, e)
        total += where(real, double(top - chosen) + log1p(others + (right - 1.0)), 0.0)
        hits += where(real & (chosen == top), 1.0, 0.0)
        share = where(real, scale / (others + right), 0.0)
        for label in range(outputs.shape[1]):
            slope = where(target == label, -others, load(outputs, row, label))
            store(outputs, row, label, slope * share)
    return total, hits


class Softmax(ClassLoss):
    """Cross-entropy, with an output for each class."""

    name, title, kernel = "softmax", "cross-entropy", staticmethod(_softmax)

    def outputs(self, classes: int) -> int:
        return classes

    def bend(self, y: Array) -> float:
        return 0.5

    def hessian_times(self, curvature: Array, y: Array, slopes: Array, change: Array) -> Array:
        chances = slopes + (y[:, None] == np.arange(slopes.shape[1]))
        product: Array = chances * (change - np.einsum("ij,ij->i", chances, change)[:, None])
        return product

    def runs_off(self, change: Array) -> bool:
        return super().runs_off(np.ptp(change, axis=1))

    def flat_outputs(self, outputs: int) -> Array:
        return np.full((outputs, 1), outputs**-0.5)
