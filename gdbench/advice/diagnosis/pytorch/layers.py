"""Measures each layer's activations and gradient, whether it is a module or a function."""

import functools
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gdbench.advice.diagnosis.layers import Layer, Reading
from gdbench.advice.diagnosis.places import current_place
from gdbench.advice.diagnosis.pytorch.modules import (
    Modules,
    is_weight,
    latest_node,
    memory_of,
    nodes_below,
    operation_name,
    tensors_in,
)

_PRODUCTS = ("addmm", "mm", "bmm", "mv", "addmv", "convolution", "embedding")
_FUSED_RECURRENCES = ("mkldnn_rnn_layer", "cudnn_rnn")


class TorchLayers(TorchDispatchMode):  # type: ignore[misc]
    """Watches every operation while it is entered. A layer is a product with a weight matrix."""

    def __init__(self, modules: Modules) -> None:
        super().__init__()
        self._modules = modules
        self._names: dict[int, str] = {}
        self._layers: dict[str, Layer] = {}
        self._latest: Layer | None = None
        self._unit_axis = -1
        # The layer that each node of autograd's graph belongs to, until the backward pass.
        self._nodes: dict[int, Layer] = {}

    @property
    def has_gradients(self) -> bool:
        """Whether a backward pass has been seen."""
        return any(layer.gradients for layer in self._layers.values())

    def reading(self) -> Reading:
        """What has been seen so far."""
        output, spread = self._modules.output, None
        if output is not None and output.ndim and len(output) > 1 and output.is_floating_point():
            values = output.detach().cpu().double()
            spread = float(values.std(0).max() / values.abs().max().clamp(min=1e-300))
        return Reading(list(self._layers.values()), spread)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, result = operation_name(func), func(*args, **(kwargs or {}))
        if (node := torch._C._current_autograd_node()) is not None:
            self._listen_below(node)
        elif torch.is_grad_enabled() and not self._modules.optimizer:
            inputs = tensors_in(args)
            for tensor in inputs:
                if is_weight(tensor) and tensor.ndim > 1:
                    unnamed = self._names.get(memory_of(tensor), f"{len(self._names) + 1}")
                    self._names[memory_of(tensor)] = self._modules.owner(tensor) or unnamed
            known = (self._names[memory_of(t)] for t in inputs if memory_of(t) in self._names)
            if (owner := next(known, None)) and name == "to_copy":  # autocast's 16-bit copy
                self._names[memory_of(result)] = owner
            elif owner and name in (*_PRODUCTS, *_FUSED_RECURRENCES):
                self._see_product(owner, name, inputs)
            elif self._latest and any(tensor.requires_grad for tensor in inputs):
                self._see_activation(self._latest, name, args, result)
        return result

    def _see_product(self, owner: str, name: str, inputs: list[Any]) -> None:
        self._latest = layer = self._layers.setdefault(owner, Layer(owner))
        self._unit_axis = 1 if name == "convolution" else -1
        layer.product_place = current_place()
        layer.is_zero = not any(t.any() for t in inputs if memory_of(t) in self._names)
        if any(tensor.requires_grad for tensor in inputs):
            self._nodes[latest_node()] = layer

    def _see_activation(self, layer: Layer, name: str, arguments: Any, result: Any) -> None:
        is_clamp_at_0 = name in ("clamp", "clamp_min", "hardtanh") and arguments[1:2] == (0,)
        if is_clamp_at_0:
            name = "relu"
        if name in ("relu", "tanh", "sigmoid") and result.ndim and layer.activation in ("", name):
            units = result.detach().movedim(self._unit_axis if result.ndim > 1 else 0, -1)
            width = units.shape[-1] if result.ndim > 1 else 1
            layer.see(name, units.reshape(-1, width).float().cpu().numpy())
            layer.place = layer.place or current_place()

    def _listen_below(self, root: Any) -> None:
        """Have the gradient that arrives at each product measured."""
        if not self._nodes:
            return
        for layer in self._nodes.values():
            layer.gradients = []
        for node in nodes_below(root):
            if owner := self._nodes.get(node._sequence_nr()):
                node.register_prehook(functools.partial(_measure, owner))
        self._nodes = {}


def _measure(layer: Layer, arriving: Any) -> None:
    norms = [float(tensor.cpu().double().norm()) for tensor in tensors_in(arriving)]
    layer.gradients.insert(0, max(norms, default=0.0))
