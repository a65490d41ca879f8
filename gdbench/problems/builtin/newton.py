"""The reference solver for logistic and softmax regression."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from gdbench import machine
from gdbench.kernels.layout import Array
from gdbench.problems.builtin.optimum import Optimum

_NEWTON_STEPS = 200


class _Point(NamedTuple):
    loss: float
    probabilities: Array
    separates: bool


class _CrossEntropy:
    """Weights are (columns, outputs). With one output, class 0 has the fixed score 0."""

    def __init__(self, x: Array, labels: Array, ridge: Array) -> None:
        self.x, self.labels, self.ridge = x, labels.astype(int), ridge

    def _spans(self, work: Callable[[slice], Array]) -> list[Array]:
        return machine.over_rows(work, *self.x.shape)

    def scores(self, weights: Array) -> Array:
        return np.concatenate(self._spans(lambda s: self.x[s] @ weights))

    def pull_back(self, slopes: Array) -> Array:
        total: Array = np.sum(self._spans(lambda s: self.x[s].T @ slopes[s]), axis=0)
        return total

    def at(self, weights: Array, scores: Array) -> _Point:
        penalty = float(np.sum(self.ridge * weights**2))
        if weights.shape[1] == 1:
            miss = scores[:, 0] * (1 - 2 * self.labels)
            e = np.exp(-abs(miss))
            loss = np.maximum(miss, 0).sum() + np.log1p(e).sum()
            probability = np.where(scores[:, 0] > 0, 1, e) / (1 + e)
            return _Point(loss + penalty, probability[:, None], bool(miss.max() < 0))
        shifted = scores - scores.max(axis=1, keepdims=True)
        odds = np.exp(shifted)
        totals = odds.sum(axis=1, keepdims=True)
        misses = np.log(totals[:, 0]) - shifted[np.arange(len(odds)), self.labels]
        alone_on_top = (shifted == 0).sum() == len(odds)
        separates = alone_on_top and bool((shifted.argmax(axis=1) == self.labels).all())
        return _Point(misses.sum() + penalty, odds / totals, separates)

    def gradient(self, weights: Array, probabilities: Array) -> Array:
        classes = np.arange(weights.shape[1]) + (weights.shape[1] == 1)
        slopes = probabilities - (self.labels[:, None] == classes)
        total: Array = self.pull_back(slopes) + 2 * self.ridge * weights
        return total

    def curvature(self, probabilities: Array, output: int) -> Array:
        """The Hessian's diagonal block for one output."""
        root = np.sqrt(probabilities[:, output] * (1 - probabilities[:, output]))

        def gram(span: slice) -> Array:
            weighted: Array = self.x[span] * root[span, None]
            return weighted.T @ weighted

        total: Array = np.sum(self._spans(gram), axis=0) + np.diag(2 * self.ridge[:, output])
        return total

    def newton_direction(self, probabilities: Array, gradient: Array) -> Array:
        """Conjugate gradients under the diagonal blocks, which for one output are the whole."""
        outputs = range(gradient.shape[1])
        blocks = [_Inverse(self.curvature(probabilities, k)) for k in outputs]

        def precondition(residual: Array) -> Array:
            return np.column_stack([blocks[k].times(residual[:, k]) for k in outputs])

        residual = gradient.copy()
        search = precondition(residual)
        if len(outputs) == 1:
            return search
        direction = np.zeros_like(gradient)
        size = first = np.vdot(residual, search)
        for _ in range(50):
            moved = probabilities * self.scores(search)
            moved -= probabilities * moved.sum(axis=1, keepdims=True)
            bent = self.pull_back(moved) + 2 * self.ridge * search
            bend = np.vdot(search, bent)
            if not bend > 0:
                break
            direction += size / bend * search
            residual -= size / bend * bent
            smoothed = precondition(residual)
            size, previous = np.vdot(residual, smoothed), size
            if size < min(0.03, float(first)) * first:
                break
            search = smoothed + size / previous * search
        return direction


class _Inverse:
    """Solves with a positive semidefinite matrix, leaving out the columns that others explain."""

    def __init__(self, matrix: Array) -> None:
        self.norms = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
        root, order, rank, _ = linalg.lapack.dpstrf(
            matrix / self.norms / self.norms[:, None], 1e-14
        )
        self.root, self.order = np.asfortranarray(root[:rank, :rank]), order[:rank] - 1

    def times(self, vector: Array) -> Array:
        solution = np.zeros_like(vector)
        if len(self.order):
            scaled = (vector / self.norms)[self.order]
            solution[self.order] = linalg.lapack.dpotrs(self.root, scaled)[0]
        return solution / self.norms


def cross_entropy(x: Array, labels: Array, ridge: Array) -> Optimum:
    """Newton's method. `ridge` is (columns, outputs)."""
    objective = _CrossEntropy(x, labels, ridge)
    weights, scores = np.zeros(ridge.shape), np.zeros((len(x), ridge.shape[1]))
    point = objective.at(weights, scores)
    for _ in range(_NEWTON_STEPS):
        gradient = objective.gradient(weights, point.probabilities)
        direction = objective.newton_direction(point.probabilities, gradient)
        promise, change = np.vdot(gradient, direction), objective.scores(direction)
        length = 1.0
        trial = objective.at(weights - direction, scores - change)
        settled = bool(promise < 1e-11 * point.loss)
        while not settled and not trial.loss <= point.loss - 1e-4 * length * promise:
            length /= 2
            trial = objective.at(weights - length * direction, scores - length * change)
            settled = length < 1e-9
        weights, scores, point = weights - length * direction, scores - length * change, trial
        if point.separates and not ridge.any():
            return Optimum(0.0)
        if settled:
            break
    # Where only some rows are separable the loss settles while their scores keep moving.
    movement = np.ptp(change, axis=1) if ridge.shape[1] > 1 else abs(change)
    if movement.max() > 0.1:
        return Optimum(point.loss)
    return Optimum(point.loss, weights.ravel(), _flat_directions(objective, point))


def _flat_directions(objective: _CrossEntropy, point: _Point) -> Array | None:
    """Dependent columns, and adding the same to every class's score."""
    size, outputs = objective.ridge.shape
    free = objective.ridge[:, 0] == 0
    directions = [np.kron(np.eye(size)[:, free], np.ones((outputs, 1)))] if outputs > 1 else []
    curvature = objective.curvature(point.probabilities, 0)
    inverse = _Inverse(curvature)
    for column in sorted(set(range(size)) - set(inverse.order)):
        dependent = np.eye(1, size, column)[0] - inverse.times(curvature[:, column])
        directions.append(np.kron(dependent[:, None], np.eye(outputs)))
    return linalg.orth(np.hstack(directions)) if directions and np.hstack(directions).size else None
