"""Checks the arguments of a TorchModel. A wrong one gets a message that shows the right form."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from gdbench.errors import InputError
from gdbench.problems.pytorch.model import TorchModel

STEP_FORM = "step=lambda model, batch: model(**batch).loss"
GROUPS_FORM = 'groups=lambda model: [{"params": model.head.parameters(), "lr_scale": 10}, ...]'
_FORMS = (
    "Write TorchModel(module, loss, x, y), TorchModel(module, loss, data=loader), or "
    f"TorchModel(module, {STEP_FORM}, data=loader)."
)


def is_pair(value: Any) -> bool:
    """Whether it is `(x, y)`, and not a collection of batches."""
    is_two = isinstance(value, tuple) and len(value) == 2
    return is_two and all(isinstance(part, torch.Tensor | np.ndarray) for part in value)


def check(given: TorchModel, validation: float) -> None:
    """Raise an InputError unless the arguments make one of the forms."""
    if not callable(given.module):
        raise InputError(
            f"module must be a torch.nn.Module, or a function that builds one. {_FORMS}"
        )
    if (given.loss is None) == (given.step is None):
        raise InputError(f"Give either loss or step. {_FORMS}")
    if isinstance(given.loss, type):
        raise InputError(f"loss is a class. Pass an instance: {given.loss.__name__}().")
    if not callable(given.step if given.loss is None else given.loss):
        raise InputError(f"loss or step must be a function. {_FORMS}")
    tensors_given = (given.x is not None) + (given.y is not None)
    if tensors_given != (2 if given.data is None else 0):
        raise InputError(f"Give either x and y, or data. {_FORMS}")
    if is_pair(given.data):
        raise InputError(
            "data holds batches. For two tensors, write TorchModel(module, loss, x, y)."
        )
    if given.data is not None:
        _check_batches("data", given.data)
    if given.groups is not None and not callable(given.groups):
        raise InputError(
            f"groups must be a function, since each trial has its own module: {GROUPS_FORM}"
        )
    _check_validation(given, validation)


def _check_batches(name: str, data: Any) -> None:
    if isinstance(data, Iterator):
        raise InputError(
            f"{name} can be read only once, and every trial needs it. Pass a DataLoader, a list "
            "of batches, or an object whose __iter__ starts again."
        )
    is_one_batch = isinstance(data, torch.Tensor | np.ndarray | Mapping | str)
    if is_one_batch or not hasattr(data, "__iter__"):
        raise InputError(
            f"{name} must yield batches, and is a {type(data).__name__}. "
            f"Write {name}=DataLoader(dataset, batch_size=32), or {name}=[batch, ...]."
        )


def _check_validation(given: TorchModel, share: float) -> None:
    if isinstance(given.validation, float):
        raise InputError(
            "TorchModel's validation takes batches or (x, y). To hold out a share of the rows, "
            f"use the setting: gdbench.sweep(problem=..., validation={given.validation})."
        )
    if given.validation is not None and not is_pair(given.validation):
        _check_batches("validation", given.validation)
    if share and (given.data is not None or given.validation is not None):
        raise InputError(
            "The setting validation splits x and y. With data, or with held-out data of your "
            "own, write TorchModel(..., validation=loader) and leave the setting out."
        )
    if given.metrics is None:
        return
    if not isinstance(given.metrics, Mapping) or not all(map(callable, given.metrics.values())):
        raise InputError('metrics must look like {"accuracy": lambda model, batch: ...}.')
    if "loss" in given.metrics:
        raise InputError("A metric cannot be named loss: validation_loss is already measured.")
