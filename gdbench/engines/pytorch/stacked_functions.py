"""Torch functions that vmap stacks slowly, or unlike a lone trial, written so that it does not."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gdbench.engines.pytorch.stacked_recurrence import RECURRENT_LAYERS


def _dropout(values: torch.Tensor, p: float, training: bool, inplace: bool) -> torch.Tensor:
    """With the mask of a lone trial, which depends on how its values lie in memory."""
    if not (training and p):
        return values
    order = sorted(range(values.ndim), key=values.stride().__getitem__, reverse=True)
    shape = [values.shape[axis] for axis in order]
    ones = torch.ones(shape, dtype=values.dtype, device=values.device)
    mask = functional.dropout(ones, p, training, inplace).movedim(list(range(len(order))), order)
    return values.mul_(mask) if inplace else values * mask


def _linear(*args: Any, **options: Any) -> torch.Tensor:
    """Scattered inputs multiply slowly, and may get a copy of the weights for each row."""
    if args:
        args = args[0].contiguous(), *args[1:]
    return functional.linear(*args, **options)


def _attention(*args: Any, **options: Any) -> Any:
    """As `_linear`, for the query, key and value. They stay one tensor if they were."""
    contiguous = {id(tensor): tensor for tensor in args[:3]}
    contiguous = {key: tensor.contiguous() for key, tensor in contiguous.items()}
    inputs = (contiguous[id(tensor)] for tensor in args[:3])
    return functional.multi_head_attention_forward(*inputs, *args[3:], **options)


def _cross_entropy(logits: torch.Tensor, labels: torch.Tensor, **options: Any) -> torch.Tensor:
    """The plain mean over class numbers, in four kernels where vmap has about twenty."""
    is_plain = options["reduction"] == "mean" and not options["label_smoothing"]
    is_plain &= all(options[key] is None for key in ("weight", "size_average", "reduce"))
    is_plain &= logits.dtype in (torch.float32, torch.float64) and labels.dtype is torch.int64
    if not (is_plain and logits.ndim == 2 and labels.shape == logits.shape[:1]):
        return functional.cross_entropy(logits, labels, **options)
    if torch.is_autocast_enabled("cpu") or (labels == options["ignore_index"]).any():
        return functional.cross_entropy(logits, labels, **options)
    # A softmax over a short last axis does not use the processor's vectors.
    if logits.shape[1] < 16:
        return -logits.T.log_softmax(0).gather(0, labels[None]).mean()
    return -logits.log_softmax(1).gather(1, labels[:, None]).mean()


_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    functional.dropout: _dropout,
    functional.linear: _linear,
    functional.multi_head_attention_forward: _attention,
    functional.cross_entropy: _cross_entropy,
    **RECURRENT_LAYERS,
}


class StackedFunctions(TorchFunctionMode):  # type: ignore[misc]
    """A context in which the replacements are used."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REPLACEMENTS.get(function, function)(*args, **(kwargs or {}))
