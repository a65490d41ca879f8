"""Takes one block from its start to its results, whatever walks it."""

import math
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdbench import machine, usercode
from gdbench.engines.blocks import Block
from gdbench.engines.engine import Ending, Walker
from gdbench.engines.lanes.runner import LaneWalker
from gdbench.engines.python.runner import StepWalker
from gdbench.kernels.layout import Array
from gdbench.problems.builtin.curvature import sharpness
from gdbench.problems.builtin.limits import EXACT
from gdbench.problems.builtin.supervised import Supervised
from gdbench.problems.custom import Custom
from gdbench.results.columns import (
    LIST_COLUMNS,
    MEASURED_COLUMNS,
    MOST_WEIGHTS,
    NUMBER_COLUMNS,
    Outcome,
    Row,
    blank,
)
from gdbench.trials import Setup, Trial
from gdbench.verdict.monitor import Monitor, log_steps

# Between two returns to Python, where progress is shown and Ctrl-C is heard.
_STRETCH_SECONDS, _FIRST_STRETCH_WORK = 0.1, 1e8

# The share of the block's work just done, and the results that it completed, by trial id.
Progress = tuple[float, dict[str, Row]]


def checkpoints_for(setup: Setup, budget: int) -> Array | None:
    """Even steps for the verdict, and log-spaced ones for the curve: as many as cost little."""
    if not setup.noisy:
        return None
    problem = setup.problem
    evaluated = len(problem.data("fewest").y) if isinstance(problem, Supervised) else problem.rows
    affordable = budget * (setup.batch or problem.rows) // (8 * evaluated)
    even, logarithmic = 8 * min(max(affordable // 16, 2), 16), min(max(affordable // 2, 8), 96)
    return np.union1d(budget * np.arange(even + 1) // even, log_steps(budget, logarithmic))


def run_block(block: Block) -> Iterator[Progress]:
    """A crash in a user's code becomes the outcome of the trials that it cut short."""
    waiting = block.budgets
    try:
        for share, results in _walk(block):
            waiting = [budget for budget in waiting if block.lanes[0][budget].id not in results]
            yield share, results
    except Exception as error:
        if not isinstance(block.setup.problem, Custom):
            raise
        row = crashed(usercode.explain(error))
        yield 0.0, {block.lanes[0][budget].id: row for budget in waiting}


def crashed(message: str) -> Row:
    row = dict.fromkeys(MEASURED_COLUMNS) | dict.fromkeys(NUMBER_COLUMNS, math.nan)
    row |= dict.fromkeys(LIST_COLUMNS, np.empty(0)) | {"curve_steps": np.arange(0)}
    return row | {"outcome": str(Outcome.ERROR), "stable": False, "error": message}


def _walker(block: Block, checkpoints: Array | None) -> Walker:
    compiled = isinstance(block.setup.problem, Supervised)
    return (LaneWalker if compiled else StepWalker)(block, checkpoints)


def weights_along(trial: Trial, steps: list[int]) -> Array:
    """The trial's weights at these steps, the last of which is its budget. NaN once they are."""
    block = Block([dict.fromkeys(steps, trial)])
    walker = _walker(block, np.array(steps) if trial.setup.noisy else None)
    stride = max(1, int(_FIRST_STRETCH_WORK / block.step_work))
    try:
        while walker.step < trial.iterations and walker.nan_step[0] > walker.step:
            walker.walk(min(walker.step + stride, trial.iterations))
    finally:
        walker.close()
    lost = np.full(trial.setup.problem.size, np.nan)
    return np.array([walker.endings[s].weights[0] if s in walker.endings else lost for s in steps])


def _walk(block: Block) -> Iterator[Progress]:
    setup, last = block.setup, block.budgets[-1]
    compiled = isinstance(setup.problem, Supervised)
    own = {budget: checkpoints_for(setup, budget) for budget in block.budgets}
    noisy = [steps for steps in own.values() if steps is not None]
    union = np.unique(np.concatenate(noisy)) if noisy else None
    walker = _walker(block, union)
    stride = max(1, int(_FIRST_STRETCH_WORK / block.step_work)) if compiled else 2
    monitors: dict[int, Monitor] = {}
    try:
        while walker.step < last:
            before, started = walker.step, time.perf_counter()
            stretch = walker.walk(min(before + stride, last))
            pace = (walker.step - before) / (time.perf_counter() - started + 1e-6)
            stride = max(1, min(int(pace * _STRETCH_SECONDS), 8 * stride))
            if before < 0:
                scales = _gap_scales(block, stretch.losses[:, 0].ravel()[: len(block.lanes)])
                monitors = {budget: Monitor(budget, own[budget], *scales) for budget in own}
            if walker.nan_step.max() <= walker.step:
                walker.step = last
            results: dict[str, Row] = {}
            for budget, monitor in list(monitors.items()):
                monitor.observe(*stretch)
                if budget <= walker.step:
                    results |= _results(block, walker, monitors.pop(budget))
            yield (walker.step - before) / (last + 1), results
    finally:
        walker.close()


def _gap_scales(block: Block, start: Array) -> tuple[Array, Array, Array]:
    """Each lane's floor, unit and tolerance."""
    problem, setups = block.setup.problem, [trial.setup for trial in block.leaders]
    known = 0.0 if math.isnan(problem.optimum_loss) else problem.optimum_loss
    floor = np.array([known if s.target_loss is None else s.target_loss for s in setups])
    # A user's loss may have any offset.
    fallback = abs(start - floor) if isinstance(problem, Custom) else start
    unit = np.where(problem.constant_loss > 0, problem.constant_loss, fallback)
    return floor, np.where(unit > 0, unit, 1.0), np.array([s.tol for s in setups])


def _results(block: Block, walker: Walker, monitor: Monitor) -> dict[str, Row]:
    setup, budget, lanes = block.setup, monitor.budget, len(block.lanes)
    problem, trials = setup.problem, [lane[monitor.budget] for lane in block.lanes]
    assumed = setup.target_loss is None and math.isnan(problem.optimum_loss)
    precision = 8 * float(np.finfo(setup.dtype).eps)
    columns: dict[str, Any] = monitor.judge(
        walker.non_finite_step, walker.nan_step, precision, assumed, problem.convex
    )
    lost = Ending(np.empty((lanes, problem.size)), walker.seconds)
    weights, seconds = walker.endings.pop(budget, lost)
    weights[walker.nan_step <= budget] = np.nan

    limits = np.array([trial.setup.limit.rate for trial in trials])
    kinds = [trial.setup.limit.kind for trial in trials]
    exact = np.array([kind == EXACT for kind in kinds])
    columns["stable"] &= ~(exact & (np.array([trial.lr for trial in trials]) >= limits))
    columns |= {
        "weights": weights if problem.size <= MOST_WEIGHTS else np.empty((lanes, 0)),
        "wall_time_s": seconds,
        "epochs": np.minimum(walker.nan_step, budget) / setup.updates_per_epoch,
        "lr_limit": limits,
        "lr_limit_kind": kinds,
    }
    shared = blank()
    shared |= {"optimum_loss": problem.optimum_loss, "machine": machine.description()}
    if isinstance(problem, Supervised):
        columns |= _fit_columns(problem, weights, setup.dtype)
    elif sharpness(problem) > 0:
        shared["lr_guide"] = 2 / sharpness(problem)
    values = [c.tolist() if getattr(c, "ndim", 0) == 1 else c for c in columns.values()]
    rows = (shared | dict(zip(columns, row, strict=True)) for row in zip(*values, strict=True))
    return {trial.id: row for trial, row in zip(trials, rows, strict=True)}


def _fit_columns(problem: Supervised, weights: Array, dtype: str) -> dict[str, Array]:
    columns = {"weight_error": problem.weight_errors(weights)}
    if len(problem.design.held_out):
        loss, accuracy = problem.evaluate(weights, dtype, "held_out")
        columns["validation_loss"] = loss
        if problem.classes:
            columns["validation_accuracy"] = np.where(np.isfinite(loss), accuracy, np.nan)
    return columns
