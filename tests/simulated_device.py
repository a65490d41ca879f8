"""Gives torch the device `simulated`, which computes on the CPU and has a GPU's restrictions.

Its tensors cannot be mixed with the CPU's, nor read by NumPy. torch cannot unregister a device,
so import this only in a process of its own.
"""

import functools

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("simulated")
DEVICE, CPU, aten = torch.device("simulated", 0), torch.device("cpu"), torch.ops.aten
# These take tensors of both kinds on a GPU too.
MIXING = {aten.copy_, aten._to_copy, aten.index, aten.index_put_, aten._index_put_impl_}
# Each time that the program had to wait for the device's numbers.
waits = []


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(inner, *_):
        return OnDevice(inner["held"])

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, _, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = compute(operation, *args, **kwargs)
        if "foreach" in str(operation):
            return result
        return return_and_correct_aliasing(operation, args, kwargs, result)


def compute(operation, *args, **kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    if operation.overloadpacket not in MIXING and any(t.is_cpu and t.ndim for t in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}.")
    leaves = kwargs.get("device") == CPU or (operation is aten.copy_.default and args[0].is_cpu)
    args, kwargs = tree_map(on_cpu, (args, kwargs))
    result = operation(*args, **kwargs)
    if leaves or isinstance(result, bool | int | float):
        waits.append(operation)
        return result
    return tree_map(lambda leaf: OnDevice(leaf) if torch.is_tensor(leaf) else leaf, result)


def on_cpu(value):
    if isinstance(value, torch.device):
        return CPU
    return value.held if isinstance(value, OnDevice) else value


def copy(source, target, non_blocking=False):
    on_cpu(target).copy_(on_cpu(source))
    return target


library = torch.library.Library("aten", "IMPL")
for factory in (aten.empty.memory_format, aten.empty_strided.default):
    library.impl(factory, functools.partial(compute, factory), "PrivateUse1")
library.impl(aten._copy_from.default, copy, "PrivateUse1")
