"""Numbers ready for a model, and where they came from."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from gdbench.kernels.layout import Array

# The square of a larger number, summed over the rows, may overflow.
LARGEST = 1e140
# A table with fewer cells than this, or a larger share of them filled, is quicker dense.
_FEWEST_SPARSE_CELLS, _FULLEST_SPARSE = 1e6, 0.15


@dataclass(frozen=True, eq=False)
class Dataset:
    """Features and a target, as numbers.

    Attributes:
        x: float64 (rows, features), as an array in row order or as SciPy's `csr_array`.
        y: the target; a text target's classes are numbered in the order of `classes`.
        classes: the names of a target that is text, or classes by nature.
        first_levels: one-hot columns that an intercept makes redundant.
        lines: each row's line in its file, if known.
        notes: what was left out or read in a particular way.
        source: a user's file, or `memory`; empty for a built-in dataset.
        is_quantity: the user said that the target is a quantity.
        may_be_classes: the target could be class numbers or a quantity, and the user must say.
    """

    x: Any
    y: Array
    features: tuple[str, ...]
    target: str = "y"
    classes: tuple[str, ...] = ()
    first_levels: tuple[int, ...] = ()
    lines: Array | None = None
    notes: tuple[str, ...] = ()
    source: str = ""
    is_quantity: bool = False
    may_be_classes: bool = False

    @functools.cached_property
    def digest(self) -> str:
        """A hash of the numbers alone, so that the same table is the same in any file."""
        digest = xxhash.xxh3_128(repr((self.x.shape, self.first_levels)).encode())
        if self.is_sparse:
            digest.update(self.x.indptr.astype(np.int64).data)
            digest.update(self.x.indices.astype(np.int64).data)
        digest.update(np.ascontiguousarray(self.x.data if self.is_sparse else self.x).data)
        digest.update(np.ascontiguousarray(self.y).data)
        return digest.hexdigest()

    @property
    def is_sparse(self) -> bool:
        """Whether `x` is SciPy's."""
        return not isinstance(self.x, np.ndarray)

    def without_row(self, index: int) -> "Dataset":
        """A copy that lacks one row."""
        kept = np.delete(np.arange(len(self.y)), index)
        lines = None if self.lines is None else self.lines[kept]
        return dataclasses.replace(self, x=self.x[kept], y=self.y[kept], lines=lines)


def is_worth_sparse(values: int, rows: int, columns: int) -> bool:
    """Whether features with so many values that are not 0 are best kept sparse."""
    return rows * columns >= _FEWEST_SPARSE_CELLS and values <= _FULLEST_SPARSE * rows * columns


def numbered(count: int, prefix: str = "") -> tuple[str, ...]:
    """Names for columns that have none: the prefix followed by 1, 2 and so on."""
    return tuple(f"{prefix}{index + 1}" for index in range(count))
