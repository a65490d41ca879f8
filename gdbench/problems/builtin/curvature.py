"""How sharply a problem's loss bends."""

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from scipy import linalg

from gdbench import machine
from gdbench.kernels.layout import Array
from gdbench.models.spec import LOGISTIC, SOFTMAX, SQUARED
from gdbench.problems.lanczos import largest_eigenvalue

if TYPE_CHECKING:
    from gdbench.problems.builtin.supervised import Supervised

P = TypeVar("P")
T = TypeVar("T")
# The most that a row's loss bends, for a unit change in its outputs.
BEND = {SQUARED: 2.0, LOGISTIC: 0.25, SOFTMAX: 0.5}
_MOST_DENSE = 400


def once_for_each_problem(function: Callable[[P], T]) -> Callable[[P], T]:
    """A cache that does not keep problems, and their data, alive."""
    known: weakref.WeakKeyDictionary[P, T] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def cached(problem: P) -> T:
        if problem not in known:
            known[problem] = function(problem)
        return known[problem]

    return cached


def _first_layer(problem: "Supervised") -> tuple[Array, float, Array]:
    """x, scale and ridge for which the Hessian is at most scale * x'x + diag(ridge)."""
    columns, outputs = problem.model.layers[0]
    scale = BEND[problem.model.loss] * problem.factor_for(problem.rows)
    return problem.data("fewest").x, scale, problem.penalty[: columns * outputs : outputs]


@once_for_each_problem
def hessian(problem: "Supervised") -> Array:
    """Exact for least squares, and a bound for the other losses."""
    x, scale, ridge = _first_layer(problem)
    gram: Array = np.sum(machine.over_rows(lambda span: x[span].T @ x[span], *x.shape), axis=0)
    total: Array = scale * gram + np.diag(ridge)
    return total


def sharpness(problem: "Supervised") -> float:
    """The largest eigenvalue of `hessian`."""
    x, scale, ridge = _first_layer(problem)
    if x.shape[1] <= _MOST_DENSE:
        return float(linalg.eigvalsh(hessian(problem), check_finite=False)[-1])
    start = np.random.default_rng(0).standard_normal(len(ridge))
    return largest_eigenvalue(lambda v: scale * (x @ v @ x) + ridge * v, start, 1e-13)


@once_for_each_problem
def spectrum(problem: "Supervised") -> tuple[Array, Array]:
    """The Hessian's eigenvalues, rising, and eigenvectors; flat directions are left out."""
    x, scale, ridge = _first_layer(problem)
    if len(x) < x.shape[1] and not ridge.any():
        _, singular, vt = linalg.svd(x, full_matrices=False, check_finite=False)
        values, vectors = scale * singular[::-1] ** 2, vt[::-1].T
    else:
        values, vectors = linalg.eigh(hessian(problem), check_finite=False, driver="evd")
    kept = values > 1e-15 * values[-1]
    return values[kept], vectors[:, kept]
