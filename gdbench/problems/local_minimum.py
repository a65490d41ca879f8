"""Finds the least loss near a function's start, and keeps it only if a second search agrees.

L-BFGS proposes the minimum. It may stop short of one, at a kink or after a huge start, so the
loss itself is then probed around the point. Nothing is measured against the starting loss.
"""

import math

import numpy as np

from gdbench.kernels.layout import Array
from gdbench.problems.gradient_check import LossAndGradient, check_gradient

_MOST_CALLS = 6000
_MOST_SAMPLES = 40
# Distances, relative to each weight's size, at which gradients are sampled and steps are tried.
_RADII, _STEPS = 10.0 ** -np.arange(2, 13, 2), 10.0 ** -np.arange(1, 14)
# A gain is negligible at this share of what the loss rises by, a hundredth away.
_NEGLIGIBLE = 1e-7


def least_loss(at: LossAndGradient, start: Array) -> float:
    """The loss at the local minimum that is reached from `start`; NaN if none is confirmed."""
    search = _Search(at, start)
    while math.isfinite(search.loss) and search.calls < _MOST_CALLS:
        before = search.loss
        search.descend()
        # Probing costs more, so it waits until L-BFGS has nothing left to give.
        if before - search.loss > search.negligible_gain():
            continue
        search.probe()
        if before - search.loss <= search.negligible_gain():
            # A flat place may be a dead end. A loss of exactly 0 there is taken as met.
            is_minimum = search.rise() > 0 or search.loss == 0
            is_sound = is_minimum and not check_gradient(at, [start, search.point])
            return search.loss if is_sound else math.nan
    return math.nan


class _Search:
    """Remembers the best point at which the function was called."""

    def __init__(self, at: LossAndGradient, start: Array) -> None:
        self._at, self._rng = at, np.random.default_rng(0)
        self.point, self.loss, self.calls = start, math.inf, 0
        self._evaluate(start)

    def _evaluate(self, point: Array) -> tuple[float, Array]:
        self.calls += 1
        try:
            loss, gradient = self._at(point)
        except (Exception, SystemExit):  # The point lies outside the function's domain.
            return math.inf, np.zeros_like(point)
        if loss < self.loss:
            self.point, self.loss = point.copy(), loss
        is_usable = math.isfinite(loss) and np.isfinite(gradient).all()
        return (loss, gradient) if is_usable else (math.inf, np.zeros_like(point))

    def _sizes(self) -> Array:
        sizes: Array = np.maximum(abs(self.point), min(abs(self.point).max(), 1.0) * 1e-2 or 1.0)
        return sizes

    def descend(self) -> None:
        from scipy import optimize

        most = max(_MOST_CALLS - self.calls, 1)
        options = {"ftol": 0, "gtol": 0, "maxfun": most, "maxiter": most, "maxcor": 30}
        optimize.minimize(self._evaluate, self.point, jac=True, method="L-BFGS-B", options=options)

    def rise(self) -> float:
        """How much higher the loss typically is a hundredth away."""
        point, loss, sizes = self.point, self.loss, self._sizes()
        steps = 1e-2 * sizes * self._rng.choice([-1.0, 1.0], (3, point.size))
        rises = [self._evaluate(point + step)[0] - loss for step in (*steps, *-steps)]
        return float(np.median([rise for rise in rises if math.isfinite(rise)] or [0.0]))

    def negligible_gain(self) -> float:
        return _NEGLIGIBLE * max(self.rise(), 0.0) + 8 * math.ulp(self.loss)

    def probe(self) -> None:
        """Step against the shortest mixture of nearby gradients, which descends at a kink too."""
        from scipy import optimize

        samples = min(self.point.size + 1, _MOST_SAMPLES)
        for radius in _RADII:
            point, sizes = self.point, self._sizes()
            steps = radius * sizes * self._rng.uniform(-1, 1, (samples, point.size))
            slopes = sizes * [self._evaluate(point + step)[1] for step in (*steps, *-steps)]
            slopes = slopes[slopes.any(axis=1)] / (abs(slopes).max() or 1.0)
            if not len(slopes) or not np.isfinite(slopes).all():
                continue
            # The last row asks the shares to add up to 1; only their ratios matter.
            system = np.vstack([slopes.T, np.ones(len(slopes))])
            wanted = np.append(np.zeros(point.size), 1.0)
            mixture = optimize.nnls(system, wanted, maxiter=100 * len(slopes))[0] @ slopes
            for length in _STEPS if mixture.any() else ():
                self._evaluate(point - length * sizes * mixture / abs(mixture).max())
