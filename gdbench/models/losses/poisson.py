"""Poisson regression for counts: `model=poisson`."""

import math

import numpy as np

from gdbench.kernels.elementary import exp_as_ratio, logarithm, polynomial, smaller
from gdbench.kernels.jit import helper
from gdbench.kernels.layout import Array
from gdbench.kernels.memory import load, load_data, store
from gdbench.kernels.pack import Pack, double, like, where
from gdbench.models.losses.loss import Loss

# (exp(d) - 1 - d) / d², for small d.
_SERIES = tuple(1 / math.factorial(n) for n in range(11, 1, -1))


@helper
def _poisson(outputs: Array, targets: Array, scale: float, _: float) -> tuple[Pack, Pack]:
    total = double(0.0)
    for row in range(outputs.shape[0]):
        target, output = load_data(targets, row, 0), load(outputs, row, 0)
        above, below = exp_as_ratio(smaller(like(710.0, output), output))
        error = above / below - target
        count = double(target)
        apart = double(output) - logarithm(where(count > 0.0, count, 1.0))
        # Near a perfect fit the plain formula would lose its digits to cancellation.
        near = count * apart * apart * polynomial(_SERIES, apart)
        plain = double(error) - count * apart
        loss = where((abs(apart) < 0.1) & (count > 0.0), near, plain)
        total += where(target == target, loss, 0.0)
        store(outputs, row, 0, where(target == target, error * scale, 0.0))
    return total, double(0.0)


class Poisson(Loss):
    """Half the deviance: m - y + y log(y / m), for the expected count m = exp(output).

    It has the gradient of the negative log-likelihood, and is 0 for a perfect fit.
    """

    name, title, kernel = "poisson", "Poisson half-deviance", staticmethod(_poisson)
    bend_is_bound = False

    def bend(self, y: Array) -> float:
        # The second derivative is m, which goes from 1 at weights of 0 to about the mean count.
        return max(1.0, float(y.mean()))

    def constant_loss(self, y: Array) -> float:
        from scipy import special

        return float(special.kl_div(y, y.mean()).mean())

    def curvature(self, outputs: Array, y: Array, slopes: Array, damping: float) -> Array:
        return self.prediction(outputs)

    def prediction(self, outputs: Array) -> Array:
        expected: Array = np.exp(outputs)
        return expected

    def refusal(self, y: Array) -> str | None:
        return "counts, which are never negative" if y.min() < 0 else None

    def runs_off(self, change: Array) -> bool:
        return bool(abs(change).max() > 0.1)
