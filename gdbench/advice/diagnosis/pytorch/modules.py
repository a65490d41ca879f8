"""Knows which module is running, in any model, without changing the model."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.modules import module as every_module
from torch.optim import optimizer as every_optimizer
from torch.utils._pytree import tree_leaves


def tensors_in(*values: Any) -> list[Any]:
    """The ordinary dense tensors in any nesting of lists, tuples and dicts."""
    return [
        leaf
        for leaf in tree_leaves(values)
        if type(leaf) in (torch.Tensor, torch.nn.Parameter)
        and leaf.layout == torch.strided
        and not leaf.is_nested
    ]


def memory_of(tensor: Any) -> int:
    """Equal for a tensor and its views."""
    return int(tensor.untyped_storage().data_ptr())


def first_axis(bad: Any) -> tuple[int, ...]:
    """The places along the first axis at which a tensor of truth values has a true one."""
    return tuple(bad.nonzero()[:, 0].unique().tolist())


def is_weight(tensor: Any) -> bool:
    """Whether training changes this tensor."""
    return bool(tensor.requires_grad and not tensor._is_view() and tensor.is_leaf)


def operation_name(operation: Any) -> str:
    """The name that an operation shares with its in-place and many-tensor forms."""
    return str(operation.overloadpacket.__name__).removeprefix("_foreach").strip("_")


def latest_node() -> int:
    """The number of the node that autograd has just made for the running operation."""
    return int(torch.autograd._get_sequence_nr()) - 1


def nodes_below(root: Any) -> set[Any]:
    """The nodes of autograd's graph from which this one is computed, and itself."""
    found = newest = {root} - {None}
    while newest:
        newest = {child for node in newest for child, _ in node.next_functions if child} - found
        found |= newest
    return found


class Modules:
    """Follows calls of modules and optimizers while `watching()` is entered.

    Attributes:
        batch_rows: the length of the first tensor that a model was last given; 0 before that.
        output: the first tensor that a model with weights last returned.
        optimizer: the name of the optimizer that is taking a step, if one is.
    """

    def __init__(self) -> None:
        self.batch_rows, self.optimizer = 0, ""
        self.output: Any = None
        self._stack: list[Any] = []
        self._names: dict[Any, str] = {}
        self._owners: dict[int, str] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Hook every module and optimizer of the process."""
        with (
            every_module.register_module_forward_pre_hook(self._enter),
            every_module.register_module_forward_hook(self._leave, always_call=True),
            every_optimizer.register_optimizer_step_pre_hook(self._begin_update),
            every_optimizer.register_optimizer_step_post_hook(self._end_update),
        ):
            yield

    @property
    def current(self) -> str:
        """The innermost running module, such as `encoder.0 (Linear)`."""
        return self._names.get(self._stack[-1], "") if self._stack else ""

    def owner(self, tensor: Any) -> str | None:
        """The module whose weight this is, or is a view of; the weight, if that has several."""
        return self._owners.get(memory_of(tensor))

    def _enter(self, module: Any, arguments: Any) -> None:
        if not self._stack:
            for name, part in module.named_modules():
                kind = type(part).__name__
                self._names[part] = f"{name} ({kind})" if name else kind
                own = dict(part.named_parameters(name, recurse=False))
                has_several = sum(weight.ndim > 1 for weight in tensors_in(own)) > 1
                for key, weight in own.items():
                    if tensors_in(weight):
                        self._owners[memory_of(weight)] = key if has_several else self._names[part]
            given = [tensor for tensor in tensors_in(arguments) if tensor.ndim]
            if given and not given[0].requires_grad:
                self.batch_rows = len(given[0])
        self._stack.append(module)

    def _leave(self, module: Any, arguments: Any, output: Any) -> None:
        del self._stack[-1:]
        if not self._stack and any(True for _ in module.parameters()):
            self.output = next(iter(tensors_in(output)), None)

    def _begin_update(self, optimizer: Any, *_: Any) -> None:
        self.optimizer = type(optimizer).__name__

    def _end_update(self, *_: Any) -> None:
        self.optimizer = ""
