"""Charts of lr × sharpness over a run, against the edge of stability."""

import math
from collections.abc import Callable

import numpy as np

from gdbench.advice.lab import Lab
from gdbench.kernels.layout import Array
from gdbench.problems.lanczos import largest_eigenvalue
from gdbench.results.record import Chart, Line
from gdbench.session.driver import weights_along
from gdbench.trials import Trial
from gdbench.words import number


def sharpness_charts(
    lab: Lab, recommended: Trial | None, first_failing: Trial | None
) -> list[Chart]:
    """One chart for both trials, where their optimizer has a known edge."""
    trials = [t for t in (recommended, first_failing) if t and t.setup.problem.function_form]
    trials = [t for t in trials if t.setup.optimizer.name == "gd"]
    if not trials:
        return []
    series = [_line(trial) for trial in trials]
    series.append(Line(name="edge", x=[0.0, trials[0].iterations], y=[2.0, 2.0], dashed=True))
    title = "lr × sharpness over the run"
    return [
        Chart(
            title=title,
            kind="lines",
            x_title="step",
            y_title="lr × sharpness",
            log_y=True,
            series=series,
            marks={},
        )
    ]


def _line(trial: Trial) -> Line:
    problem = trial.setup.problem.function_form
    assert problem
    steps = np.unique(np.geomspace(1, trial.iterations, 6).round()).astype(int).tolist()
    with problem.surroundings(), np.errstate(all="ignore"):
        values = [
            trial.lr * _sharpness(lambda w: problem.at(w)[1], weights)
            for weights in weights_along(trial, steps)
        ]
    y = [value if math.isfinite(value) else None for value in values]
    return Line(name=f"lr={number(trial.lr)}", x=steps, y=y)


def _sharpness(gradient: Callable[[Array], Array], at: Array) -> float:
    if not np.isfinite(at).all():
        return math.nan
    step = 1e-5 * (np.linalg.norm(at) or 1)
    start = np.random.default_rng(0).standard_normal(at.size)
    return largest_eigenvalue(
        lambda v: (gradient(at + step * v) - gradient(at - step * v)) / (2 * step), start, 1e-2, 8
    )
