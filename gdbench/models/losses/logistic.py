"""Log loss for two classes: `model=logistic`."""

import numpy as np

from gdbench.kernels.elementary import exp_as_ratio, larger, log1p
from gdbench.kernels.jit import helper
from gdbench.kernels.layout import Array
from gdbench.kernels.memory import load, load_data, store
from gdbench.kernels.pack import Pack, double, like, where
from gdbench.models.losses.loss import ClassLoss


@helper
def _logistic(outputs: Array, targets: Array, scale: float, _: float) -> tuple[Pack, Pack]:
    # One logarithm serves all the rows: that of the product of their likelier class's chances.
    # Its distance from 1 is kept too, for a loss near 0.
    linear = hits = doubt = like(0.0, outputs)
    certainty = like(1.0, outputs)
    for row in range(outputs.shape[0]):
        target = load_data(targets, row, 0)
        real = target == target
        sign = target * -2.0 + 1.0
        miss = where(real, load(outputs, row, 0) * sign, -1e3)
        above, below = exp_as_ratio(-abs(miss))
        unlikely = above / (above + below)
        likely = 1.0 - unlikely
        linear += larger(like(0.0, miss), miss)
        certainty, doubt = certainty * likely, doubt * likely + unlikely
        if scale:
            slope = where(miss > 0.0, likely, unlikely)
            store(outputs, row, 0, where(real, slope * (sign * scale), 0.0))
        else:
            hits += where(real & (miss < 0.0), like(1.0, miss), 0.0)
    return double(linear) + log1p(doubt / certainty), double(hits)


class Logistic(ClassLoss):
    """The cross-entropy of two classes, where the one output is the log-odds of class 1."""

    name, title, kernel = "logistic", "log loss", staticmethod(_logistic)

    def bend(self, y: Array) -> float:
        return 0.25

    def prediction(self, outputs: Array) -> Array:
        chances: Array = (1 + np.tanh(outputs / 2)) / 2
        return chances
