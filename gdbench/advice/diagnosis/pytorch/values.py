"""Follows values that are not finite through a forward pass, a backward pass and an update.

The first such value can be innocent, as a causal mask's is. So each bad tensor carries the origin
of its bad inputs, and only the origin that reaches the weights or the loss is blamed.
"""

import dataclasses
import itertools
import math
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gdbench.advice.diagnosis.origin import HAZARDS, Hazard, Origin, Stage, likeliest
from gdbench.advice.diagnosis.places import current_place, users_frames
from gdbench.advice.diagnosis.pytorch.modules import (
    Modules,
    first_axis,
    is_weight,
    latest_node,
    memory_of,
    operation_name,
    tensors_in,
)
from gdbench.advice.diagnosis.replay import Replay

# They ignore the old values of their first argument.
_OVERWRITES = ("copy", "fill", "zero", "normal", "uniform", "bernoulli")
_WRITES_CONSTANT = ("masked_fill", "fill", "full", "full_like", "new_full", "scalar_tensor")
# Where each operation has its labels, and the axis of its first argument that they index.
_LABELS = {"nll_loss_forward": (1, -1), "nll_loss2d_forward": (1, 1), "embedding": (1, 0)}


def _is_bad(tensor: Any) -> bool:
    return bool(tensor.is_floating_point() and not tensor.isfinite().all())


def _written(operation: Any, arguments: Any) -> list[Any]:
    pairs = zip(operation._schema.arguments, arguments, strict=False)
    return tensors_in([given for slot, given in pairs if slot.alias_info])


def _variable_holding(tensor: Any) -> tuple[str, Any]:
    """The user's name for the largest tensor of which this one is a part, and that tensor."""
    named = [
        (name, value)
        for frame in users_frames()
        for name, value in (frame.f_globals | frame.f_locals).items()
        if isinstance(value, torch.Tensor) and tensors_in(value)
        if memory_of(value) == memory_of(tensor)
    ]
    return max(named, key=lambda pair: pair[1].numel(), default=("", tensor))


def _hazard(name: str, arguments: Any) -> Hazard:
    if name in _WRITES_CONSTANT:
        return Hazard.MASK
    if any(isinstance(number, float) and math.isinf(number) for number in arguments):
        return Hazard.MASK
    if name == "pow" and isinstance(exponent := arguments[1], int | float):
        return Hazard.ROOT if exponent % 1 else Hazard.DIVISION if exponent < 0 else Hazard.OVERFLOW
    return HAZARDS.get(name, Hazard.OTHER)


class TorchValues(TorchDispatchMode):  # type: ignore[misc]
    """Watches every operation while it is entered."""

    def __init__(self, modules: Modules, run: Replay) -> None:
        super().__init__()
        self._run = run
        self._rejected: Origin | None = None
        self._modules, self._clock = modules, itertools.count()
        # By memory. The tensor is kept too, so that its memory is not used again.
        self._origins: dict[int, tuple[Any, Origin]] = {}
        self._forward: dict[int, tuple[Origin, Any]] = {}
        self._weights: dict[int, Any] = {}
        self._of_loss: Origin | None = None

    @property
    def blamed(self) -> Origin | None:
        """The origin of what an operation rejected, or of what reached the loss or weights."""
        weights = list(self._weights.values())
        reached = likeliest(filter(None, [self._reaching(weights), self._of_loss]))
        return self._rejected or reached or self._reaching([weight.grad for weight in weights])

    def _reaching(self, tensors: list[Any]) -> Origin | None:
        known = (self._origins.get(memory_of(t)) for t in tensors_in(tensors) if _is_bad(t))
        return likeliest(origin for _, origin in filter(None, known) if not origin.may_be_mask)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, inputs = operation_name(func), tensors_in(args, kwargs)
        self._weights |= {id(tensor): tensor for tensor in inputs if is_weight(tensor)}
        if func.is_view or "empty" in name:
            return func(*args, **(kwargs or {}))
        read = inputs[1:] if name in _OVERWRITES else inputs
        inherited = likeliest(self._origin_of(tensor) for tensor in read if _is_bad(tensor))
        own, operand = self._describe(name, args)
        try:
            result = func(*args, **(kwargs or {}))
        except (IndexError, RuntimeError):
            self._rejected = inherited or self._bad_label(name, args, own)
            raise
        for output in filter(_is_bad, [*tensors_in(result), *_written(func, args)]):
            origin = self._cause(inherited, own, operand, output, inputs)
            self._origins[memory_of(output)] = output.untyped_storage(), origin
            if own.stage is Stage.FORWARD or origin is own:
                origin.rows = origin.rows or self._rows(~output.isfinite())
            if own.stage is Stage.FORWARD and output.numel() == 1:
                is_trained = any(tensor.requires_grad for tensor in inputs)
                if is_trained or not self._of_loss or self._of_loss.may_be_mask:
                    self._of_loss = origin
        return result

    def _describe(self, name: str, arguments: Any) -> tuple[Origin, Any]:
        """The origin that this operation would be, and the input that decides its fate."""
        order, node = next(self._clock), torch._C._current_autograd_node()
        if node is not None:
            forward, operand = self._forward.get(node._sequence_nr(), (None, None))
            # A backward function that the user wrote has a place of its own.
            place = current_place()
            if forward and not (place and isinstance(node, torch.autograd.function.FunctionCtx)):
                return dataclasses.replace(forward, order=order, stage=Stage.BACKWARD), operand
        hazard = _hazard(name, arguments)
        origin = Origin(hazard, order, name, current_place(), self._modules.current)
        origin.step, origin.batch_rows = self._run.step, self._modules.batch_rows
        origin.in_batch, operands = True, tensors_in(arguments)
        operand = None
        if operands and hazard not in (Hazard.OTHER, Hazard.MASK):
            # A copy, since the operation may overwrite it.
            operand = operands[-1 if hazard is Hazard.DIVISION else 0].detach().clone()
        if node is not None:
            origin.stage = Stage.BACKWARD
        elif self._run.is_updating or self._modules.optimizer:
            origin.stage, origin.module = Stage.UPDATE, self._modules.optimizer
        elif torch.is_grad_enabled() and any(tensor.requires_grad for tensor in operands):
            self._forward[latest_node()] = dataclasses.replace(origin), operand
        return origin, operand

    def _origin_of(self, tensor: Any) -> Origin:
        """A bad tensor that no watched operation made is data, or a mask made earlier."""
        if memory_of(tensor) not in self._origins:
            bad = tensor.detach()[~tensor.isfinite()]
            origin = Origin(Hazard.DATA, next(self._clock), "", step=self._run.step)
            origin.value, origin.may_be_mask = float(bad[0]), bool(bad.isneginf().all())
            origin.module = self._modules.owner(tensor) or ""
            origin.array, whole = _variable_holding(tensor)
            origin.rows = first_axis(~whole.isfinite()) if origin.array and whole.ndim else ()
            self._origins[memory_of(tensor)] = tensor.untyped_storage(), origin
        return self._origins[memory_of(tensor)][1]

    def _cause(
        self, inherited: Origin | None, own: Origin, operand: Any, output: Any, inputs: list[Any]
    ) -> Origin:
        has_nan = bool(output.isnan().any())
        own.dtype = str(output.dtype).removeprefix("torch.")
        if inherited:
            if not (inherited.may_be_mask and has_nan):
                return inherited
            if any(part in own.operation for part in ("softmax", "attention", "transformer")):
                own.hazard = Hazard.ALL_MASKED
            elif inherited.hazard is Hazard.DATA:
                inherited.may_be_mask = False
                return inherited
            else:
                own.hazard = Hazard.MASK_IN_SUM
            return own
        sizes = [float(t.abs().max()) for t in inputs if t.is_floating_point() and t.numel()]
        is_huge = max(sizes, default=0) > torch.finfo(output.dtype).max ** 0.4
        if own.hazard in (Hazard.OTHER, Hazard.EMPTY) and is_huge:
            own.hazard = Hazard.OVERFLOW
        elif own.hazard is Hazard.OTHER and not has_nan and own.stage is Stage.FORWARD:
            own.hazard = Hazard.MASK if bool(output.max() < torch.inf) else Hazard.OTHER
        if own.hazard is Hazard.MASK and has_nan:
            own.hazard = Hazard.MASK_IN_SUM if own.operation == "mul" else Hazard.OTHER
        own.may_be_mask = own.hazard is Hazard.MASK
        if operand is not None and operand.numel():
            if operand.shape == output.shape:
                own.value = float(operand[~output.isfinite()][0])
            elif own.hazard is Hazard.DIVISION:
                own.value = float(operand.abs().min())
        return own

    def _rows(self, bad: Any) -> tuple[int, ...]:
        if not bad.ndim or len(bad) != self._modules.batch_rows:
            return ()
        rows = first_axis(bad)
        return rows if len(rows) < len(bad) else ()

    def _bad_label(self, name: str, arguments: Any, own: Origin) -> Origin | None:
        if name == "binary_cross_entropy":
            labels, limit = arguments[1], 2
            bad = ~((labels >= 0) & (labels <= 1))
        elif name in _LABELS:
            labels, limit = arguments[_LABELS[name][0]], arguments[0].shape[_LABELS[name][1]]
            bad = (labels < 0) | (labels >= limit)
            if name != "embedding":
                bad &= labels != arguments[4]  # ignore_index
        else:
            return None
        if not bad.any():
            return None
        own.hazard, own.value, own.highest = Hazard.LABEL, float(labels[bad][0]), limit - 1
        own.rows = self._rows(bad)
        return own
