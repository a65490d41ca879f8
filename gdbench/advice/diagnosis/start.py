"""Whether a run starts at an absurd loss."""

import math

from gdbench import usercode
from gdbench.advice.diagnosis.cures import Cures
from gdbench.advice.diagnosis.replay import replay
from gdbench.advice.lab import Lab, Result
from gdbench.results.finding import Finding
from gdbench.trials import Trial
from gdbench.words import number

# How many times the loss at zero weights is absurd: for a network, whose outputs should start
# near 0; for a function, if a start at 0 cures it; and for any code.
_FOR_A_NETWORK, _IF_CURED, _ALWAYS = 100, 1e4, 1e10
_REMEDY = "Start from smaller weights, and scale the inputs to about 1."


def bad_start(lab: Lab, result: Result, cures: Cures) -> Finding | None:
    """For a run that fails or does not learn."""
    trial, row = result
    problem, start = trial.setup.problem, row["start_loss"]
    if not problem.is_users_code or not start > _FOR_A_NETWORK / 2:
        return None
    if problem.loop_form:
        evidence = f"The loss is already {number(start)} before any update."
        return Finding("bad_start", evidence, remedy=_REMEDY) if start > 100 * _ALWAYS else None
    at_zero = _first_loss(lab.vary(trial, {"init": "zeros"}))
    ratio = start / max(abs(at_zero), 0.5)
    evidence = (
        f"The start is far out: the loss there is {number(start)}, and {number(at_zero)} where "
        "every weight is 0."
    )
    if problem.torch_form:
        return Finding("bad_start", evidence, remedy=_REMEDY) if ratio > _FOR_A_NETWORK else None
    if not ratio > _IF_CURED or (row["stable"] and row["final_loss"] < 10 * abs(at_zero)):
        return None
    cure = cures.tried({"init": "zeros"})
    # A run that begins at its optimum stays there at any rate, and proves nothing.
    has_moved = cure.row["stable"] and cure.row["final_loss"] < cure.row["start_loss"]
    if not (has_moved or ratio > _ALWAYS):
        return None
    return Finding("bad_start", evidence, cures=(cure._replace(works=has_moved),))


def overflowing_start(lab: Lab, trial: Trial, cures: Cures) -> Finding | None:
    """For a function whose first loss overflows: whether it is absurd on the way there too."""
    problem = trial.setup.problem.function_form
    if problem is None:
        return None
    start = problem.start(trial.setup.init, trial.setup.seed)
    for halvings in range(1, 20):
        nearer = lab.vary(trial, {"init": tuple((start / 2**halvings).tolist())})
        if math.isfinite(loss := _first_loss(nearer)):
            break
    if not loss > _ALWAYS:
        return None
    evidence = (
        f"The start is far out: the loss overflows there, and is still {number(loss)} with the "
        f"weights divided by {2**halvings:,}."
    )
    return Finding("bad_start", evidence, cures=(cures.tried({"init": "zeros"}),))


def _first_loss(trial: Trial) -> float:
    with replay(trial) as run:
        try:
            run.advance()
        except usercode.FAILURES:  # That start lies outside the code's domain.
            return math.nan
        return run.loss
