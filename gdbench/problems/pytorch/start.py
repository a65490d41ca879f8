"""Tries a TorchModel before any trial: builds it, reads its data, and takes one step."""

import math
from typing import NamedTuple

import numpy as np
import torch

from gdbench import usercode, words
from gdbench.errors import InputError
from gdbench.problems.pytorch import arguments, nested
from gdbench.problems.pytorch.data import Loader, Rows
from gdbench.problems.pytorch.isolation import Isolation
from gdbench.problems.pytorch.model import TorchModel
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.recipe import Recipe, module_of, share_memory, state_of, trainable

_DTYPES = ("float64", "float32", "float16", "bfloat16")


class Start(NamedTuple):
    """What building the module shows.

    Attributes:
        digest: covers the user's objects, and the module that they give under seed 0.
        differs_by_seed: whether another seed gives other weights.
    """

    recipe: Recipe
    digest: str
    differs_by_seed: bool


def build(given: TorchModel, device: str) -> Start:
    """Build the module under two seeds, to see what the results share."""
    digest, generators = usercode.fingerprint(given), usercode.generators(given)
    chosen = None if device == "auto" else _usable(device)
    with Isolation(0, torch.device("cpu"), generators):
        first = module_of(given)
        if first is not given.module:
            digest += usercode.fingerprint(first)
        # A builder may change a module that it keeps, so the second call can overwrite the first.
        sums = _sums(first)
    with Isolation(1, torch.device("cpu"), generators):
        second = module_of(given)
    weights = trainable(first) or list(first.parameters())
    if not weights:
        raise InputError("The module has no weights to train.")
    dtype = str(weights[0].dtype).removeprefix("torch.")
    if dtype not in _DTYPES:
        raise InputError(f"The module's weights are {dtype}. They must be {', '.join(_DTYPES)}.")
    is_afresh = not share_memory(first, second)
    recipe = Recipe(given, chosen or weights[0].device, generators, dtype, is_afresh)
    is_lazy = any(map(torch.nn.parameter.is_lazy, first.parameters()))
    return Start(recipe, digest, is_lazy or (first is not given.module and sums != _sums(second)))


def _sums(module: torch.nn.Module) -> str:
    """Tells the weights of two seeds apart."""
    dense = (tensor.detach() for tensor in state_of(module) if tensor.layout is torch.strided)
    return str([tensor.reshape(-1)[:1024].tolist() for tensor in dense])


def _usable(device: str) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except Exception as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"device={device} cannot be used: {reason}") from None


def split(given: TorchModel, share: float) -> tuple[Rows | Loader, Rows | Loader | None, Batch]:
    """The training data, any held-out data, and for tensors the numbers of the training rows."""
    held_out: Rows | Loader | None = None
    if given.validation is not None:
        is_pair = arguments.is_pair(given.validation)
        held_out = Rows(*given.validation) if is_pair else Loader(given.validation)
    if given.data is not None:
        return Loader(given.data), held_out, None
    rows = Rows(given.x, given.y)
    if not share:
        return rows, held_out, np.arange(len(rows))
    held = round(len(rows) * share)
    if not 0 < held < len(rows):
        count = words.count(len(rows), "row")
        raise InputError(f"validation={share} leaves one side empty with {count}.")
    order = np.random.default_rng(0).permutation(len(rows))
    kept = np.sort(order[held:])
    return rows.take(kept), rows.take(np.sort(order[:held])), kept


def harmless(batch: Batch, zero_indices: bool = False) -> Batch:
    """The batch without NaN and infinity, and if asked with all labels and tokens 0.

    Bad values are for the trials to meet, so that the diagnosis can name them.
    """

    def clean(leaf: Batch) -> Batch:
        if not isinstance(leaf, torch.Tensor) or leaf.layout is not torch.strided:
            return leaf
        if leaf.is_floating_point():
            return leaf if math.isfinite(leaf.detach().sum()) else leaf.nan_to_num(0, 0, 0)
        return torch.zeros_like(leaf) if zero_indices and leaf.dtype is torch.int64 else leaf

    return nested.mapped(clean, batch)
