"""Trials sit side by side in packs of eight: an array is (packs, items, LANES)."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

LANES = 8
Array = NDArray[Any]


def aligned(shape: tuple[int, ...], dtype: DTypeLike = np.float64, clear: bool = True) -> Array:
    """An array that starts on a cache line, so that no pack straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = (np.zeros if clear else np.empty)(size + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    return raw[start : start + size].view(dtype).reshape(shape)


def pack(by_lane: Array, dtype: DTypeLike = np.float64) -> Array:
    """(lanes, items) to (packs, items, LANES). Spare lanes repeat the last one."""
    lanes, items = by_lane.shape
    full, spare = divmod(lanes, LANES)
    packed = aligned((full + bool(spare), items, LANES), dtype, clear=False)
    packed[:full] = by_lane[: full * LANES].reshape(full, LANES, items).transpose(0, 2, 1)
    if spare:
        packed[full] = by_lane[np.minimum(np.arange(LANES) + full * LANES, lanes - 1)].T
    return packed


def unpack(packed: Array, lanes: int) -> Array:
    """(packs, items, LANES) to (lanes, items)."""
    packs, items, _ = packed.shape
    return packed.transpose(0, 2, 1).reshape(packs * LANES, items)[:lanes]
