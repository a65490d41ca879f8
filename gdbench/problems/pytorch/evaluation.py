"""What is measured on a trial's module without training it."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from gdbench.errors import InputError
from gdbench.kernels.layout import Array
from gdbench.problems.pytorch import nested
from gdbench.problems.pytorch.data import Loader, Rows, Survey
from gdbench.problems.pytorch.habits import Habits
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.training import Training
from gdbench.problems.pytorch.watch import outputs_of

# Tensors are evaluated in parts whose training step would take about this much memory.
PART_BYTES = 2**27


def rows_at_once(habits: Habits) -> int:
    """How many rows of tensors are evaluated together."""
    return max(8, int(PART_BYTES / habits.bytes_per_row))


@contextmanager
def measuring(training: Training, habits: Habits) -> Iterator[None]:
    """Evaluation mode, with the same random numbers each time and none of the trial's.

    What the layers assign meanwhile, such as a hidden state that they carry, is undone.
    """
    tables = [vars(part) for part in training.module.modules()]
    tables += [own["_buffers"] for own in tables if isinstance(own.get("_buffers"), dict)]
    before = [table.copy() for table in tables]
    with training.recipe.isolation(0), training.evaluating(habits.evaluates_with_gradients):
        yield
    for table, entries in zip(tables, before, strict=True):
        table.clear()
        table.update(entries)


def whole_loss(training: Training, habits: Habits, parts: Iterable[Batch]) -> torch.Tensor:
    """The loss that one batch of all these rows would have. Call it while `measuring`."""
    total, rows = None, 0
    for part in parts:
        loss, count = training.loss_of(training.place(part)).detach(), nested.rows_of(part)
        weighted = loss.to(torch.promote_types(loss.dtype, torch.float32))
        if total is None:
            total, rows = weighted, count
            continue
        kept, added = (n / (rows + count) for n in (rows, count))
        total = total * kept ** (1 - habits.growth) + weighted * added ** (1 - habits.growth)
        rows += count
    if total is None:
        raise InputError("validation has no batches.")
    return total


def each_loss(training: Training, batches: Iterable[Batch]) -> Array:
    """The loss of each of these batches."""
    return np.array([training.loss_of(training.place(batch)).item() for batch in batches])


def recheck(training: Training, survey: Survey) -> tuple[float, float]:
    """The mean loss on batches from all over the data, and its standard error."""
    batches = survey.spread_batches
    losses = each_loss(training, batches)
    if not np.isfinite(losses).all():
        return math.nan, math.nan
    unseen_share = np.fmin(1 - len(batches) / survey.length, 1)
    # Evenly spaced batches follow a trend in the data, so only their differences are chance.
    variance = np.square(np.diff(losses)).sum() / 2 / max(len(losses) - 1, 1)
    return float(losses.mean()), float(np.sqrt(unseen_share * variance / len(losses)))


def scores(training: Training, habits: Habits, held_out: Rows | Loader) -> dict[str, float]:
    """`validation_loss`, and the mean of each of the user's metrics over the held-out rows."""
    metrics = training.recipe.given.metrics or {}
    totals, rows = dict.fromkeys(metrics, 0.0), 0

    def parts() -> Iterator[Batch]:
        nonlocal rows
        for part in held_out.parts(rows_at_once(habits)):
            rows += nested.rows_of(part)
            for name, metric in metrics.items():
                with training.precision():
                    value = metric(training.module, training.place(part))
                totals[name] += _number(name, value) * nested.rows_of(part)
            yield part

    loss = float(whole_loss(training, habits, parts()))
    return {"validation_loss": loss} | {f"validation_{k}": v / rows for k, v in totals.items()}


def _number(name: str, value: object) -> float:
    try:
        return float(value.detach() if isinstance(value, torch.Tensor) else value)  # type: ignore[arg-type]
    except (TypeError, ValueError, RuntimeError):
        raise InputError(
            f"The metric {name} must return one number for a batch: its mean over the rows."
        ) from None


def output_spread(training: Training, batch: Batch) -> float:
    """The outputs' largest deviation between rows, over their largest size; NaN if unseen."""
    outputs = outputs_of(training, training.place(batch))
    if outputs is None or not outputs.ndim or min(len(outputs), nested.rows_of(batch)) < 2:
        return math.nan
    values = outputs.detach().cpu().double()
    size = values.abs().max().item()
    return float(values.std(0, correction=0).max().item() / size) if size else 0.0
