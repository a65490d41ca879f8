"""The stored curves: each run's loss and gradient norm at a few dozen steps."""

import functools
from typing import NamedTuple

import numpy as np

from gdbench.kernels.layout import Array

_LOG_POINTS = 28
_NO_NORMS = np.empty(0)


class Curves(NamedTuple):
    """The stored curves, with an array for each run. Its norms are one a step, or none."""

    steps: list[Array]
    losses: list[Array]
    gradient_norms: list[Array]


@functools.lru_cache(maxsize=1024)
def log_steps(budget: int, points: int = _LOG_POINTS) -> Array:
    """Step 0, and up to `points` steps that are evenly spaced in the logarithm."""
    spaced = np.rint(budget ** np.linspace(0, 1, points))
    return np.unique(np.concatenate([[0, budget], spaced])).astype(np.int64)


@functools.lru_cache(maxsize=1024)
def log_and_even_steps(budget: int, even: int) -> Array:
    """Even steps, and log-spaced ones where those lie closer together."""
    early = log_steps(budget)
    return np.union1d(early[early < budget // even * 4], budget * np.arange(even + 1) // even)


def fill(curves: Array, wanted: Array, steps: Array, values: Array, runs: Array) -> None:
    """Copy a stretch's values at the `wanted` steps into `curves` (runs by wanted steps)."""
    first, stop = wanted.searchsorted([steps[0], steps[-1] + 1])
    if first < stop:
        curves[runs, first:stop] = values[steps.searchsorted(wanted[first:stop])].T


class Gradients:
    """Keeps the gradient's norm at the curve's steps, and notices when it has vanished.

    A step without a gradient of its own, such as the last, takes the one before.

    Attributes:
        on_curve, at_landmarks: the norms, as runs by steps.
        last_alive: the last step at which each run's gradient was more than rounding error.
        last_step: the last step that had a gradient.
    """

    def __init__(self, steps: Array, runs: int, landmarks: int, rounding: float) -> None:
        self._steps, self._rounding = steps, rounding
        self.on_curve = np.full((runs, len(steps)), np.nan)
        self.at_landmarks = np.full((runs, landmarks), np.nan)
        self.last_alive, self.last_step = np.full(runs, -1), -1
        self._latest, self._negligible = np.full(runs, np.nan), np.zeros(runs)

    def add(self, steps: Array, norms: Array, runs: Array, landmarks: Array) -> None:
        """Take in a stretch, which may be empty. `landmarks` are further steps, by run."""
        if self.last_step < 0 and len(steps):
            self._negligible[runs] = np.nan_to_num(norms[0], posinf=0) * self._rounding**2
        known = np.append(self.last_step, steps)
        joined = np.concatenate([self._latest[None, runs], norms])
        first = self._steps.searchsorted(self.last_step + 1)
        places = known.searchsorted(self._steps[first:], "right") - 1
        self.on_curve[runs, first:] = joined[places].T
        columns, marks = np.nonzero(landmarks[runs] >= self.last_step)
        places = known.searchsorted(landmarks[runs[columns], marks], "right") - 1
        self.at_landmarks[runs[columns], marks] = joined[places, columns]
        alive = np.where(norms <= self._negligible[runs], -1, steps[:, None])
        self.last_alive[runs] = np.maximum(self.last_alive[runs], alive.max(axis=0, initial=-1))
        self._latest[runs], self.last_step = joined[-1], int(known[-1])


def curves(
    steps: Array,
    losses: Array,
    landmarks: tuple[Array, Array],
    gradients: Gradients | None,
    nan_step: Array,
) -> Curves:
    """Each run's losses at `steps`, with its own landmarks put in. NaN once its weights are."""
    mark_steps, mark_losses = landmarks
    lost, count = steps >= nan_step[:, None], len(losses)
    losses = np.where(lost, np.nan, losses)
    norms = None if gradients is None else np.where(lost, np.nan, gradients.on_curve)
    found = Curves([steps] * count, [*losses], [_NO_NORMS] * count if norms is None else [*norms])

    # Most runs have one landmark, their peak, and the curve has it already.
    # At a step that has both, the higher loss is kept.
    places = steps[:-1].searchsorted(mark_steps)
    is_there = losses[np.arange(len(losses))[:, None], places] >= mark_losses
    is_new = (mark_steps < nan_step[:, None]) & ~(is_there & (steps[places] == mark_steps))
    runs = np.flatnonzero(is_new.any(axis=1))
    if not len(runs):
        return found
    # A stable sort puts a landmark before the curve's own point at that step, which then goes.
    beyond = steps[-1] + 1
    every = np.where(is_new[runs], mark_steps[runs], beyond).astype(np.int64)
    every = np.hstack([every, steps[None].repeat(len(runs), axis=0)])
    order = every.argsort(axis=1, kind="stable") + every.shape[1] * np.arange(len(runs))[:, None]
    every = every.take(order)
    keep = every < beyond
    keep[:, 1:] &= every[:, 1:] > every[:, :-1]
    kept = order[keep]

    def merged(marks: Array, regular: Array) -> Array:
        in_order: Array = np.hstack([marks[runs], regular[runs]]).take(kept)
        return in_order

    merges = [(found.steps, every[keep]), (found.losses, merged(mark_losses, losses))]
    if gradients is not None and norms is not None:
        at_marks = gradients.at_landmarks[:, : mark_steps.shape[1]]
        merges.append((found.gradient_norms, merged(at_marks, norms)))
    ends = keep.sum(axis=1).cumsum().tolist()
    for by_run, joined in merges:
        for run, first, stop in zip(runs.tolist(), [0, *ends], ends, strict=False):
            by_run[run] = joined[first:stop]
    return found
