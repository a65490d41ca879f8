"""What a dataset's target is: a quantity, or classes."""

import numpy as np

from gdbench import words
from gdbench.data.dataset import Dataset
from gdbench.errors import InputError
from gdbench.kernels.layout import Array

_MOST_CLASSES = 1000


def suitable_model(dataset: Dataset) -> str:
    if dataset.classes:
        return "logistic" if len(dataset.classes) <= 2 else "softmax"
    low, high = dataset.y.min(), dataset.y.max()
    two_valued = low < high and bool(np.all((dataset.y == low) | (dataset.y == high)))
    # Any two rows have a two-valued target.
    is_label = len(dataset.y) > 2 or (low, high) in ((0, 1), (-1, 1))
    return "logistic" if two_valued and is_label else "linear"


def targets(dataset: Dataset, task: str) -> tuple[tuple[str, ...], Array]:
    """The classes' names and each row's class number, or for a regression the target itself."""
    if task == "linear":
        if len(dataset.classes) > 2 and not all(name.isdigit() for name in dataset.classes):
            raise InputError(
                f"model=linear needs a numeric target, and {dataset.target} has the classes "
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
