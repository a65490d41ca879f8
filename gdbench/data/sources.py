"""Users' data: picks the reader for a file, or for a table in memory."""

import contextlib
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gdbench.data import arrays, cells, names, sparse
from gdbench.data.dataset import LARGEST, Dataset, numbered
from gdbench.data.encode import encode
from gdbench.data.table import Reading, Table
from gdbench.data.target import examined
from gdbench.errors import InputError

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong with a file into an `InputError` that says which file."""
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"There is no file {path}.")
    try:
        yield
    except (UnicodeError, LookupError) as error:
        if isinstance(error, IndexError | KeyError):
            raise
        raise InputError(f"{path}: {error}. Name its encoding with --encoding.") from None
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: {str(error).strip()}") from None


def read(path: Any, **options: Any) -> Dataset:
    """Read a user's dataset. `options` are the fields of `Reading`.

    `path` may also be a DataFrame, an array whose last column is the target, or (X, y).
    """
    reading = Reading(**options)
    if path is None:
        raise InputError("dataset=file needs a path: give it with --data FILE.")
    if isinstance(path, str | os.PathLike):
        file = Path(path).expanduser()
        with naming(file):
            dataset = _encode_either(_read_file(file, reading), reading, str(file))
        pa.default_memory_pool().release_unused()
        return dataset
    if sparse.is_scipy_matrix(path):
        return sparse.encode_sparse(sparse.last_column_as_target(path), reading, "memory")
    if not isinstance(path, tuple):
        return encode(Table.from_frame(arrays.as_frame(path, "")), reading, "memory")
    if len(path) != 2:
        raise InputError(f"A tuple for dataset must be (X, y), and this has {len(path)} items.")
    if sparse.is_scipy_matrix(path[0]):
        table = sparse.sparse_table(path[0], "x", arrays.as_frame(path[1], "y"))
        return sparse.encode_sparse(table, reading, "memory")
    clean = _clean_arrays(*path) if reading == Reading() else None
    return clean or encode(arrays.with_target(*path), reading, "memory")


def _encode_either(table: Table | sparse.SparseTable, reading: Reading, source: str) -> Dataset:
    if isinstance(table, Table):
        return encode(table, reading, source)
    return sparse.encode_sparse(table, reading, source)


def _clean_arrays(x: Any, y: Any) -> Dataset | None:
    """The dataset of two arrays of ordinary numbers, without a copy; None for other input."""
    if not all(type(a) is np.ndarray and a.dtype.kind in "fiub" and a.size for a in (x, y)):
        return None
    if x.ndim != 2 or y.shape != x.shape[:1] or len(y) < 2:
        return None
    x, y = np.ascontiguousarray(x, float), np.ascontiguousarray(y, float)
    if not all(LARGEST**-2 < np.vdot(a, a) < LARGEST**2 for a in (x, y)):
        return None
    features = numbered(x.shape[1], "x") if x.shape[1] > 1 else ("x",)
    rising = np.flatnonzero(x[-1] - x[0] == len(x) - 1)
    notes = tuple(names.counter_note(features[j]) for j in rising if names.counts_rows(x[:, j]))
    return examined(Dataset(x, y, features, notes=notes, source="memory"))


def read_table(path: Path, reading: Reading) -> Table:
    """Read a file, or a folder of Parquet files, with the reader for its format."""
    table = _read_file(path, reading)
    return table if isinstance(table, Table) else table.dense()


def _read_file(path: Path, reading: Reading) -> Table | sparse.SparseTable:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in (".parquet", ".pq"):
        from gdbench.data import parquet

        return parquet.read_folder(path) if path.is_dir() else parquet.read_file(path)
    if suffix in _WORKBOOKS:
        from gdbench.data import workbook

        return workbook.read(path, reading)
    if suffix in (".npy", ".npz"):
        return arrays.read(path)
    from gdbench.data import libsvm, text, textfile

    found = textfile.survey(path, reading.encoding)
    return libsvm.read(found) if libsvm.is_libsvm(found) else text.read(found, reading)


def pair(x: str, y: str) -> Dataset:
    """Read a feature and a target from two files, each a count followed by so many numbers."""
    table = arrays.with_target(_counted(Path(x)), _counted(Path(y)))
    return encode(table, Reading(), f"{x}, {y}")


def _counted(path: Path) -> Any:
    from gdbench.data import textfile

    with naming(path):
        content = path.read_text(textfile.survey(path, None).encoding)
        count, *rest = re.split(r"[\s;]+|,(?=\s)", content.strip("\ufeff").strip())
        items = pd.Series([item for item in rest if item], dtype=cells.TEXT)
        if not count.isdecimal() or int(count) != len(items):
            raise InputError(
                f"It must start with the count of its numbers. It starts with {count[:20]!r}, "
                f"and {len(items):,} follow."
            )
        values = cells.numbers(items, cells.marks(items).decimal or ".")
        strays = [item for item in items[np.isnan(values)] if not cells.is_missing(item)]
        if strays:
            raise InputError(f"{strays[0][:40]!r} is not a number.")
        return values
