"""Runs the user's code on one batch, and measures how it behaves."""

import dataclasses
import math
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from gdbench.errors import InputError
from gdbench.problems.pytorch import nested
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.recipe import Recipe, has_hooks
from gdbench.problems.pytorch.training import Training
from gdbench.problems.pytorch.watch import watch


class Habits(NamedTuple):
    """How the user's module and loss behave.

    Attributes:
        is_random: whether the same weights and batch can give another loss.
        lower_bound: a loss that the loss's operations show cannot be undercut, or NaN.
        has_other_leaves: whether the gradient also reaches tensors that are not trained.
        has_plain_gradients: whether they are all dense, real, and of the weights' one type.
        functions: the names of the torch functions that it calls.
        has_gradient_hooks: whether its own code sees or changes gradients on their way.
        uses_all_weights: whether each weight that trains got a gradient.
        evaluates: whether it works in evaluation mode.
        evaluates_with_gradients: whether the loss itself takes a derivative.
        changes_batches: whether it writes into a batch's tensors.
        takes_any_rows: whether it also works on a batch of another size.
        changing_buffers: the names of those that a step changes, such as BatchNorm's statistics.
        growth: the power of a batch's rows that the loss grows with: 0 for a mean, 1 for a sum.
        bytes_per_row, flops_per_row: of a training step.
    """

    is_random: bool
    lower_bound: float
    has_other_leaves: bool
    has_plain_gradients: bool
    functions: set[str]
    has_gradient_hooks: bool
    uses_all_weights: bool
    evaluates: bool
    evaluates_with_gradients: bool
    changes_batches: bool
    takes_any_rows: bool
    changing_buffers: list[str]
    growth: float
    bytes_per_row: float
    flops_per_row: float


def measure(recipe: Recipe, example: Batch) -> tuple[Recipe, Training, Habits]:
    """Take a step as it is written; if that fails, with the batch in the weights' type.

    Returns the recipe that works, the module that was tried, and its habits.
    """
    try:
        training, habits = _measure(recipe, example)
    except RuntimeError:
        recipe = dataclasses.replace(recipe, casts_batches=True)
        training, habits = _measure(recipe, example)
    guards = "binary_cross_entropy" in habits.functions and recipe.device.type != "cpu"
    recipe = dataclasses.replace(
        recipe, clones_batches=habits.changes_batches, guards_entropy=guards
    )
    return recipe, training, habits


def _measure(recipe: Recipe, example: Batch) -> tuple[Training, Habits]:
    training = Training(recipe, example, "given", 0, recipe.dtype, "none")
    rows, size = nested.rows_of(example), sum(p.numel() for p in training.parameters)
    position = training.isolation.chance.position()
    with training.isolation:
        buffers = {name: buffer.clone() for name, buffer in training.module.named_buffers()}
        batch = training.place(example)
        versions = [(tensor, tensor._version) for tensor in nested.tensors(batch)]
        watched = watch(training, batch)
        leaves, saved = _walk(watched.loss)
        has_other_leaves = _check_leaves(training, leaves)
        watched.loss.backward(inputs=training.parameters if has_other_leaves else None)
        gradients = [p.grad for p in training.parameters if p.grad is not None]
        training.module.zero_grad()

        changing = _restore(training, buffers)
        again, flops = _counted(training, example)
        _restore(training, buffers)
        needs_gradients, ratio = _evaluation(training, example)
    has_drawn = training.isolation.chance.position() != position
    is_same = torch.allclose(again, watched.loss.detach(), rtol=1e-5, atol=0, equal_nan=True)
    kinds = {(tensor.layout, tensor.dtype) for tensor in (*gradients, *training.parameters)}
    return training, Habits(
        is_random=has_drawn or not is_same,
        lower_bound=watched.lower_bound,
        has_other_leaves=has_other_leaves,
        has_plain_gradients=len(kinds) == 1 and not training.parameters[0].is_complex(),
        functions=watched.functions,
        has_gradient_hooks="register_hook" in watched.functions
        or any(map(has_hooks, training.parameters)),
        uses_all_weights=len(gradients) == len(training.parameters),
        evaluates=needs_gradients is not None,
        evaluates_with_gradients=bool(needs_gradients),
        changes_batches=any(tensor._version != version for tensor, version in versions),
        takes_any_rows=not math.isnan(ratio),
        changing_buffers=changing,
        growth=min(round(2 * math.log2(ratio)) / 2, 1) if 1 < ratio < math.inf else 0,
        bytes_per_row=(saved + 8 * nested.numbers_in(example)) / rows,
        # The counter does not know every layer, and nearly all use each weight once for a row.
        flops_per_row=3 * max(flops / rows, 2 * size),
    )


def _counted(training: Training, example: Batch) -> tuple[torch.Tensor, int]:
    """The loss once more, and its floating-point operations; 0 where they cannot be counted."""
    try:
        with FlopCounterMode(display=False) as counter:
            return training.loss_of(training.place(example)).detach(), counter.get_total_flops()
    except RuntimeError:  # The counter does not allow a derivative inside the loss.
        return training.loss_of(training.place(example)).detach(), 0


def _restore(training: Training, buffers: dict[str, torch.Tensor]) -> list[str]:
    """Put the buffers back. Returns the names of the floating-point ones that had changed."""
    changed = []
    for name, buffer in training.module.named_buffers():
        then = buffers.get(name)
        if then is None or buffer.shape != then.shape or buffer.layout is not torch.strided:
            continue
        if not buffer.equal(then):
            buffer.detach().copy_(then)
            changed += [name] if buffer.is_floating_point() else []
    return changed


def _walk(loss: torch.Tensor) -> tuple[set[int], int]:
    """The ids of the tensors that the gradient reaches, and the bytes of the values on its way."""
    nodes, seen, leaves, size = [loss.grad_fn], set(), set(), 0
    for node in nodes:
        if node is None or node in seen:
            continue
        seen.add(node)
        nodes += [earlier for earlier, _ in node.next_functions]
        if hasattr(node, "variable"):
            leaves.add(id(node.variable))
        else:
            size += sum(4 * math.prod(value.shape) for value in node._input_metadata if value)
    return leaves, size


def _check_leaves(training: Training, leaves: set[int]) -> bool:
    """Refuse a loss that is not about the trial's weights. True if it has other leaves too."""
    originals: Any = () if training.original is None else training.original.parameters()
    if not leaves.isdisjoint(map(id, originals)):
        raise InputError(
            "The loss uses the weights of your own module, and each trial trains a copy. Take "
            "them from the module that step is given: step=lambda model, batch: "
            "loss(model(batch[0]), batch[1]) + penalty(model)."
        )
    own = set(map(id, training.parameters))
    if leaves.isdisjoint(own):
        raise InputError(
            "The loss does not depend on the module's weights. Compute it from the module's "
            "outputs, without .detach(), .item() or torch.no_grad()."
        )
    return not leaves <= own


def _evaluation(training: Training, example: Batch) -> tuple[bool | None, float]:
    """Whether evaluation needs gradients, and what doubling the rows multiplies the loss by.

    The first is None if evaluation fails either way, and the second NaN if it is not known.
    """

    def loss(batch: Batch, with_gradients: bool) -> float | None:
        try:
            with training.evaluating(with_gradients):
                return float(training.loss_of(training.place(batch)).detach())
        except Exception:  # The code may work in training mode only, or on one batch size only.
            return None

    for needs_gradients in (False, True):
        if (once := loss(example, needs_gradients)) is not None:
            doubled = nested.joined([example, example])
            twice = None if doubled is None else loss(doubled, needs_gradients)
            return needs_gradients, twice / once if once and twice else math.nan
    return None, math.nan
