"""The verdict on one recorded curve of losses, from anyone's training."""

import math

import numpy as np
from numpy.typing import ArrayLike

from gdbench.errors import InputError
from gdbench.facts import Facts, Noise
from gdbench.kernels.layout import Array
from gdbench.trace import Ending, Signal, Trace
from gdbench.verdict.judge import Judge
from gdbench.verdict.verdict import Verdict

_LAST_STEP = 2**53


def judge(
    losses: ArrayLike, steps: ArrayLike | None = None, *, gradient_norms: ArrayLike | None = None
) -> Verdict:
    """Judge one run by its losses, which may be noisy or smooth, sparse, short or NaN.

    Args:
        losses: the training losses, in the order in which they were logged.
        steps: the step of each loss; 0, 1, 2... by default. Where the steps go back, as after a
            restart, the later losses replace those that were logged from that step on.
        gradient_norms: the gradient's norm beside each loss. If these end as NaN the run is
            `non_finite`, even where its logger has hidden that from the losses.

    Returns:
        The verdict, whose fields are named as the results columns.

    Raises:
        InputError: if the losses are not a series of numbers, or the others do not match them.
    """
    values = _series(losses, "losses")
    at = np.arange(len(values)) if steps is None else _steps(steps, len(values))
    later = np.minimum.accumulate(at[::-1])[::-1]
    kept = np.append(at[:-1] < later[1:], True)[: len(at)]
    norms = None
    if gradient_norms is not None:
        norms = _series(gradient_norms, "gradient_norms", len(values))[kept]
    values, at = values[kept], at[kept]
    if len(values) < 2 and np.isfinite(values).all():
        raise InputError(f"A verdict needs losses at two steps or more, and got {len(values)}.")
    return _at_steps(_judge_points(values, norms), at)


def _series(given: ArrayLike, name: str, length: int | None = None) -> Array:
    try:
        values = np.array(given if hasattr(given, "__len__") else list(given), float)  # type: ignore[arg-type]
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise InputError(f"{name} must be a list of numbers: {error}") from None
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1:
        raise InputError(f"{name} must be one list of numbers, and has the shape {values.shape}.")
    if length is not None and len(values) != length:
        raise InputError(f"There are {length} losses and {len(values)} {name}.")
    return values


def _steps(given: ArrayLike, length: int) -> Array:
    steps = _series(given, "steps", length)
    if not ((steps >= 0) & (steps <= _LAST_STEP) & (steps == np.floor(steps))).all():
        raise InputError("steps must be whole numbers, 0 or more.")
    return steps.astype(np.int64)


def _judge_points(losses: Array, norms: Array | None) -> Verdict:
    """The verdict with the points numbered from 0, so that uneven logging leaves no part empty."""
    points = np.arange(len(losses))
    broke, nan = (
        _start_of_last_stretch(~np.isfinite(losses)),
        _start_of_last_stretch(np.isnan(losses)),
    )
    if norms is not None:
        # Loss scaling makes a gradient overflow now and then, so one infinite norm says nothing.
        lost = _start_of_last_stretch(~np.isfinite(norms))
        if lost < len(norms) - 1 or np.isnan(norms[-1]):
            broke = min(broke, lost)
    with np.errstate(over="ignore"):
        is_single = np.array_equal(losses.astype(np.float32), losses, equal_nan=True)
    facts = Facts(noise=Noise.LOSSES, rounding=2.0**-23 if is_single else 2.0**-52)
    one_run = Judge(max(len(losses) - 1, 1), [facts], np.full(1, np.nan), None)
    one_run.observe(
        Trace(
            runs=np.arange(1),
            loss=Signal(points, losses[:, None]),
            non_finite_step=np.array([broke]),
            nan_step=np.array([nan]),
            gradient_norm=None if norms is None else Signal(points, norms[:, None]),
        )
    )
    return one_run.verdicts(Ending(np.empty((1, 0)), np.zeros(1)))[0]


def _start_of_last_stretch(holds: Array) -> float:
    """The point from which something holds to the end; infinity if it does not hold there."""
    if not holds[-1]:
        return math.inf
    return 0.0 if holds.all() else float(len(holds) - holds[::-1].argmin())


def _at_steps(verdict: Verdict, steps: Array) -> Verdict:
    """The verdict with its points' numbers turned into their steps."""

    def step(point: float) -> float:
        return point if math.isnan(point) else float(steps[int(point)])

    count = verdict.curve_steps.searchsorted(len(steps))
    return verdict._replace(
        first_tol_step=step(verdict.first_tol_step),
        steps_to_tol=step(verdict.steps_to_tol),
        relapse_step=step(verdict.relapse_step),
        non_finite_step=step(verdict.non_finite_step),
        nan_step=step(verdict.nan_step),
        steps_to_levels=[step(point) for point in verdict.steps_to_levels],
        curve_steps=steps[verdict.curve_steps[:count]],
        curve_loss=verdict.curve_loss[:count],
        curve_gradient_norm=verdict.curve_gradient_norm[:count],
    )
