"""Quick measurements of a problem's loss around its start."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from gdbench.kernels.layout import Array
from gdbench.optimizers.catalog import Optimizer
from gdbench.problems.lanczos import largest_eigenvalue
from gdbench.problems.pytorch import constant, evaluation, nested, rates, start
from gdbench.problems.pytorch.data import EXAMPLE_ROWS, SAMPLE_NUMBERS, Rows
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.training import Training, as_array
from gdbench.problems.pytorch.updates import Updater

if TYPE_CHECKING:
    from gdbench.problems.pytorch.problem import TorchProblem

# In floating-point operations.
COSTLY_STEP = 1e8
# The most rows that curvature is measured on: of tensors, and of the user's own batches.
_MOST_ROWS, _MOST_STREAMED_ROWS = 4096, 128


def sample(problem: "TorchProblem", rows: int) -> Batch:
    """One batch of about so many rows, or the user's first if theirs cannot be joined."""
    if isinstance(problem.data, Rows):
        return start.harmless(problem.data.sample(min(max(rows, EXAMPLE_ROWS), _MOST_ROWS)))
    count = math.ceil(min(rows, _MOST_STREAMED_ROWS) / nested.rows_of(problem.example))
    joined = nested.joined(problem.survey.sample[:count]) if problem.habits.takes_any_rows else None
    return problem.example if joined is None else start.harmless(joined)


def constant_loss(problem: "TorchProblem") -> float:
    """The loss of the best constant prediction, on the scale of the losses that the judge sees."""
    if isinstance(problem.data, Rows):
        most = int(SAMPLE_NUMBERS / nested.numbers_in(problem.example) * EXAMPLE_ROWS)
        batches, rows = [problem.data.sample(max(most, 2 * EXAMPLE_ROWS))], float(problem.rows)
        is_whole = nested.rows_of(batches[0]) == problem.rows
    else:
        batches = problem.survey.sample
        rows = sum(map(nested.rows_of, batches)) / len(batches)
        is_whole = len(batches) == problem.survey.length
    habits = problem.habits
    least = constant.constant_loss(problem.training(), habits, problem.example, batches, is_whole)
    return float(least * rows**habits.growth)


def _loss(problem: "TorchProblem", training: Training, rows: Batch, batch: int | None) -> Any:
    """As a training step on a batch of that size would see it, with the same dropout each time."""
    scale = (problem.step_rows(batch) / nested.rows_of(rows)) ** problem.habits.growth
    with training.recipe.isolation(0):
        return scale * training.loss_of(training.place(rows))


def hessian_product(
    problem: "TorchProblem", at: Training | None, most_rows: int | None = None
) -> Callable[[Array], Array]:
    """A function that multiplies by the Hessian. It works on a copy of the module."""
    affordable = int(COSTLY_STEP / problem.habits.flops_per_row) + 1
    rows = sample(problem, min(affordable, most_rows or affordable))
    training = problem.training()
    if at:
        training.module.load_state_dict(at.module.state_dict())

    def derivative(value: torch.Tensor, **options: bool) -> torch.Tensor:
        parts = torch.autograd.grad(value, training.parameters, materialize_grads=True, **options)
        return torch.cat([part.reshape(-1) for part in parts])

    # Of the ways to compute attention, only the plain one has a second derivative.
    with training.isolation, sdpa_kernel(SDPBackend.MATH):
        gradient = derivative(_loss(problem, training, rows, None), create_graph=True)

    def product(vector: Array) -> Array:
        with training.isolation:
            slope = (gradient * torch.as_tensor(vector).to(gradient.dtype).to(gradient)).sum()
            return as_array(derivative(slope, retain_graph=True))

    return product


def sharpness(problem: "TorchProblem") -> float:
    """The Hessian's largest eigenvalue at the start; NaN if that would be costly."""
    if nested.rows_of(problem.example) * problem.habits.flops_per_row > COSTLY_STEP:
        return math.nan
    first = np.random.default_rng(0).standard_normal(problem.size)
    return largest_eigenvalue(hessian_product(problem, None), first, 3e-3, most_steps=12)


def critical_rate(
    problem: "TorchProblem",
    optimizer: Optimizer,
    hyperparameters: Mapping[str, Any],
    batch: int | None,
) -> float:
    """The least rate at which the first update raises a batch's loss; NaN if none is found.

    After Kalra and Barkeshli (2024). The update is taken to grow in proportion to the rate. It
    needs about six forward passes, and no second derivative.
    """
    # Short updates would round to nothing in 16 bits.
    is_narrow = problem.default_dtype in ("float16", "bfloat16")
    training = problem.training(dtype="float32" if is_narrow else "")
    rows = sample(problem, min(problem.step_rows(batch), evaluation.rows_at_once(problem.habits)))

    def take_gradient() -> torch.Tensor:
        training.module.zero_grad()
        loss = _loss(problem, training, rows, batch)
        loss.backward(inputs=training.parameters if problem.habits.has_other_leaves else None)
        return loss.detach()

    def rises(rate: float) -> bool:
        training.load(weights + rate * direction)
        try:
            return not _loss(problem, training, rows, batch) <= first
        except (RuntimeError, ValueError):  # The loss refuses outputs that overflowed.
            return True

    with optimizer.surroundings(), training.isolation:
        weights, first = training.flat(), take_gradient()
        Updater(training, optimizer, hyperparameters, 1.0).step(1.0, first, take_gradient)
        direction = training.flat() - weights
        training.module.zero_grad()
        if not (first.isfinite() and direction.isfinite().all() and direction.any()):
            return math.nan
        return rates.least_rising(rises)
