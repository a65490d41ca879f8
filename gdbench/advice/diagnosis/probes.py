"""Looks inside a run at chosen steps: at its layers, and at the calls that it makes."""

import contextlib
import logging
import math
from collections.abc import Sequence

import numpy as np

from gdbench import usercode
from gdbench.advice.diagnosis.layers import Layer, Reading
from gdbench.advice.diagnosis.replay import Replay, may_use_torch, replay
from gdbench.kernels.layout import Array
from gdbench.problems.builtin.supervised import Supervised
from gdbench.results.finding import Finding
from gdbench.session.driver import weights_along
from gdbench.trials import Trial

log = logging.getLogger("gdbench")
# On fewer rows, a healthy unit may be inactive by chance.
_ROWS_TO_SEE, _MOST_STEPS_WATCHED, _MOST_TABLE_ROWS = 64, 8, 512
# Enough for three updates of a loop that adds up a few batches for each.
_LOOP_STEPS_WATCHED = 16
# Each activation's slope, in terms of its output.
_SLOPES = {"relu": lambda a: a > 0, "tanh": lambda a: 1 - a * a, "sigmoid": lambda a: a * (1 - a)}


def mistakes(trial: Trial) -> list[Finding]:
    """What is wrong with the calls of the first steps."""
    if not may_use_torch(trial):
        return []
    from gdbench.advice.diagnosis.pytorch.mistakes import TorchMistakes

    last = min(_LOOP_STEPS_WATCHED, trial.iterations) if trial.setup.problem.loop_form else 0
    watcher = TorchMistakes()
    with replay(trial) as run, watcher:
        try:
            run.advance_to(last)
        except usercode.FAILURES as error:
            log.debug("The watched steps end early. %s", usercode.explain(error))
    return watcher.findings


def read_layers(trial: Trial, steps: Sequence[int], with_units: bool = False) -> list[Reading]:
    """The layers at these rising steps, as far as the run gets; none if they cannot be seen.

    `with_units` watches the steps just before as well, to see enough rows.
    """
    if table := trial.setup.problem.table_form:
        later = [step for step in steps if step]
        path = list(weights_along(trial, later)) if later else []
        path = [table.start(trial.setup.init, trial.setup.seed)] * (0 in steps) + path
        pairs = zip(steps, path, strict=True)
        return [_of_mlp(table, w)._replace(step=step) for step, w in pairs if np.isfinite(w).all()]
    readings: list[Reading] = []
    if may_use_torch(trial) and not trial.setup.problem.function_form:
        with replay(trial) as run:
            try:
                for step in steps:
                    readings.append(_watch(run, step, _steps_to_watch(trial) if with_units else 1))
            except usercode.FAILURES as error:
                log.debug("The watched steps end early. %s", usercode.explain(error))
    return readings


def _steps_to_watch(trial: Trial) -> int:
    rows = trial.setup.batch or trial.setup.problem.rows
    if rows == trial.setup.problem.rows > 1:
        return 1
    return min(math.ceil(_ROWS_TO_SEE / rows), _MOST_STEPS_WATCHED)


def _watch(run: Replay, step: int, count: int) -> Reading:
    from gdbench.advice.diagnosis.pytorch.layers import TorchLayers
    from gdbench.advice.diagnosis.pytorch.modules import Modules

    run.advance_to(step - count)
    modules = Modules()
    layers = TorchLayers(modules)
    with contextlib.ExitStack() as watchers:
        watchers.enter_context(modules.watching())
        watchers.enter_context(layers)
        run.advance_to(max(step, run.step + 1))
        # A loop may yield its loss before the backward pass.
        if not layers.has_gradients:
            run.advance()
    return layers.reading()._replace(step=step)


def _of_mlp(table: Supervised, weights: Array) -> Reading:
    """The gradients are those of a random error at the outputs, which shrinks as any would."""
    rng, model = np.random.default_rng(0), table.model
    x = table.design.dense(np.sort(rng.permutation(table.rows)[:_MOST_TABLE_ROWS]))
    with np.errstate(all="ignore"):
        *hidden, outputs = model.forward(weights, x)
        error = rng.standard_normal(outputs.shape) / math.sqrt(outputs.size)
        layers = [Layer(f"{len(hidden) + 1} (output)", [float(np.linalg.norm(error))])]
        for values, matrix in zip(hidden[::-1], model.matrices(weights)[:0:-1], strict=True):
            error = error @ matrix[:-1].T * _SLOPES[model.activation](values)
            layers.insert(
                0, Layer(str(len(hidden) + 1 - len(layers)), [float(np.linalg.norm(error))])
            )
            layers[0].see(model.activation, values)
        for layer, matrix in zip(layers, model.matrices(weights), strict=True):
            layer.is_zero = not matrix[:-1].any()
        return Reading(layers, float(outputs.std(axis=0).max() / (abs(outputs).max() or 1)))
