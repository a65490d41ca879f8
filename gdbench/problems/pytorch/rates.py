"""Quick measurements at the start that tell which rates are worth trying."""

import math
from collections.abc import Callable

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from gdbench.kernels.layout import Array
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.training import Training, as_array
from gdbench.problems.pytorch.updates import Updater

# The search for a critical rate goes by factors of ten this far, and then halves the last.
_LOWEST, _FIRST, _HIGHEST, _HALVINGS = 1e-30, 1e-2, 1e5, 2


def _loss(training: Training, batch: Batch) -> torch.Tensor:
    """In the modes that training uses, and with the same dropout each time."""
    with training.recipe.isolation(0):
        return training.loss_of(training.place(batch))


def hessian_product(training: Training, batch: Batch) -> Callable[[Array], Array]:
    """A function that multiplies by the Hessian of a batch's loss at the module's weights."""

    def derivative(value: torch.Tensor, **options: bool) -> torch.Tensor:
        parts = torch.autograd.grad(value, training.parameters, materialize_grads=True, **options)
        return torch.cat([part.reshape(-1) for part in parts])

    # Of the ways to compute attention, only the plain one has a second derivative.
    with training.isolation, sdpa_kernel(SDPBackend.MATH):
        gradient = derivative(_loss(training, batch), create_graph=True)

    def product(vector: Array) -> Array:
        with training.isolation:
            slope = (gradient * torch.as_tensor(vector).to(gradient.dtype).to(gradient)).sum()
            return as_array(derivative(slope, retain_graph=True))

    return product


def critical_rate(training: Training, updater: Updater, batch: Batch) -> float:
    """The least rate at which the first update raises a batch's loss; NaN if none is found.

    `updater` has a rate of 1, and its update is taken to grow in proportion. After Kalra and
    Barkeshli (2024). It needs about six forward passes, and no second derivative.
    """

    def take_gradient() -> torch.Tensor:
        training.module.zero_grad()
        loss = _loss(training, batch)
        loss.backward(inputs=training.parameters)
        return loss.detach()

    with training.isolation:
        start, first = training.flat(), take_gradient()
        updater.step(1.0, first, take_gradient)
        direction = training.flat() - start
        training.module.zero_grad()
        if not (first.isfinite() and direction.isfinite().all() and direction.any()):
            return math.nan

        def rises(rate: float) -> bool:
            training.load(start + rate * direction)
            try:
                return not _loss(training, batch) <= first
            except (RuntimeError, ValueError):  # The loss refuses outputs that overflowed.
                return True

        return _least_rising(rises)


def _least_rising(rises: Callable[[float], bool]) -> float:
    rate, is_above = _FIRST, rises(_FIRST)
    factor = 0.1 if is_above else 10
    while rises(rate * factor) == is_above:
        rate *= factor
        if not _LOWEST < rate < _HIGHEST:
            return math.nan
    low, high = sorted((rate, rate * factor))
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if rises(middle) else (middle, high)
    return math.sqrt(low * high)
