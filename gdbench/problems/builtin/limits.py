"""The rate above which theory predicts instability."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from gdbench import machine
from gdbench.facts import Limit
from gdbench.kernels.layout import Array
from gdbench.optimizers.catalog import Optimizer
from gdbench.optimizers.rule import Rule
from gdbench.problems.builtin.curvature import once_for_each_problem, spectrum
from gdbench.problems.lanczos import largest_eigenvalue
from gdbench.results.columns import LimitKind

if TYPE_CHECKING:
    from gdbench.problems.builtin.supervised import Supervised

# Past this many multiplications in one pass, or rows, the limit has four digits instead of ten.
_COSTLY, _MANY_ROWS = 1e9, 50_000
_MOST_FILLED_IN = 5e7


def limit(
    problem: "Supervised",
    optimizer: Optimizer,
    hyperparameters: Mapping[str, float],
    batch: int | None,
    replace: bool,
) -> Limit:
    """The limit of a constant, unclipped rate. Empty where theory has nothing to say."""
    if not isinstance(optimizer, Rule) or not problem.model.loss.bend_is_bound:
        return Limit()
    if not optimizer.limit or not problem.model.convex or not problem.sharpness > 0:
        return Limit()
    rate = optimizer.limit(**hyperparameters) / problem.sharpness
    if batch is None and problem.model.least_squares:
        return Limit(rate, LimitKind.EXACT)
    if not optimizer.is_plain_descent:
        return Limit()
    if batch is None:
        return Limit(rate, LimitKind.SAFE_BOUND)
    if not problem.model.least_squares or not _can_whiten(problem):
        return Limit()
    known = _known_limits(problem)
    if (batch, replace) not in known:
        known[batch, replace] = mean_square_limit(problem, batch, replace)
    return Limit(known[batch, replace], LimitKind.MEAN_SQUARE)


def _can_whiten(problem: "Supervised") -> bool:
    """Whether the rows can be held in the Hessian's eigenbasis, where sparse ones are dense."""
    x = problem.design.matrix
    return x.can_factor and math.prod(x.shape) <= max(x.stored, _MOST_FILLED_IN)


@once_for_each_problem
def _known_limits(_: "Supervised") -> dict[tuple[int, bool], float]:
    return {}


def mean_square_limit(problem: "Supervised", batch: int, replace: bool) -> float:
    """The rate at which the expected squared error of independent batches begins to grow.

    A batch's Hessian is a * (mean of its rows' x x') + ridge. With H its expectation, a step maps
    the error's covariance M to M - lr (HM + MH) + lr² E[Hb M Hb], so the limit is 2 over the
    largest eigenvalue of the second operator relative to half the first (Mulayoff and Michaeli,
    2024). In H's eigenbasis the first is elementwise, and neither is ever formed.
    """
    x, rows = problem.design.matrix, problem.rows
    a = 2 * batch * problem.factor_for(batch)
    noise = 1 / batch if replace else (rows - batch) / (batch * (rows - 1))
    ratio = a / (2 * rows * problem.factor_for(rows))
    if problem.l2 and not math.isclose(ratio, 1):
        values, vectors = np.linalg.eigh(a * x.gram() / rows + np.diag(problem.penalty))
        values, vectors = values[values > 0], vectors[:, values > 0]
    else:
        values, vectors = spectrum(problem)
        values = values * ratio
    costly = rows * len(values) ** 2 > _COSTLY or rows > _MANY_ROWS
    precision = np.float32 if costly else np.float64
    # Whitened, so that single precision holds whatever the columns' units.
    roots, top = np.sqrt(values / values[-1]), float(values[-1])
    whiten = vectors * np.sqrt(a / values)
    white = np.concatenate(
        machine.over_rows(lambda s: (x.rows(s) @ whiten).astype(precision), *x.shape)
    )
    # The data's part of the whitened H, which is all of it without l2.
    mean = white.T @ white / rows if problem.l2 else None
    weight = np.outer(roots, roots) / np.sqrt((roots[:, None] ** 2 + roots**2) / 2)

    def apply(scaled: Array) -> Array:
        m = scaled * weight
        narrow = m.astype(precision)

        def fourth_moment(span: slice) -> Array:
            part = white[span]
            product: Array = (part.T * np.einsum("ij,ij->i", part @ narrow, part)) @ part
            return product

        spread = np.sum(machine.over_rows(fourth_moment, *white.shape), axis=0, dtype=float) / rows
        spread -= m if mean is None else mean @ m @ mean
        image: Array = (m + noise * spread) * weight
        return image

    start = np.diag(roots)
    return 2 / (top * largest_eigenvalue(apply, start, 1e-4 if costly else 1e-12))
