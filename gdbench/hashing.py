"""Short names for values, the same in every process and version."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING

import xxhash

if TYPE_CHECKING:
    from gdbench.kernels.layout import Array


def fingerprint(values: object, arrays: "Iterable[Array]" = ()) -> str:
    """A hash of plain values (numbers, text, and lists and dicts of them) and arrays' bytes."""
    hashed = xxhash.xxh3_64(json.dumps(values, sort_keys=True).encode())
    for array in arrays:
        hashed.update(array.tobytes())
    return hashed.hexdigest()
