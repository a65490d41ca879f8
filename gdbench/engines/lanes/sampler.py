"""Chooses each batch's rows. Every engine uses this, so that a seed means the same batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from gdbench.kernels.jit import array, compiled, helper
from gdbench.kernels.layout import Array

# Places in a sampler's cursor: its random stream, its place in the shuffle, the rows handed out,
# and the rows that one epoch takes.
STREAM, SHUFFLED, TAKEN, EPOCH_ROWS = range(4)
# Rows are chosen this far ahead of their use, so that memory has time to deliver them.
AHEAD = 16
# The rows' order, the cursor, the rows chosen ahead, and the current batch.
Sampler = tuple[Array, Array, Array, Array]
_INDICES = array("int64", 1)
SAMPLER_TYPE = types.Tuple([_INDICES, array("uint64", 1), _INDICES, _INDICES])


@helper
def _random_below(cursor: Array, bound: int) -> Any:
    """A random index, from SplitMix64, which is the same on every machine and version."""
    cursor[STREAM] += np.uint64(0x9E3779B97F4A7C15)
    z = cursor[STREAM]
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(((z >> np.uint64(32)) * np.uint64(bound)) >> np.uint64(32))


@helper
def _next_row(order: Array, cursor: Array, replace: bool) -> Any:
    """One more row. Without replacement it is one step of a Fisher-Yates shuffle."""
    rows = len(order)
    if replace:
        return _random_below(cursor, rows)
    place = cursor[SHUFFLED]
    other = place + np.uint64(_random_below(cursor, rows - np.int64(place)))
    order[place], order[other] = order[other], order[place]
    following = place + np.uint64(1)
    cursor[SHUFFLED] = following if following < cursor[EPOCH_ROWS] else np.uint64(0)
    return order[place]


def _draw(sampler: Sampler, replace: bool) -> int:
    """Put the next batch's rows in `chosen` and return their count."""
    order, cursor, ahead, chosen = sampler
    taken, count = int(np.int64(cursor[TAKEN])), len(chosen)
    if not replace and count > 1:
        epoch = int(np.int64(cursor[EPOCH_ROWS]))
        count = min(count, epoch - taken % epoch)
    for i in range(-AHEAD if taken == 0 else 0, count):
        slot = (taken + i) & (AHEAD - 1)
        chosen[max(i, 0)] = ahead[slot]
        ahead[slot] = _next_row(order, cursor, replace)
    cursor[TAKEN] = taken + count
    return count


draw = helper(_draw)


def new_sampler(rows: int, batch: int, sampling: str, seed: int) -> Sampler:
    """A sampler at its start. With `drop_last`, an epoch ends before a batch that is short."""
    stream = np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]
    epoch = rows - rows % batch if sampling == "drop_last" and 0 < batch <= rows else rows
    cursor = np.array([stream, 0, 0, epoch], np.uint64)
    return np.arange(rows), cursor, np.zeros(AHEAD, np.int64), np.empty(batch, np.int64)


def batches(rows: int, batch: int, sampling: str, seed: int) -> Iterator[Array]:
    """The row numbers of each batch, without end."""
    sampler = new_sampler(rows, batch, sampling, seed)
    kernel = compiled(_draw, types.int64(SAMPLER_TYPE, types.boolean))
    while True:
        yield sampler[-1][: kernel(sampler, sampling == "replace")].copy()
