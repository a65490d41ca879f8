"""Batches: any nesting of tensors in tuples, lists, mappings and dataclasses."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import torch

Batch = Any


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """A copy of the nesting with `change` applied to each leaf, tensor or not."""
    if isinstance(value, torch.Tensor | torch.nn.utils.rnn.PackedSequence):
        return change(value)
    if isinstance(value, tuple | list):
        parts = [mapped(change, part) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if isinstance(value, Mapping):
        changed = copy.copy(value) if isinstance(value, MutableMapping) else {}
        for key, part in value.items():
            changed[key] = mapped(change, part)
        return changed
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        record = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(record, field.name, mapped(change, getattr(value, field.name)))
        return record
    return change(value)


def leaves(value: Any) -> list[Any]:
    """Everything in the nesting that is not itself a container, in order."""
    found: list[Any] = []

    def note(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    mapped(note, value)
    return found


def tensors(value: Any) -> list[torch.Tensor]:
    """The tensors in the nesting, in order."""
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def cloned(batch: Batch) -> Batch:
    """A copy that shares no tensor's memory."""
    return mapped(lambda leaf: leaf.clone() if isinstance(leaf, torch.Tensor) else leaf, batch)


def rows_of(batch: Batch) -> int:
    """The length of the first tensor that has one; 1 if none has."""
    return next((len(tensor) for tensor in tensors(batch) if tensor.ndim), 1)


def numbers_in(batch: Batch) -> int:
    """How many numbers its tensors hold."""
    return sum(tensor.numel() for tensor in tensors(batch))


def joined(batches: Sequence[Batch]) -> Batch | None:
    """One batch with the rows of them all; None unless they are tensors of matching shapes."""
    columns = [leaves(batch) for batch in batches]
    if not all(isinstance(leaf, torch.Tensor) and leaf.ndim for own in columns for leaf in own):
        return None
    if len({tuple(leaf.shape[1:] for leaf in own) for own in columns}) > 1:
        return None
    whole = (torch.cat(parts) for parts in zip(*columns, strict=True))
    return mapped(lambda _: next(whole), batches[0])
