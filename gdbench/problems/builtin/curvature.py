"""How sharply a problem's loss bends."""

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from scipy import linalg

from gdbench.kernels.layout import Array
from gdbench.models.matrix import Matrix
from gdbench.problems.lanczos import largest_eigenvalue

if TYPE_CHECKING:
    from gdbench.problems.builtin.supervised import Supervised

P = TypeVar("P")
T = TypeVar("T")
# Up to this many columns the Hessian is decomposed. Beyond, Lanczos takes about so many products.
_MOST_DENSE, _LANCZOS_PRODUCTS = 100, 50


def once_for_each_problem(function: Callable[[P], T]) -> Callable[[P], T]:
    """Cache a function of a problem, without keeping the problem and its data alive."""
    known: weakref.WeakKeyDictionary[P, T] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def cached(problem: P) -> T:
        if problem not in known:
            known[problem] = function(problem)
        return known[problem]

    return cached


def _first_layer(problem: "Supervised") -> tuple[Matrix, float, Array]:
    """x, scale and ridge for which the Hessian is at most scale * x'x + diag(ridge)."""
    columns, outputs = problem.model.layers[0]
    scale = problem.model.loss.bend(problem.y) * problem.factor_for(problem.rows)
    return problem.fewest.x, scale, problem.penalty[: columns * outputs : outputs]


@once_for_each_problem
def hessian(problem: "Supervised") -> Array:
    """The Hessian of least squares, or for another loss what its `bend` gives."""
    x, scale, ridge = _first_layer(problem)
    total: Array = scale * x.gram() + np.diag(ridge)
    return total


def sharpness(problem: "Supervised") -> float:
    """The largest eigenvalue of `hessian`."""
    x, scale, ridge = _first_layer(problem)
    if x.shape[1] <= _MOST_DENSE:
        return float(linalg.eigvalsh(hessian(problem), check_finite=False)[-1])
    start = np.random.default_rng(0).standard_normal(len(ridge))
    if x.gram_cost < _LANCZOS_PRODUCTS and x.shape[1] ** 2 <= x.stored:
        return largest_eigenvalue(hessian(problem).dot, start, 1e-15)
    return largest_eigenvalue(functools.partial(_hessian_times, x, scale, ridge), start, 1e-13)


def _hessian_times(x: Matrix, scale: float, ridge: Array, vector: Array) -> Array:
    product: Array = scale * x.transposed_times(x.times(vector)) + ridge * vector
    return product


def steepest_direction(problem: "Supervised") -> Array:
    """The eigenvector that has the eigenvalue `sharpness`."""
    x, scale, ridge = _first_layer(problem)
    if x.shape[1] <= _MOST_DENSE:
        return spectrum(problem)[1][:, -1]
    from scipy.sparse.linalg import LinearOperator, eigsh

    times = functools.partial(_hessian_times, x, scale, ridge)
    start = np.random.default_rng(0).standard_normal(len(ridge))
    operator = LinearOperator((len(ridge),) * 2, times, dtype=float)
    vectors: Array = eigsh(operator, 1, v0=start, tol=1e-6)[1]
    return vectors[:, 0]


@once_for_each_problem
def spectrum(problem: "Supervised") -> tuple[Array, Array]:
    """The Hessian's eigenvalues, rising, and eigenvectors; flat directions are left out."""
    x, scale, ridge = _first_layer(problem)
    if x.shape[0] < x.shape[1] and not ridge.any():
        _, singular, vt = linalg.svd(x.rows(slice(None)), full_matrices=False, check_finite=False)
        values, vectors = scale * singular[::-1] ** 2, vt[::-1].T
    else:
        values, vectors = linalg.eigh(hessian(problem), check_finite=False, driver="evd")
    kept = values > 1e-15 * values[-1]
    return values[kept], vectors[:, kept]
