"""Finds the least loss near a function's start, and keeps it only if a second search agrees.

L-BFGS proposes the minimum. It may stop short of one, at a kink or after a huge start, so the
loss itself is then probed around the point. Nothing is measured against the starting loss.
"""

import math

import numpy as np

from gdbench.kernels.layout import Array
from gdbench.problems.gradient_check import LossAndGradient, check_gradient

_MOST_CALLS = 6000
_MOST_SAMPLES = 20
# Distances, relative to each weight's size, at which gradients are sampled and steps are tried.
_RADII, _STEPS = 10.0 ** -np.arange(2, 13, 2), 10.0 ** -np.arange(1, 14)
# A gain is negligible at this share of what the loss rises by, a hundredth away.
_NEGLIGIBLE = 1e-7
_HUGE = 1e20


def least_loss(at: LossAndGradient, start: Array) -> float:
    """The loss at the local minimum that is reached from `start`; NaN if none is confirmed."""
    search = _Search(at, start)
    while math.isfinite(search.loss) and search.calls < _MOST_CALLS:
        before = search.loss
        search.descend()
        # Probing costs more, so it waits until L-BFGS has nothing left to give.
        if before - search.loss > search.negligible_gain():
            continue
        promised = search.probe()
        if before - search.loss <= search.negligible_gain():
            # A flat place may be a dead end, so the loss must be seen to rise around the point.
            if search.is_clear(rise := search.rise()) and promised <= 1e-3 * rise:
                return math.nan if check_gradient(at, [start, search.point]) else search.loss
            if search.least_size:
                break
            search.least_size = 1.0  # Weights near 0 give no scale of their own.
    return math.nan


class _Search:
    """Remembers the best point at which the function was called."""

    def __init__(self, at: LossAndGradient, start: Array) -> None:
        self._at, self._rng = at, np.random.default_rng(0)
        self.point, self.loss, self.calls = start, math.inf, 0
        self.least_size, self._nearly_0 = 0.0, 1e-3 * abs(start).max()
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
        least = (
            self.least_size or 1e-2 * min(max(abs(self.point).max(), self._nearly_0), 1.0) or 1.0
        )
        sizes: Array = np.maximum(abs(self.point), least)
        return sizes

    def descend(self) -> None:
        from scipy import optimize

        most = max(_MOST_CALLS - self.calls, 1)
        options = {"ftol": 0, "gtol": 0, "maxfun": most, "maxiter": most, "maxcor": 30}
        optimize.minimize(self._tamed, self.point, jac=True, method="L-BFGS-B", options=options)

    def _tamed(self, point: Array) -> tuple[float, Array]:
        """The loss, growing only as its logarithm where it is huge. The minimum stays put."""
        loss, gradient = self._evaluate(point)
        if not _HUGE < loss < math.inf:
            return loss, gradient
        return _HUGE * (1 + math.log(loss / _HUGE)), gradient * (_HUGE / loss)

    def rise(self) -> float:
        """How much higher the loss typically is a hundredth away."""
        point, loss, sizes = self.point, self.loss, self._sizes()
        steps = 1e-2 * sizes * self._rng.choice([-1.0, 1.0], (3, point.size))
        rises = [self._evaluate(point + step)[0] - loss for step in (*steps, *-steps)]
        return float(np.median([rise for rise in rises if math.isfinite(rise)] or [0.0]))

    def is_clear(self, rise: float) -> bool:
        return rise > 100 * math.ulp(self.loss)

    def negligible_gain(self) -> float:
        return _NEGLIGIBLE * max(self.rise(), 0.0) + 8 * math.ulp(self.loss)

    def probe(self) -> float:
        """Look for lower points nearby. Returns what a step of a hundredth may still gain."""
        slopes = [self._probe_within(radius) for radius in _RADII]
        # The widest search may reach past a minimum that is not yet met.
        return 1e-2 * min(slopes[1:])

    def _probe_within(self, radius: float) -> float:
        """Step against the shortest mixture of nearby gradients, which descends at a kink too.

        A step that fails adds its own gradient to the mixture. Returns the mixture's length.
        """
        point, loss, sizes = self.point, self.loss, self._sizes()
        count = min(point.size + 1, _MOST_SAMPLES)
        steps = radius * sizes * self._rng.uniform(-1, 1, (count, point.size))
        slopes = [sizes * self._evaluate(point + step)[1] for step in (*steps, *-steps)]
        for _ in range(3 * count):
            mixture = _shortest_mixture(np.array(slopes))
            if abs(mixture).max() <= 1e-9 * np.abs(slopes).max():
                break
            direction = -sizes * mixture / abs(mixture).max()
            reached, gradient = self._evaluate(point + radius * direction)
            if reached < loss:
                for length in _STEPS[radius < _STEPS]:
                    self._evaluate(point + length * direction)
                break
            slopes.append(sizes * gradient)
        return float(np.linalg.norm(mixture))


def _shortest_mixture(slopes: Array) -> Array:
    """The point nearest to 0 among the weighted means of these rows. Rows of 0 are passed over."""
    from scipy import optimize

    usable = slopes[slopes.any(axis=1) & np.isfinite(slopes).all(axis=1)]
    if not len(usable):
        return np.zeros(slopes.shape[1])
    # The last equation keeps the shares from all being 0.
    system = np.vstack([usable.T / abs(usable).max(), np.ones(len(usable))])
    wanted = np.append(np.zeros(slopes.shape[1]), 1.0)
    shares = optimize.nnls(system, wanted, maxiter=100 * len(usable))[0]
    mixture: Array = shares @ usable / shares.sum()
    return mixture
