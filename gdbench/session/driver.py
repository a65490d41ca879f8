"""Takes one block from its start to its results: the engine's traces go to the judge."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gdbench import usercode
from gdbench.engines.choice import engine_for
from gdbench.engines.engine import Block, Cohort, Runner
from gdbench.facts import Noise
from gdbench.kernels.layout import Array
from gdbench.results.columns import Measured
from gdbench.session.ledger import Ledger, crashed
from gdbench.trace import Ending, Trace
from gdbench.trials import Setup, Trial
from gdbench.verdict.judge import log_steps

# Between two returns to Python, where progress is shown and Ctrl-C is heard; and the work of a
# first stretch, before the pace is known.
_STRETCH_SECONDS, _FIRST_STRETCH_WORK = 0.25, 2e8
log = logging.getLogger("gdbench")
__all__ = ["Progress", "checkpoints_for", "crashed", "run_block", "weights_along"]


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


def run_block(
    block: Block, impatient: bool = False, await_facts: Callable[[], None] | None = None
) -> Iterator[Progress]:
    """Run and judge a block. A crash in a user's code is the outcome of the trials that it ends.

    If `impatient`, trials that are beyond saving are stopped and get no results. With
    `await_facts`, the first stretch runs while another thread works out what the judge is told.
    """
    waiting = {trial.id for trajectory in block.trajectories for trial in trajectory.values()}
    try:
        for progress in _judged(block, impatient, await_facts):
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
    """Stretches of about a quarter of a second, until the budget is spent or every run is lost."""
    surroundings, last = block.setup.surroundings, block.budgets[-1]
    with surroundings():
        runner = block.engine.start(block, checkpoints)
    stride = (
        max(2, int(_FIRST_STRETCH_WORK / block.step_work)) if block.engine.knows_its_pace else 2
    )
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


def _judged(
    block: Block, impatient: bool, await_facts: Callable[[], None] | None
) -> Iterator[Progress]:
    last = block.budgets[-1]
    own = {budget: checkpoints_for(block.setup, budget) for budget in block.budgets}
    sparse = [steps for steps in own.values() if steps is not None]
    traces = _traces(block, np.unique(np.concatenate(sparse)) if sparse else None)
    if await_facts:
        traces = itertools.chain([next(traces)], traces)
        await_facts()
    ledger, reached = Ledger(block, own), -1
    for runner, trace in traces:
        ledger.observe(trace)
        if impatient and len(own) == 1 and runner.step < last:
            runner.abandon(ledger.give_up())
        step = last if ledger.is_over(runner.step) else runner.step
        yield Progress((step - reached) / (last + 1), ledger.results_until(step, runner.seconds))
        if (reached := step) == last:
            return
