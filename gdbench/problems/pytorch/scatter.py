"""How the losses of the user's own batches scatter at the start, and what to do if it is widely.

With a skewed target, a rare class, sorted data or tiny batches, the order of the batches moves
the loss more than training does. Such a run is judged on a fixed sample, at checkpoints.
"""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch

from gdbench.kernels.layout import Array
from gdbench.problems.pytorch import evaluation, nested
from gdbench.problems.pytorch.nested import Batch

if TYPE_CHECKING:
    from gdbench.problems.pytorch.problem import TorchProblem

_FEWEST_LOSSES = 8
# The losses' standard deviation over their mean. Normal errors reach it with 12 rows to a batch.
_WIDE = 0.4
# A start this many times the constant prediction's loss hides the scatter, as with a rare class.
_FAR_ABOVE_CONSTANT = 3
# What one checkpoint may take: floating-point operations, and calls of the module.
_AFFORDABLE, _MOST_CALLS = 1e10, 16


def _at_the_start(problem: "TorchProblem", batches: Sequence[Batch]) -> Array:
    training = problem.training()
    with training.isolation, torch.set_grad_enabled(problem.habits.evaluates_with_gradients):
        return evaluation.each_loss(training, batches)


def first_losses(problem: "TorchProblem") -> Array:
    """The untrained module's losses on batches from all over the data."""
    batches = problem.survey.spread_batches
    count = max(len(batches), _FEWEST_LOSSES)
    return _at_the_start(problem, list(itertools.islice(itertools.cycle(batches), count)))


def ceiling(losses: Array) -> float:
    """A loss that few others would pass; NaN if that cannot be said."""
    is_known = len(losses) and np.isfinite(losses).all()
    return float(losses.mean() + 3 * losses.std()) if is_known else math.nan


def _may_be_wide(problem: "TorchProblem") -> bool:
    if math.isnan(ceiling(problem.first_losses)):
        return False
    bottom = np.nan_to_num(problem.lower_bound)
    losses, constant = problem.first_losses - bottom, problem.constant_loss - bottom
    is_hidden = losses.mean() > _FAR_ABOVE_CONSTANT * constant > 0
    return bool(is_hidden or losses.std() > _WIDE * abs(losses.mean()))


def checkpoint_batches(problem: "TorchProblem") -> list[Batch]:
    """The sample of the data, in large batches; none if the batches' own losses are to serve."""
    habits, sample = problem.habits, problem.survey.sample
    # Running statistics lag, and a summed loss would change its scale with the batch.
    is_comparable = habits.takes_any_rows and not (habits.changing_buffers or habits.growth)
    is_affordable = sum(map(nested.rows_of, sample)) * habits.flops_per_row <= _AFFORDABLE
    if len(sample) == 1 or not (is_comparable and is_affordable):
        return []
    if not (problem.survey.is_sorted() or _may_be_wide(problem)):
        return []
    count = max(1, evaluation.rows_at_once(habits) // nested.rows_of(problem.example))
    parts = []
    for first in range(0, len(sample), count):
        joined = nested.joined(some := sample[first : first + count])
        parts += some if joined is None else [joined]
    if len(parts) > _MOST_CALLS:
        return []
    # A bad batch is for the trials to meet, at its own step.
    return parts if np.isfinite(_at_the_start(problem, parts)).all() else []
