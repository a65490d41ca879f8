"""Whether a function's gradient is its loss's, and if not, what is wrong with it."""

import math
from collections.abc import Sequence

import numpy as np

from gdbench import words
from gdbench.advice.lab import Result
from gdbench.kernels.layout import Array
from gdbench.problems.function import FunctionProblem
from gdbench.problems.gradient_check import GradientFault, LossAndGradient, check_gradient
from gdbench.results.finding import Finding
from gdbench.words import number


def gradient_fault(results: Sequence[Result]) -> GradientFault | None:
    """Checks the first result's start, and then where runs went: some terms are 0 at the start."""
    setup = results[0][0].setup
    problem = setup.problem.function_form
    if problem is None:
        return None
    start = problem.start(setup.init, setup.seed)
    with problem.surroundings():
        if not problem.is_random:
            return check_gradient(problem.at, [start, *_along_the_run(start, results)])
        # Noise may be added on purpose, so only a factor that two draws share is a fault.
        first, second = (check_gradient(_with_seed(problem, seed), [start]) for seed in (0, 1))
    if first and second and first.factor and second.factor:
        return first if math.isclose(first.factor, second.factor, rel_tol=0.01) else None
    return None


def _with_seed(problem: FunctionProblem, seed: int) -> LossAndGradient:
    def at(weights: Array) -> tuple[float, Array]:
        with problem.chance(seed).active():
            return problem.at(weights)

    return at


def _along_the_run(start: Array, results: Sequence[Result]) -> list[Array]:
    fell = [
        row for _, row in results if row["final_loss"] < row["start_loss"] and len(row["weights"])
    ]
    if not fell:
        return []
    end = min(fell, key=lambda row: row["final_loss"])["weights"]
    return [(start + end) / 2, end]


def wrong_gradient(fault: GradientFault) -> Finding:
    """The fault in words: the sign, a constant factor, or which weights."""
    worst = int(np.argmax(abs(fault.given - fault.measured) * fault.wrong))
    place = "Beside the start" if fault.point == 0 else "It is right at the start, but further on"
    example = (
        f"{place} it gives weight {fault.weights[worst]} a slope of {number(fault.given[worst])}, "
        f"where differences of the loss give {number(fault.measured[worst])}."
    )
    factor = fault.factor if fault.point == 0 else None
    if factor is None:
        wrong = [str(index) for index in fault.weights[fault.wrong]]
        which = f"weight {wrong[0]}" if len(wrong) == 1 else f"weights {words.some(wrong)}"
        what = f"is not the loss's: of {len(fault.weights)} checked, it is wrong for {which}"
        remedy = "Derive those slopes again, and check that the shapes in each product match."
        if fault.point > 0:
            remedy = "Look for a term, such as a penalty, that only the loss or the gradient has."
    elif math.isclose(factor, -1, rel_tol=0.01):
        what, remedy = "has the wrong sign", "Return its negative."
    else:
        size = (
            number(factor) if abs(factor) > 1 else f"{np.sign(factor):g}/{number(1 / abs(factor))}"
        )
        what = f"is {size} times the loss's"
        remedy = f"Divide it by {size}: look for a sum in place of a mean, or a lost constant."
        if abs(factor) < 1:
            remedy = f"Multiply it by {number(1 / factor)}, or scale the loss to match."
    return Finding("wrong_gradient", f"The gradient {what}. {example}", remedy=remedy)
