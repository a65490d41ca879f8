"""Takes one block from its start to its results: the engine's traces go to the judge."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, cast

import numpy as np

from gdbench import machine, usercode
from gdbench.engines.choice import engine_for
from gdbench.engines.engine import Block, Cohort, Runner
from gdbench.facts import Noise
from gdbench.kernels.layout import Array
from gdbench.results.columns import MOST_WEIGHTS, Instability, Measured, Outcome, blank
from gdbench.trace import Ending, Trace
from gdbench.trials import Setup, Trial
from gdbench.verdict.judge import Judge, log_steps

# Between two returns to Python, where progress is shown and Ctrl-C is heard.
_STRETCH_SECONDS, _FIRST_STRETCH_WORK = 0.1, 1e8
log = logging.getLogger("gdbench")


class Progress(NamedTuple):
    """The share of some work that was just done, and the results that it completed, by trial id."""

    share: float
    results: dict[str, Measured]


def checkpoints_for(setup: Setup, budget: int) -> Array | None:
    """The steps at which a run with random updates takes its loss: as many as cost little.

    Even ones serve the verdict, and log-spaced ones the curve. None stands for every step.
    """
    if setup.noise is not Noise.UPDATES:
        return None
    problem = setup.problem
    affordable = budget * (setup.batch or problem.rows) // (8 * problem.rows_to_evaluate)
    even, logarithmic = 8 * min(max(affordable // 16, 2), 16), min(max(affordable // 2, 8), 96)
    return np.union1d(budget * np.arange(even + 1) // even, log_steps(budget, logarithmic))


def crashed(message: str) -> Measured:
    """The results of a trial that the user's code, or the loss of its job, cut short."""
    ending = {"outcome": str(Outcome.ERROR), "unstable_because": str(Instability.OUTCOME)}
    return cast(Measured, blank() | ending | {"stable": False, "error": message})


# Stands for the results of a trial that a search stopped, which are neither shown nor kept.
GIVEN_UP = crashed("It was stopped once it was beyond saving.")


def run_block(block: Block, impatient: bool = False) -> Iterator[Progress]:
    """Run and judge a block. A crash in a user's code is the outcome of the trials that it ends.

    If `impatient`, trials that are beyond saving are stopped and get no results.
    """
    waiting = {trial.id for trajectory in block.trajectories for trial in trajectory.values()}
    try:
        for progress in _judged(block, impatient):
            waiting.difference_update(progress.results)
            yield progress
    except usercode.FAILURES as error:
        if block.engine.is_compiled:
            raise
        yield Progress(0.0, dict.fromkeys(waiting, crashed(usercode.explain(error))))


def weights_along(trial: Trial, steps: list[int]) -> Array:
    """The trial's weights at these steps, the last of which is its budget. NaN once it is lost."""
    cohort = Cohort([dict.fromkeys(steps, trial)], asked=100)
    (block,) = engine_for(trial.setup).blocks([cohort], 1)
    endings: dict[int, Ending] = {}
    try:
        for _, trace in _traces(
            block, np.array(steps) if trial.setup.noise is Noise.UPDATES else None
        ):
            endings |= trace.endings
    except usercode.FAILURES as error:
        if block.engine.is_compiled:
            raise
        log.debug("The path ends where the trial crashed: %s", usercode.explain(error))
    lost = np.full(trial.setup.problem.size, np.nan)
    return np.array([endings[step].weights[0] if step in endings else lost for step in steps])


def _traces(block: Block, checkpoints: Array | None) -> Iterator[tuple[Runner, Trace]]:
    """Stretches of about a tenth of a second, until the budget is spent or every run is lost."""
    surroundings, last = block.setup.problem.surroundings, block.budgets[-1]
    with surroundings():
        runner = block.engine.start(block, checkpoints)
    stride = max(1, int(_FIRST_STRETCH_WORK / block.step_work)) if block.engine.is_compiled else 2
    try:
        while runner.step < last and runner.nan_step.max() > runner.step:
            before, started = runner.step, time.perf_counter()
            with surroundings():
                trace = runner.advance(min(before + stride, last))
            pace = (runner.step - before) / (time.perf_counter() - started + 1e-6)
            stride = max(1, min(int(pace * _STRETCH_SECONDS), 8 * stride))
            yield runner, trace
    finally:
        runner.close()


def _judged(block: Block, impatient: bool) -> Iterator[Progress]:
    leaders, last = block.leaders, block.budgets[-1]
    with block.setup.problem.surroundings():
        facts = [trial.setup.facts for trial in leaders]
    rates = np.array([trial.lr for trial in leaders])
    own = {budget: checkpoints_for(block.setup, budget) for budget in block.budgets}
    judges = {budget: Judge(budget, facts, rates, steps) for budget, steps in own.items()}
    sparse = [steps for steps in own.values() if steps is not None]
    errors: dict[int, str] = {}
    counts: dict[int, list[tuple[Array, Array]]] = defaultdict(list)
    reached, given_up = -1, np.zeros(len(leaders), bool)
    for runner, trace in _traces(block, np.unique(np.concatenate(sparse)) if sparse else None):
        errors |= trace.errors
        if trace.evaluations:
            for run, values in zip(trace.runs.tolist(), trace.evaluations.values.T, strict=True):
                counts[run].append((trace.evaluations.steps, values.copy()))
        for judge in judges.values():
            judge.observe(trace)
        ended = trace.nan_step <= runner.step
        ended[list(errors)] = True
        if impatient and len(own) == 1 and runner.step < last:
            hopeless = judges[last].beyond_saving() & ~ended & ~given_up
            runner.abandon(np.flatnonzero(hopeless))
            given_up |= hopeless
        is_over = (ended | given_up).all()
        step = last if is_over else runner.step
        results: dict[str, Measured] = {}
        for budget in list(judges):
            if budget <= step:
                lost = Ending(np.empty((len(leaders), 0)), runner.seconds)
                ending = trace.endings.get(budget, lost)
                results |= _results(block, judges.pop(budget), trace, ending)
                for run, parts in counts.items():
                    row = results[block.trajectories[run][budget].id]
                    steps, totals = map(np.concatenate, zip(*parts, strict=True))
                    row["evaluations_to_tol"] = float(np.interp(row["steps_to_tol"], steps, totals))
                for run, message in errors.items():
                    results[block.trajectories[run][budget].id] = crashed(message)
                for run in np.flatnonzero(given_up):
                    del results[block.trajectories[run][budget].id]
        yield Progress((step - reached) / (last + 1), results)
        reached = step
        if is_over:
            return


def _results(block: Block, judge: Judge, trace: Trace, ending: Ending) -> dict[str, Measured]:
    setup, budget = block.setup, judge.budget
    problem, updates = setup.problem, np.minimum(trace.nan_step, budget)
    weights = ending.weights
    if problem.size > MOST_WEIGHTS and not problem.table_form:
        weights = weights[:, :0]
    elif not weights.shape[1]:
        weights = np.full((len(weights), problem.size), np.nan)
    weights[trace.nan_step <= budget] = np.nan
    counted = ending.gradient_evaluations
    columns = {
        "wall_time_s": ending.seconds,
        "epochs": updates / setup.updates_per_epoch,
        "gradient_evaluations": updates * setup.accumulate if counted is None else counted,
        **problem.scores(weights, setup.dtype),
        **ending.scores,
    }
    with problem.surroundings():
        shared = blank() | {"machine": machine.description(), "lr_guide": problem.guide}
    shared |= {"optimum_loss": problem.optimum_loss, "constant_loss": problem.constant_loss}
    numbers = zip(*(column.tolist() for column in columns.values()), strict=True)
    kept = weights if problem.size <= MOST_WEIGHTS else np.empty((len(weights), 0))
    results = {}
    for trajectory, verdict, own_weights, own in zip(
        block.trajectories, judge.verdicts(ending), kept, numbers, strict=True
    ):
        trial = trajectory[budget]
        rate, kind = trial.setup.limit
        row = shared | verdict.columns()
        row.update(zip(columns, own, strict=True))
        row.update(weights=own_weights, lr_limit=rate, lr_limit_kind=kind and kind.value)
        results[trial.id] = measured = cast(Measured, row)
        each = measured["gradient_evaluations"] / budget
        measured["evaluations_to_tol"] = verdict.steps_to_tol * each
    return results
