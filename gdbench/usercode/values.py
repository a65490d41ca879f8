"""The parts that decide an object which pickling would describe badly, or not at all."""

import functools
import io
import random
import sys
import threading
import types
import weakref
from collections.abc import Iterator
from typing import Any

_CHUNK_BYTES = 2**24
_LOCKS: tuple[type, ...] = (type(threading.Lock()), type(threading.RLock()))


def _loaded(module: str, *names: str) -> tuple[Any, ...]:
    """A library's classes or objects; none if it is not imported, for then nothing uses them."""
    found = sys.modules.get(module)
    return tuple(getattr(found, name) for name in names if hasattr(found, name))


def is_generator(value: object) -> bool:
    """Whether this is a generator of random numbers, of Python's, NumPy's or torch's."""
    kinds = (
        *_loaded("numpy.random", "BitGenerator", "RandomState"),
        *_loaded("torch", "Generator"),
    )
    return isinstance(value, (random.Random, *kinds))


def is_global_generator(value: object) -> bool:
    """Whether this is a library's shared generator, which every trial seeds."""
    shared = (
        *_loaded("random", "_inst"),
        *_loaded("numpy.random.mtrand", "_rand"),
        *_loaded("torch", "default_generator"),
    )
    return any(value is generator for generator in shared)


def array_bytes(value: Any) -> Iterator[Any] | None:
    """A plain array's or a dense tensor's bytes, a few megabytes at a time; None for all else."""
    if isinstance(value, _loaded("numpy", "ndarray")) and not value.dtype.hasobject:
        numpy = sys.modules["numpy"]
        flat = numpy.asarray(value)
        flat = flat.T if flat.flags.f_contiguous else flat
        return (numpy.ascontiguousarray(part).ravel().view("u1") for part in _chunks(flat))
    if isinstance(value, _loaded("torch", "Tensor")) and _is_dense(value):
        torch = sys.modules["torch"]
        parts = _chunks(value.detach().resolve_conj().resolve_neg())
        copies = (p.cpu().flatten().clone(memory_format=torch.contiguous_format) for p in parts)
        return (copy.view(torch.uint8).numpy() for copy in copies)
    return None


def _is_dense(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    is_empty = tensor.is_meta or torch.nn.parameter.is_lazy(tensor)
    return tensor.layout is torch.strided and not (is_empty or tensor.is_quantized)


def _chunks(array: Any) -> Iterator[Any]:
    if array.nbytes > _CHUNK_BYTES:
        rows = max(1, _CHUNK_BYTES * len(array) // array.nbytes)
        yield from (array[first : first + rows] for first in range(0, len(array), rows))
    elif array.nbytes:
        yield array


def array_form(value: Any) -> tuple[Any, ...]:
    """All that decides an array or a tensor, apart from its bytes."""
    form = type(value), str(value.dtype), tuple(value.shape)
    if hasattr(value, "requires_grad"):
        gradient = value.grad if value.is_leaf else None
        hooks = [*(value._backward_hooks or {}).values()]
        return *form, value.device.type, value.requires_grad, gradient, hooks, vars(value)
    is_mapped = isinstance(value, sys.modules["numpy"].memmap)
    return *form, value.flags.f_contiguous, {} if is_mapped else getattr(value, "__dict__", {})


def parts(value: Any) -> Any:
    """What stands for the object; None if pickling describes it well."""
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, property):
        return value.fget, value.fset, value.fdel
    if isinstance(value, functools.cached_property):
        return (value.func,)
    if isinstance(value, types.MappingProxyType):
        return (dict(value),)
    if isinstance(value, weakref.ref):
        return (value(),)
    inert = (*_LOCKS, *_loaded("torch.utils.hooks", "RemovableHandle"))
    if isinstance(value, inert) or _is_output(value) or is_global_generator(value):
        return ()
    if isinstance(value, _loaded("numba.core.dispatcher", "Dispatcher")):
        return value.py_func, value.targetoptions
    if isinstance(value, _loaded("torch.nn", "Module")) and not _is_script(value):
        # Hooks are numbered by a counter that the whole process shares.
        return {
            name: [*part.values()] if "_hooks" in name and isinstance(part, dict) else part
            for name, part in vars(value).items()
        }
    if isinstance(
        value, _loaded("transformers.generation.configuration_utils", "GenerationConfig")
    ):
        # Python's own hashes differ in every process.
        return vars(value) | {"_original_object_hash": None}
    if isinstance(value, _loaded("torch.utils.data", "DataLoader")):
        return vars(value) | {"_iterator": None}
    if (
        isinstance(value, _loaded("torch", "Tensor"))
        and value.layout != sys.modules["torch"].strided
    ):
        entries = value.detach().to_sparse_coo().coalesce()
        return tuple(value.shape), value.requires_grad, entries.indices(), entries.values()
    return None


def _is_script(module: Any) -> bool:
    return isinstance(module, _loaded("torch.jit", "ScriptModule"))


def _is_output(value: object) -> bool:
    is_standard = value is sys.stdout or value is sys.stderr
    is_file = isinstance(value, io.IOBase) and not value.closed
    return is_standard or (is_file and not value.readable())  # type: ignore[attr-defined]
