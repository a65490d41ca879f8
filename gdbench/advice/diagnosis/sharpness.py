"""Charts lr × sharpness over a run, against the edge of stability.

Sharpness is the Hessian's largest eigenvalue. Full-batch training of a network drifts until the
product reaches the edge, and goes on learning there (Cohen et al., 2021). For Adam the same holds
of the Hessian scaled by its steps (Cohen et al., 2022).
"""

import logging
import math
from collections.abc import Callable, Iterator

import numpy as np

from gdbench import machine, usercode
from gdbench.advice.diagnosis.replay import replay
from gdbench.advice.lab import Lab
from gdbench.kernels.layout import Array
from gdbench.optimizers.rule import Rule
from gdbench.problems.lanczos import largest_eigenvalue
from gdbench.results.record import Chart, Line
from gdbench.session.driver import weights_along
from gdbench.trials import Setup, Trial
from gdbench.words import number

log = logging.getLogger("gdbench")
Product = Callable[[Array], Array]
# A point costs about as much as 20 steps, so a chart takes no longer than the runs that it shows.
_STEPS_PER_POINT, _FEWEST_POINTS, _MOST_POINTS, _LANCZOS_STEPS = 30, 3, 12, 8
_MOST_NUMBERS_KEPT = 200_000
# A run on batches has its sharpness measured on a sample of this size.
_ROWS_FOR_BATCHES = 256


def sharpness_charts(
    lab: Lab, recommended: Trial | None, first_failing: Trial | None
) -> list[Chart]:
    """One chart for both trials; none without a known edge and a Hessian."""
    trials = [trial for trial in (recommended, first_failing) if trial]
    if not trials or math.isnan(edge := _edge(trials[0])):
        return []
    lines = [line for trial in trials if any((line := _line(lab, trial))["y"])]
    if not lines:
        return []
    ends = [0.0, float(trials[0].iterations)]
    scaled = " (scaled by Adam's steps)" if _is_adam(trials[0].setup) else ""
    chart = Chart(
        title=f"lr × sharpness{scaled} over the run",
        kind="lines",
        x_title="step",
        y_title="lr × sharpness",
        log_y=True,
        series=[*lines, Line(name="edge at full batch", x=ends, y=[edge, edge], dashed=True)],
        marks={},
    )
    return [chart]


def _is_adam(setup: Setup) -> bool:
    rule = setup.optimizer
    return isinstance(rule, Rule) and not rule.is_users and rule.name in ("adam", "adamw")


def _edge(trial: Trial) -> float:
    setup = trial.setup
    # Where a sharpness is unknown at the start, it is too costly or does not exist.
    if not setup.problem.sharpness > 0:
        return math.nan
    if _is_adam(setup):
        # Outside PyTorch, Adam's state is worked out again from the weights at every step.
        is_long = trial.iterations * setup.problem.size > _MOST_NUMBERS_KEPT
        if not setup.problem.torch_form and (is_long or setup.noisy or setup.clip):
            return math.nan
        beta1 = float(setup.hyperparameters["beta1"])
        return (2 + 2 * beta1) / (1 - beta1)
    limit = setup.optimizer.limit if isinstance(setup.optimizer, Rule) else None
    return limit(**setup.hyperparameters) if limit else math.nan


def _line(lab: Lab, trial: Trial) -> Line:
    row = lab.run(trial)
    last = max(1, int(np.fmin(row["non_finite_step"] - 1, trial.iterations)))
    count = min(max(trial.iterations // _STEPS_PER_POINT, _FEWEST_POINTS), _MOST_POINTS)
    steps = np.unique(np.linspace(1, last, count).round().astype(int)).tolist()
    vector = np.random.default_rng(0).standard_normal(trial.setup.problem.size)
    values: list[float | None] = []
    try:
        with machine.serial_blas(), np.errstate(all="ignore"):
            for step, product in zip(steps, _products(trial, steps), strict=True):
                (factor,) = trial.setup.schedule.factors(step, step, trial.iterations)
                value = (
                    trial.lr * factor * largest_eigenvalue(product, vector, 1e-2, _LANCZOS_STEPS)
                )
                values.append(float(value) if 0 < value < math.inf else None)
    except usercode.FAILURES as error:
        log.debug("The sharpness is unknown from here on. %s", usercode.explain(error))
    name = f"lr={number(trial.lr)}" + ("" if row["stable"] else ", which fails")
    return Line(name=name, x=steps[: len(values)], y=values)


def _products(trial: Trial, steps: list[int]) -> Iterator[Product]:
    """What multiplies by the Hessian at each of these steps."""
    problem = trial.setup.problem
    if problem.torch_form:
        yield from _of_a_module(trial, steps)
        return
    function, table = problem.function_form, problem.table_form

    def gradient(weights: Array) -> Array:
        if function is None:
            assert table
            return np.asarray(table.gradient(weights[None])[0])
        with problem.surroundings(), function.chance(0).active():  # The same batch each time
            return function.at(weights)[1]

    if not _is_adam(trial.setup):
        yield from (_by_differences(gradient, weights) for weights in weights_along(trial, steps))
        return
    own, squares = trial.setup.hyperparameters, np.zeros(problem.size)
    before = problem.start(trial.setup.init, trial.setup.seed)
    for step, weights in enumerate(weights_along(trial, list(range(1, steps[-1] + 1))), 1):
        squares += (1 - own["beta2"]) * (gradient(before) ** 2 - squares)
        before = weights
        if step in steps:
            yield _scaled(_by_differences(gradient, weights), squares, step, trial.setup)


def _by_differences(gradient: Product, at: Array) -> Product:
    length = 1e-5 * (np.linalg.norm(at) or 1)
    return lambda v: (gradient(at + length * v) - gradient(at - length * v)) / (2 * length)


def _of_a_module(trial: Trial, steps: list[int]) -> Iterator[Product]:
    most_rows = max(trial.setup.batch, _ROWS_FOR_BATCHES) if trial.setup.batch else None
    with replay(trial) as run:
        assert run.learner
        for step in steps:
            run.advance_to(step)
            product = run.learner.problem.hessian_product(run.learner.training, most_rows)
            if _is_adam(trial.setup):
                from gdbench.advice.diagnosis.pytorch.adam import mean_squares

                product = _scaled(product, mean_squares(run.learner), step, trial.setup)
            yield product


def _scaled(product: Product, squares: Array, step: int, setup: Setup) -> Product:
    """Scaled on both sides by the root of Adam's step sizes, which are 0 without a gradient."""
    own = setup.hyperparameters
    divisors = np.sqrt(squares / (1 - own["beta2"] ** step)) + own["eps"]
    scales = np.where(squares > 0, divisors**-0.5, 0)
    return lambda v: scales * product(scales * v)
