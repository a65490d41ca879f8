"""What a dataset's target is: a quantity, or classes."""

import dataclasses
import shlex

import numpy as np

from gdbench import words
from gdbench.data.dataset import Dataset
from gdbench.errors import InputError
from gdbench.kernels.layout import Array

_MOST_CLASSES = 1000
_FEW_VALUES = 20


def examined(dataset: Dataset, is_quantity: bool = False) -> Dataset:
    """A user's dataset, marked with what is known of its target. Every reader ends with this.

    `is_quantity` is what the user said. Without it, a target of a few repeated whole numbers that
    run on from 0 or 1 may be classes.
    """
    if is_quantity or dataset.classes:
        return dataclasses.replace(dataset, is_quantity=is_quantity)
    values, counts = _few_whole_values(dataset.y)
    runs_on = len(values) > 2 and values[0] in (0, 1) and (np.diff(values) == 1).all()
    return dataclasses.replace(dataset, may_be_classes=bool(runs_on and counts.min() > 1))


def _few_whole_values(y: Array) -> tuple[Array, Array]:
    """The distinct values and their counts; none if there are many, or any has a fraction."""
    # The first rows settle it for most targets.
    if len(np.unique(y[:1000])) <= _FEW_VALUES and (y == np.rint(y)).all():
        values, counts = np.unique(y, return_counts=True)
        if len(values) <= _FEW_VALUES:
            return values, counts
    return np.empty(0), np.empty(0)


def quantity_notes(dataset: Dataset) -> list[str]:
    """What to say when a user's target is fitted as a quantity, though it has few values."""
    values, _ = _few_whole_values(dataset.y)
    if not dataset.source or not 1 < len(values) < len(dataset.y):
        return []
    return [
        f"the target takes {len(values)} whole values, from {values[0]:.0f} to {values[-1]:.0f}, "
        "and is fitted as a quantity, not as classes"
    ]


def _ambiguity(dataset: Dataset) -> InputError:
    name = dataset.target
    classes, quantity = (
        f"{flag}={name!r}" if dataset.source == "memory" else f"--{flag} {shlex.quote(name)}"
        for flag in ("categorical", "numeric")
    )
    return InputError(
        f"The target, column {name}, holds the whole numbers {dataset.y.min():.0f} to "
        f"{dataset.y.max():.0f}, which may be classes or a quantity. Say which:\n"
        f"  classes:    model=softmax, or {classes} with model=mlp\n"
        f"  a quantity: model=linear, or {quantity} with model=mlp"
    )


def suitable_model(dataset: Dataset) -> str:
    """The model whose loss suits the target. An ambiguous target is refused."""
    if dataset.may_be_classes:
        raise _ambiguity(dataset)
    if dataset.is_quantity:
        return "linear"
    if dataset.classes:
        return "logistic" if len(dataset.classes) <= 2 else "softmax"
    low, high = dataset.y.min(), dataset.y.max()
    two_valued = low < high and bool(np.all((dataset.y == low) | (dataset.y == high)))
    # Any two rows have a two-valued target.
    is_label = len(dataset.y) > 2 or (low, high) in ((0, 1), (-1, 1))
    return "logistic" if two_valued and is_label else "linear"


def targets(dataset: Dataset, task: str, has_classes: bool) -> tuple[tuple[str, ...], Array]:
    """The classes' names and each row's class number, or for a regression the target itself."""
    if not has_classes:
        if len(dataset.classes) > 2 and not all(name.isdigit() for name in dataset.classes):
            raise InputError(
                f"model={task} needs a numeric target, and {dataset.target} has the classes "
                f"{words.some(dataset.classes)}. Use model=softmax, or name another --target."
            )
        return (), dataset.y
    values, labels = np.unique(dataset.y, return_inverse=True)
    whole = bool(np.all(values % 1 == 0)) or len(values) == 2
    if not 2 <= len(values) <= (2 if task == "logistic" else _MOST_CLASSES) or not whole:
        wanted = "two classes" if task == "logistic" else f"2 to {_MOST_CLASSES:,} classes"
        raise InputError(
            f"model={task} needs {wanted}, and the target {dataset.target} has "
            f"{words.count(len(values), 'distinct value')}. Choose another model or --target."
        )
    return dataset.classes or tuple(f"{value:g}" for value in values), labels.astype(float)
