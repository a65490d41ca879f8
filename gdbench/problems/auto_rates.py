"""`lr=auto`: a grid from rates that crawl to rates that fail."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gdbench.facts import Limit
from gdbench.optimizers.catalog import Optimizer
from gdbench.optimizers.program import Program
from gdbench.optimizers.rule import Rule

if TYPE_CHECKING:
    from gdbench.problems.problem import Problem

# Round numbers at nearly equal ratios, so that grids overlap and their trials can be reused.
_FINE, _COARSE = (1, 1.5, 2, 3, 5, 7), (1, 2, 5)
_WITHOUT_THEORY = (1e-6, 1e2)


def grid(low: float, high: float) -> list[float]:
    """The round rates from `low` to `high`."""
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    marks = _FINE if high / low < 1e6 else _COARSE
    rates = [float(f"{mark}e{decade}") for decade in decades for mark in marks]
    return [rate for rate in rates if low <= rate <= high]


def _step_lengths(
    program: Program, hyperparameters: Mapping[str, Any], gradient: float
) -> list[float]:
    """How far each of the first updates goes at lr=1, if they all meet this gradient."""
    state: dict[str, Any] = {}
    lengths = []
    for t in range(1, 9):
        inputs = {"w": np.zeros(1), "g": np.full(1, gradient), "lr": 1.0, "t": t}
        state = program.step({**state, **hyperparameters, **inputs}, np)
        lengths.append(float(abs(state["w"][0])))
    return lengths


def auto_rates(
    problem: "Problem",
    optimizer: Optimizer,
    hyperparameters: Mapping[str, Any],
    batch: int | None,
    predicted: Limit,
) -> list[float]:
    """The grid for a problem and an optimizer, from the limit or else the curvature."""
    curvature, table = problem.sharpness, problem.table_form
    if not isinstance(optimizer, Rule) or not curvature > 0:
        return grid(*_WITHOUT_THEORY)
    if optimizer.rates:
        return grid(*optimizer.rates)
    if predicted.kind and table and table.model.least_squares:
        return grid(predicted.rate / 3e3, predicted.rate * (5 if batch is None else 20))
    (*_, small), (first, *_, large) = (
        _step_lengths(optimizer.program, hyperparameters, g) for g in (1.0, 1e3)
    )
    if not 0 < small < math.inf:
        return grid(*_WITHOUT_THEORY)
    if large > 100 * small:
        if batch and table:
            curvature *= batch * table.factor_for(batch) / problem.rows
            curvature /= table.factor_for(problem.rows)
        quadratic = table and table.model.least_squares
        guide = 2 / curvature
        return grid(guide / (1e4 if batch else 1e3) / small, guide * (20 if quadratic else 1e3))
    # The rule's steps have a length of their own, to be set against the problem's distances.
    low, high = 1e-5, 30.0
    if table and table.model.convex:
        width = math.sqrt((problem.constant_loss or 1) / curvature)
        best = table.optimum.weights
        distance = max(width, float(abs(best).max()) if best is not None else 10 * width)
        low, high = min(width / 30, distance / 1e4), max(300 * width, 30 * distance)
    low, high = low / small, high / small
    # Some begin as plain descent (RAdam), or lengthen their short steps until they are (Adadelta).
    if first > 100 or small < 0.03:
        low = min(low, 0.1 / curvature)
    return grid(low, min(high, low * 1e14))
