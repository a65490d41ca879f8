"""NumPy arrays, in memory and in files."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gdbench import machine, words
from gdbench.data.dataset import numbered
from gdbench.data.sparse import SparseTable, last_column_as_target
from gdbench.data.table import Table, require_room
from gdbench.errors import InputError
from gdbench.kernels.layout import Array

_TARGET_NAMES = ("y", "target", "targets", "label", "labels", "y_train")


def as_frame(values: Any, name: str) -> pd.DataFrame:
    """An array as a DataFrame. Columns without names of their own are numbered after `name`."""
    if isinstance(values, pd.DataFrame):
        return values.reset_index(drop=True)
    if isinstance(values, pd.Series):
        return values.reset_index(drop=True).to_frame(name if values.name is None else values.name)
    if hasattr(values, "toarray"):
        require_room(*values.shape)
        values = values.toarray()
    try:
        masked = np.ma.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name or 'the array'} differ in length.") from None
    frame = _unmasked_frame(np.asarray(masked), name)
    if masked.mask is np.ma.nomask:
        return frame
    # Whole numbers and truth values have no NaN, so they become floats.
    numeric = {column: float for column, dtype in frame.dtypes.items() if dtype.kind in "iub"}
    return frame.astype(numeric).mask(_unmasked_frame(np.asarray(masked.mask), name))


def _unmasked_frame(array: Array, name: str) -> pd.DataFrame:
    if array.dtype.names and array.ndim == 1:
        return pd.DataFrame(array)
    if array.ndim not in (1, 2) or array.dtype.kind == "c":
        raise InputError(
            f"{name or 'The array'} must be real numbers in one or two dimensions, "
            f"not {array.dtype} of shape {array.shape}."
        )
    require_room(len(array), array.size / max(len(array), 1))
    single = name and (array.ndim == 1 or array.shape[1] == 1)
    names = [name] if single else numbered(array[:1].size, name)
    return pd.DataFrame(
        array.astype(array.dtype.newbyteorder("="), copy=False), columns=names, copy=False
    )


def side_by_side(parts: dict[str, Any]) -> Table:
    """Join named arrays with equally many rows into one table."""
    frames = {name: as_frame(values, name) for name, values in parts.items()}
    if len({len(frame) for frame in frames.values()}) > 1:
        sizes = [f"{name} has {words.count(len(frame), 'row')}" for name, frame in frames.items()]
        raise InputError(f"The arrays differ in length: {words.some(sizes)}.")
    return Table.from_frame(pd.concat(frames.values(), axis=1))


def with_target(x: Any, y: Any) -> Table:
    """The table of `x`'s columns followed by `y`."""
    if as_frame(y, "y").shape[1] != 1:
        raise InputError(f"y must be one column, not of shape {np.shape(y)}.")
    return side_by_side({"x": x, "y": y})


def read(path: Path) -> Table | SparseTable:
    """Read an npy or npz file, which may be one that SciPy's `save_npz` wrote."""
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return Table.from_frame(as_frame(loaded, ""))
        size = sum(member.file_size for member in loaded.zip.infolist())
        machine.require_memory(3.0 * size, f"Reading {path.name}", "Use fewer rows.")
        with loaded:
            parts: dict[str, Array] = dict(loaded)
    except ValueError as error:
        if "pickle" in str(error) or "Python objects" in str(error):
            raise InputError(
                "It holds pickled Python objects, which could run code and are never loaded. "
                "Save it as numbers."
            ) from None
        raise
    if {"format", "shape", "data"} <= set(parts):
        from scipy import sparse

        matrix = sparse.load_npz(path)
        if matrix.format in ("csr", "csc", "bsr"):
            matrix.check_format()
        return last_column_as_target(matrix)
    if len(parts) == 1:
        return Table.from_frame(as_frame(parts.popitem()[1], ""))
    # The target goes last: the array named so, or else a vector.
    order = sorted(parts, key=lambda name: (name.lower() in _TARGET_NAMES, parts[name].ndim == 1))
    rows = np.shape(parts[order[-1]])[:1]
    extras = [
        name
        for name in order
        if name.lower().endswith("names") and np.shape(parts[name])[:1] != rows
    ]
    return side_by_side({name: parts[name] for name in order if name not in extras})
