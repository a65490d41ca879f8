"""The optimum of a linear model under any convex loss, by Newton's method."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import linalg

from gdbench.kernels.layout import Array
from gdbench.models.matrix import Matrix
from gdbench.models.outputs import loss_and_slopes
from gdbench.models.solvers.optimum import Optimum
from gdbench.models.solvers.whitening import Cholesky, Scaling

if TYPE_CHECKING:
    from gdbench.models.losses.loss import Loss

_NEWTON_STEPS, _HALVINGS = 200, 70
# Conjugate gradients give up after so many products, or as many as read so many numbers.
_PRODUCTS, _NUMBERS_READ = 1000, 1e9
# A Hessian or a set of flat directions may have so many numbers, or as many as the data.
_DENSE_NUMBERS = 4_000_000


class _Point(NamedTuple):
    """Weights of shape (columns, outputs), and what follows from them."""

    weights: Array
    outputs: Array
    loss: float
    slopes: Array


class _Objective:
    """The summed loss with its ridge, and Newton's direction on it."""

    def __init__(self, loss: "Loss", x: Matrix, y: Array, ridge: Array) -> None:
        self.loss, self.x, self.y, self.ridge = loss, x, y, ridge
        self.products_left = max(_PRODUCTS, int(_NUMBERS_READ / (x.stored + 1e4)))
        self._room = max(_DENSE_NUMBERS, x.stored)
        self._is_wide = x.shape[1] ** 2 > self._room
        # Steps leave out what the loss does not see. A ridge is least without it too.
        self._unseen = loss.flat_outputs(ridge.shape[1])
        self._whitenings: list[Scaling] = []
        self._products_since_whitening = math.inf

    def at(self, weights: Array, outputs: Array) -> _Point:
        total, slopes = loss_and_slopes(self.loss, outputs, self.y)
        return _Point(weights, outputs, total + float(np.sum(self.ridge * weights**2)), slopes)

    def _whiten(self, curvature: Array) -> None:
        """Each output gets its own block of the Hessian, or that block's diagonal."""
        self._products_since_whitening = 0
        self._whitenings = [
            Scaling(self.x.gram_diagonal(bends) + 2 * ridge)
            if self._is_wide
            else Cholesky(self.x.gram(bends) + np.diag(2 * ridge))
            for bends, ridge in zip(curvature.T, self.ridge.T, strict=True)
        ]

    def _seen(self, weights: Array) -> Array:
        return weights - weights @ self._unseen @ self._unseen.T if self._unseen.size else weights

    def _to_white(self, gradient: Array) -> Array:
        pairs = zip(self._whitenings, self._seen(gradient).T, strict=True)
        return np.concatenate([whitening.to_white(column) for whitening, column in pairs])

    def _from_white(self, step: Array) -> Array:
        pairs = zip(self._whitenings, step.reshape(len(self._whitenings), -1), strict=True)
        return self._seen(np.column_stack([own.from_white(column) for own, column in pairs]))

    def direction(
        self, point: _Point, damping: float, accuracy: float
    ) -> tuple[Array, float, bool]:
        """Newton's direction, the gradient along it, and whether it has the accuracy asked for."""
        x, y, slopes = self.x, self.y, point.slopes
        curvature = self.loss.curvature(point.outputs, y, slopes, damping)
        # An old Hessian whitens well enough until the products that it costs would buy a new one.
        is_due = self._products_since_whitening + 4 > x.gram_cost * slopes.shape[1]
        if is_due or self._is_wide:
            self._whiten(curvature)
        gradient = self._to_white(x.transposed_times(slopes) + 2 * self.ridge * point.weights)
        if is_due and not self._is_wide and slopes.shape[1] == 1:
            return self._from_white(gradient), float(gradient @ gradient), True

        def hessian_times(step: Array) -> Array:
            self.products_left -= 1
            self._products_since_whitening += 1
            weights = self._from_white(step)
            bent = self.loss.hessian_times(curvature, y, slopes, x.times(weights))
            image = self._to_white(x.transposed_times(bent) + 2 * self.ridge * weights)
            # The last term keeps rounding errors from growing along flat directions.
            return image + 1e-13 * step

        from scipy.sparse.linalg import LinearOperator, cg

        hessian = LinearOperator((len(gradient),) * 2, hessian_times, dtype=float)
        most = max(1, self.products_left) if self._is_wide else max(50, int(x.gram_cost))
        step, failed = cg(hessian, gradient, rtol=accuracy, maxiter=most)
        return self._from_white(step), float(gradient @ step), not failed

    def optimum_at(self, point: _Point) -> Optimum:
        """The optimum with its flat directions, or without its weights if those are not known."""
        columns, outputs = self.ridge.shape
        free, most = np.flatnonzero(self.ridge[:, 0] == 0), self._room // (columns * outputs**2)
        dependent = self._whitenings[0].dependent(most)
        if dependent is None:
            # A ridge on all but the intercept leaves no column flat.
            if len(free) > 1:
                return Optimum(point.loss)
            dependent = np.empty((columns, 0))
        shifts, flat = self._unseen, np.kron(dependent, np.eye(outputs))
        if shifts.size:
            if len(free) > max(1, most * outputs):
                return Optimum(point.loss)
            flat = np.hstack([flat, np.kron(np.arange(columns)[:, None] == free, shifts)])
        return Optimum(point.loss, point.weights.ravel(), linalg.orth(flat) if flat.size else None)


def minimize(loss: "Loss", x: Matrix, y: Array, ridge: Array) -> Optimum:
    """Find the optimum. Its loss is NaN if the work allowed does not show it."""
    objective = _Objective(loss, x, y, ridge)
    point = objective.at(np.zeros(ridge.shape), np.zeros((len(y), ridge.shape[1])))
    # No loss is below 0, so one this small is the least.
    negligible = 1e-18 * (len(y) * loss.constant_loss(y) or point.loss)
    damping, accuracy, least_promise = 1.0, 0.2, math.inf
    for _ in range(_NEWTON_STEPS):
        direction, promise, is_accurate = objective.direction(point, damping, accuracy)
        least_promise = min(least_promise, promise if is_accurate else math.inf)
        change, length = x.times(direction), 1.0
        is_settled = point.loss <= negligible or (is_accurate and promise <= 1e-11 * point.loss)
        for _ in range(_HALVINGS):
            with np.errstate(over="ignore"):
                trial = objective.at(
                    point.weights - length * direction, point.outputs - length * change
                )
            if is_settled or trial.loss <= point.loss - 1e-4 * length * promise:
                break
            length /= 2
        if not trial.loss < point.loss:
            # Rounding hides whatever is left to gain.
            is_settled |= promise <= 1e-9 * point.loss + 1e6 * negligible
            if not is_settled:
                break
        if trial.loss <= point.loss * (1 + 1e-12):
            point = trial
        if loss.separates(point.slopes) and not ridge.any():
            return Optimum(0.0, at_infinity=True)
        if is_settled:
            runs_off = loss.runs_off(change)
            return (
                Optimum(point.loss, at_infinity=True) if runs_off else objective.optimum_at(point)
            )
        if objective.products_left <= 0:
            break
        damping = max(damping / 10, 1e-12) if length == 1 else min(damping / length, 1.0)
        accuracy = min(0.2, max(math.sqrt(promise / max(point.loss, negligible)), 1e-4))
    return Optimum(point.loss if least_promise <= 1e-9 * point.loss else math.nan)
