"""The loss of the best prediction that ignores the inputs, under the user's own loss."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize

from gdbench.kernels.layout import Array
from gdbench.problems.pytorch import nested
from gdbench.problems.pytorch.data import SAMPLE_BATCHES, thinned
from gdbench.problems.pytorch.habits import Habits
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.training import Training, as_array
from gdbench.problems.pytorch.watch import watch

Link = Callable[[torch.Tensor], torch.Tensor]
# A sample is trusted if a constant fitted on one half does this nearly as well on the other.
_AGREEMENT = 0.15
_MOST_ITERATIONS, _MOST_OUTPUTS, _MOST_FLOPS = 60, 2**24, 1e11


class Part(NamedTuple):
    """Some rows' loss as a function of one row of outputs, which they all get."""

    loss: Callable[[torch.Tensor], torch.Tensor]
    rows: int


class _UnmeasurableError(Exception):
    """The loss cannot be told apart from the module, or is not finite for a constant."""


def constant_loss(
    training: Training, habits: Habits, example: Batch, batches: list[Batch], is_whole: bool
) -> float:
    """The least loss on these batches, divided by their rows to the power `habits.growth`.

    It is NaN if the outputs cannot be found, or if the batches are too small a sample of the
    data. `training` is spoilt by it.
    """
    if not habits.takes_any_rows or nested.joined(batches) is None:
        is_whole, batches = is_whole and len(batches) <= SAMPLE_BATCHES, thinned(batches)
    with training.isolation, training.evaluating(with_gradients=True):
        watched = watch(training, training.place(example))
        returned = watched.returned[0] if len(watched.returned) == 1 else None
        try:
            if isinstance(returned, torch.Tensor) and returned.shape[:1] == (
                nested.rows_of(example),
            ):
                outputs = returned
                parts = _without_module(training, _regrouped(batches, habits, outputs, is_whole))
            elif watched.call:
                outputs = watched.call.outputs
                work = sum(map(nested.rows_of, batches)) * habits.flops_per_row
                if work > _MOST_FLOPS:
                    batches, is_whole = batches[:: math.ceil(work / _MOST_FLOPS)], False
                parts = _from_calls(training, _regrouped(batches, habits, outputs, is_whole))
            else:
                return math.nan
            return _least(outputs.detach(), parts, habits, is_whole)
        except _UnmeasurableError:
            return math.nan


def _regrouped(
    batches: list[Batch], habits: Habits, outputs: torch.Tensor, is_whole: bool
) -> list[Batch]:
    """The same rows in as few batches as will do, since each takes a call in every iteration."""
    rows = sum(map(nested.rows_of, batches))
    if rows * outputs[0].numel() > _MOST_OUTPUTS:
        raise _UnmeasurableError
    whole = nested.joined(batches) if habits.takes_any_rows else None
    if whole is None:
        return batches
    if is_whole:
        return [whole]
    half = rows // 2
    return [nested.mapped(lambda t: t[:half], whole), nested.mapped(lambda t: t[half:], whole)]


def _without_module(training: Training, batches: Sequence[Batch]) -> list[Part]:
    """The user's own loss, with the module's forward pass replaced by the constant."""
    # A constant needs no weights, and so pays no penalty on them.
    training.load(torch.zeros_like(training.flat()))

    if not training.recipe.given.step:  # Only a step can use more of the module than its call.
        training.module = torch.nn.Module()

    def part(batch: Batch) -> Part:
        rows = nested.rows_of(batch)

        def loss(row: torch.Tensor) -> torch.Tensor:
            training.module.forward = lambda *_, **__: row.expand(rows, *row.shape).clone()
            return training.loss_of(training.place(batch))

        return Part(loss, rows)

    return [part(batch) for batch in batches]


def _from_calls(training: Training, batches: Sequence[Batch]) -> list[Part]:
    """Torch's loss function as the user's code called it, for a module that returns its loss."""

    def part(batch: Batch) -> Part:
        with torch.no_grad():
            call = watch(training, training.place(batch)).call
        if call is None:
            raise _UnmeasurableError
        score, shape = call.score, call.outputs.shape
        return Part(lambda row: score(row.expand(shape)), nested.rows_of(batch))

    return [part(batch) for batch in batches]


def _least(outputs: torch.Tensor, parts: list[Part], habits: Habits, is_whole: bool) -> float:
    if not outputs.is_floating_point() or not outputs.ndim:
        raise _UnmeasurableError
    fit = _Fit(outputs, _link(outputs, parts[0], habits), habits.growth)
    least = fit.loss(fit.best(parts), parts)[0]
    if is_whole:
        return least
    first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    if not first:
        raise _UnmeasurableError
    unseen = (fit.loss(fit.best(first), second)[0] + fit.loss(fit.best(second), first)[0]) / 2
    if unseen - least >= _AGREEMENT * abs(least):
        raise _UnmeasurableError
    # The truth lies between the loss on rows that were fitted and on rows that were not.
    return (2 * least + unseen) / 3


def _link(outputs: torch.Tensor, part: Part, habits: Habits) -> Link:
    """Makes an output from free numbers, so that it is one that the loss is meant for."""
    values = outputs.float()
    for axis in (axis for axis in {1, values.ndim - 1} if 0 < axis < values.ndim):
        if values.min() >= 0 and (values.sum(axis) - 1).abs().max() < 1e-2:
            return functools.partial(torch.softmax, dim=axis - 1)
        if values.logsumexp(axis).abs().max() < 1e-2 and values.shape[axis] > 1:
            return functools.partial(torch.log_softmax, dim=axis - 1)
    if "binary_cross_entropy" in habits.functions:
        # It must not be tried on other numbers: a GPU would then refuse all further work.
        if "sigmoid" in habits.functions and values.min() < 0:
            return lambda free: free
        return lambda free: free.sigmoid()
    if values.min() < 0 or _is_defined(part, torch.full_like(outputs[0], -1)):
        return lambda free: free
    is_unbounded = _is_defined(part, torch.full_like(outputs[0], 2))
    return lambda free: free.exp() if is_unbounded else free.sigmoid()


def _is_defined(part: Part, row: torch.Tensor) -> bool:
    try:
        return bool(part.loss(row).isfinite())
    except Exception:  # The loss refuses such outputs.
        return False


class _Fit:
    def __init__(self, outputs: torch.Tensor, link: Link, growth: float) -> None:
        self._like, self._link, self._growth = outputs[0], link, growth

    def loss(self, free: Array, parts: list[Part]) -> tuple[float, Array]:
        """The mean loss of the parts, and its gradient."""
        leaf = torch.tensor(free).to(self._like).view(self._like.shape).requires_grad_()
        rows = sum(part.rows for part in parts)
        total, gradient = 0.0, np.zeros(len(free))
        for part in parts:
            share = part.rows ** (1 - self._growth) / rows
            try:
                loss = part.loss(self._link(leaf))
                gradient += share * as_array(torch.autograd.grad(loss, leaf)[0]).ravel()
            except Exception as error:
                raise _UnmeasurableError from error
            total += share * loss.item()
        if not (math.isfinite(total) and np.isfinite(gradient).all()):
            raise _UnmeasurableError
        return total, gradient

    def best(self, parts: list[Part]) -> Array:
        """The free numbers of the best constant."""
        start = np.zeros(self._like.numel())
        first, slope = self.loss(start, parts)
        if not slope.any():
            return start
        # In these units the first step is about as long as the way to go, whatever the targets'.
        length = float(abs(first) / np.linalg.norm(slope))
        length = length if length > 10 or 0 < length < 1e-2 else 1.0
        unit = length * np.linalg.norm(slope)

        def scaled(point: Array) -> tuple[float, Array]:
            value, gradient = self.loss(point * length, parts)
            return value / unit, gradient * length / unit

        rounding = torch.finfo(self._like.dtype).eps
        options = {"maxiter": _MOST_ITERATIONS, "ftol": max(8 * rounding, 1e-12), "gtol": 1e-9}
        found = optimize.minimize(scaled, start, jac=True, method="L-BFGS-B", options=options)
        # A loss that falls as steeply as at first has no least value, unless this is a kink.
        is_steep = np.linalg.norm(found.jac) > 0.9
        if is_steep and scaled(found.x - found.jac)[0] < found.fun - 0.5:
            raise _UnmeasurableError
        best: Array = found.x * length
        return best
