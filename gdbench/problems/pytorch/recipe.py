"""Makes one trial's own copies of the user's module, loss and batches."""

import copy
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import nn

from gdbench.errors import InputError
from gdbench.problems.pytorch import nested
from gdbench.problems.pytorch.arguments import GROUPS_FORM
from gdbench.problems.pytorch.isolation import Isolation
from gdbench.problems.pytorch.model import TorchModel
from gdbench.problems.pytorch.nested import Batch


class Built(NamedTuple):
    """A trial's module and loss, and the user's module that they were copied from, if any."""

    module: nn.Module
    loss: Any
    original: nn.Module | None


class Group(NamedTuple):
    """Parameters that share a multiple of the rate, and settings of their own for the optimizer."""

    parameters: list[torch.Tensor]
    lr_scale: float
    settings: dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """The user's objects, and what was found out about how to handle them.

    Attributes:
        generators: the user's own random generators.
        dtype: of the module's weights as they were given.
        builds_afresh: whether `module` is a function whose results share nothing.
        casts_batches: whether batches work only once they have the weights' type.
        clones_batches: whether the user's code changes a batch in place.
        guards_entropy: whether its binary cross-entropy has to be kept from NaN, on a GPU.
    """

    given: TorchModel
    device: torch.device
    generators: list[Any]
    dtype: str
    builds_afresh: bool
    casts_batches: bool = False
    clones_batches: bool = True
    guards_entropy: bool = False

    def isolation(self, seed: int) -> Isolation:
        """The random streams of a trial with this seed."""
        return Isolation(seed, self.device, self.generators)

    def build(self, dtype: str) -> Built:
        """A module and a loss that share no weight with the user's or another trial's."""
        original = module_of(self.given)
        # One memo for both, so that a loss that holds the module holds the trial's copy.
        memo = {id(generator): generator for generator in self.generators}
        module = original if self.builds_afresh else _copied(original, memo)
        loss = self.given.loss
        if isinstance(loss, nn.Module):
            loss = self._moved(_copied(loss, memo), dtype)
        return Built(self._moved(module, dtype), loss, None if self.builds_afresh else original)

    def _moved(self, module: nn.Module, dtype: str) -> nn.Module:
        # A module of mixed types keeps them unless another type was asked for.
        if dtype != self.dtype:
            module = module.to(getattr(torch, dtype))
        return module.to(self.device)

    def place(self, batch: Batch, dtype: str) -> Batch:
        """A batch on the device and, where that is needed, in the weights' type."""
        kind = getattr(torch, dtype) if self.casts_batches or dtype != self.dtype else None

        def move(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor):
                return leaf.to(self.device) if hasattr(leaf, "to") else leaf
            own = kind if leaf.is_floating_point() else None
            # A new tensor each time, since the user's code may ask for its gradient.
            moved = leaf.detach().to(
                self.device, own, copy=self.clones_batches or leaf.is_inference()
            )
            return moved.requires_grad_() if leaf.requires_grad else moved

        return nested.mapped(move, batch)

    def groups(self, module: nn.Module) -> list[Group]:
        """The parameters that train. Those that the user's groups leave out are frozen."""
        if self.given.groups is None:
            return [Group(trainable(module), 1.0, {})]
        groups = [_group(entry) for entry in self.given.groups(module)]
        chosen = [id(parameter) for group in groups for parameter in group.parameters]
        if not set(chosen) <= set(map(id, module.parameters())):
            raise InputError(f"groups must choose from the module that it is given: {GROUPS_FORM}")
        if len(set(chosen)) < len(chosen):
            raise InputError("groups puts a parameter in more than one group.")
        for parameter in module.parameters():
            parameter.requires_grad_(id(parameter) in chosen)
        return [group for group in groups if group.parameters]


def _group(entry: Any) -> Group:
    if not isinstance(entry, dict) or "params" not in entry:
        raise InputError(f"groups must return a list of dicts: {GROUPS_FORM}")
    if "lr" in entry:
        raise InputError(f"The sweep sets lr. Give a group its multiple instead: {GROUPS_FORM}")
    settings = dict(entry)
    given = settings.pop("params")
    listed = [given] if isinstance(given, torch.Tensor) else given
    parameters = [item[1] if isinstance(item, tuple) else item for item in listed]
    scale = float(settings.pop("lr_scale", 1))
    return Group([p for p in parameters if p.requires_grad], scale, settings)


def module_of(given: TorchModel) -> nn.Module:
    """The user's module itself, or what their function builds now."""
    module = given.module if isinstance(given.module, nn.Module) else given.module()
    if not isinstance(module, nn.Module):
        raise InputError(
            f"module's function must return a torch.nn.Module, not {type(module).__name__}."
        )
    return module


def _copied(module: nn.Module, memo: dict[int, Any]) -> nn.Module:
    # deepcopy refuses a tensor with a history, such as the one that weight_norm keeps.
    for part in module.modules():
        for value in vars(part).values():
            if isinstance(value, torch.Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    with torch.no_grad():
        copied = copy.deepcopy(module, memo)
    # A copy has no hooks on its gradients, and that of a scripted module is frozen.
    for given, own in zip(module.parameters(), copied.parameters(), strict=True):
        own.requires_grad = given.requires_grad
        if own is not given and has_hooks(given) and not has_hooks(own):
            for hook in (given._backward_hooks or {}).values():
                own.register_hook(hook)
            for hook in (given._post_accumulate_grad_hooks or {}).values():
                own.register_post_accumulate_grad_hook(hook)
    return copied


def has_hooks(parameter: torch.Tensor) -> bool:
    """Whether the user's code is called with its gradient."""
    if nn.parameter.is_lazy(parameter):
        return False
    return bool(parameter._backward_hooks or parameter._post_accumulate_grad_hooks)


def trainable(module: nn.Module) -> list[torch.Tensor]:
    """The parameters that are not frozen, in the module's order."""
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def state_of(module: nn.Module) -> list[torch.Tensor]:
    """The module's parameters and buffers, but for those that wait for a first input."""
    state = itertools.chain(module.parameters(), module.buffers())
    return [tensor for tensor in state if not nn.parameter.is_lazy(tensor)]


def share_memory(first: nn.Module, second: nn.Module) -> bool:
    """Whether training one module could change the other."""

    def places(module: nn.Module) -> set[int]:
        dense = [t for t in state_of(module) if t.layout is torch.strided and t.numel()]
        return {*map(id, module.modules()), *(t.untyped_storage().data_ptr() for t in dense)}

    return not places(first).isdisjoint(places(second))
