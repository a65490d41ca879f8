"""Finds each run's training loss, and judges it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gdbench import words
from gdbench.errors import InputError, unknown
from gdbench.kernels.layout import Array
from gdbench.logs import names
from gdbench.logs.curve import Curve, curve_of
from gdbench.results.logged import Log, LoggedRun
from gdbench.verdict.curve import judge

# A loss with fewer points may be a summary, such as the mean that a Trainer logs when it ends.
_FEWEST_POINTS = 5
# gdbench's own runs chart only finite losses, and keep the step of the first other one here.
_NON_FINITE_STEP = "non_finite_step"


class Judged(NamedTuple):
    """What a run's loss says of it.

    Attributes:
        metric: the name of its loss.
        columns: its part of a results row.
        restarted, lost_nan: as in `Curve`.
        was_masked: only its gradient norm showed that it was ruined.
    """

    metric: str
    columns: dict[str, object]
    last_step: int
    restarted: bool
    lost_nan: bool
    was_masked: bool


def loss_names(runs: Sequence[LoggedRun], named: str | None) -> list[str]:
    """The metrics that a run's training loss may be under, the likeliest first."""
    metrics = sorted({name for run in runs for name in run.metrics})
    if not metrics:
        raise InputError("No run has logged a metric.")
    if named is not None:
        if named not in metrics:
            raise unknown("metric", named, metrics)
        return [named]
    if usual := names.usual_losses(metrics):
        return usual
    others = names.other_losses(metrics)
    if len(others) != 1:
        raise InputError(
            "Which metric is the training loss? Name it with --metric.\n"
            f"Choose from: {words.some(others or metrics, 40)}"
        )
    return others


def judge_run(log: Log, run: LoggedRun, candidates: Sequence[str]) -> Judged | None:
    """The verdict on a run; None if it logged too little of its loss to have one."""
    curves = {}
    for name in (name for name in candidates if name in run.metrics):
        curves[name] = curve_of(log.points(run.run_id, name))
        if len(curves[name].steps) >= _FEWEST_POINTS:
            break
    metric = max(curves, key=lambda name: len(curves[name].steps), default=None)
    if metric is None or not len(curves[metric].steps):
        return None
    curve = _with_own_ending(log, run, curves[metric])
    if len(curve.steps) == 1 and np.isfinite(curve.values[0]):
        return None
    norms = _gradient_norms(log, run, curve.steps)
    verdict = judge(curve.values, curve.steps, gradient_norms=norms)
    was_masked = bool(verdict.non_finite_step >= 0 and np.isfinite(curve.values).all())
    if was_masked:
        # The Trainer's stand-in for NaN is often 0, which must not pass for the best loss.
        true_losses = np.where(curve.steps < verdict.non_finite_step, curve.values, np.nan)
        verdict = judge(true_losses, curve.steps, gradient_norms=norms)
    last_step = int(curve.steps[-1])
    return Judged(metric, verdict.columns(), last_step, curve.restarted, curve.lost_nan, was_masked)


def _gradient_norms(log: Log, run: LoggedRun, steps: Array) -> Array | None:
    """The gradient's norm at each of these steps, if the run logged it at them all."""
    for name in sorted(filter(names.is_gradient_norm, run.metrics)):
        norms = curve_of(log.points(run.run_id, name))
        wanted = np.isin(norms.steps, steps)
        if wanted.sum() == len(steps):
            found: Array = norms.values[wanted]
            return found
    return None


def _with_own_ending(log: Log, run: LoggedRun, curve: Curve) -> Curve:
    if _NON_FINITE_STEP not in run.metrics:
        return curve
    step = log.points(run.run_id, _NON_FINITE_STEP).values[-1]
    if not np.isfinite(step):
        return curve
    before = curve.steps < step
    steps, values = (
        np.append(curve.steps[before], int(step)),
        np.append(curve.values[before], np.inf),
    )
    return curve._replace(steps=steps, values=values)
