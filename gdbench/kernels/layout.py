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


def pack_targets(y: Array, dtype: DTypeLike = np.float64) -> Array:
    """Targets dealt out to the lanes, as (packs, 1, LANES). Spare lanes are NaN."""
    return (
        np.append(y, np.full(-len(y) % LANES, np.nan))
        .astype(dtype, copy=False)
        .reshape(-1, 1, LANES)
    )


def pack_columns(values: Array, dtype: DTypeLike = np.float64) -> Array:
    """(rows, columns) to (rows, packs, LANES): neighbouring columns share a pack, padded with 0."""
    rows, columns = values.shape
    padded = aligned((rows, columns + -columns % LANES), dtype)
    padded[:, :columns] = values
    return padded.reshape(rows, -1, LANES)


def unpack(packed: Array, lanes: int) -> Array:
    """(packs, items, LANES) to (lanes, items)."""
    packs, items, _ = packed.shape
    return packed.transpose(0, 2, 1).reshape(packs * LANES, items)[:lanes]
