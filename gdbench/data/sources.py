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

from gdbench.data import arrays, cells
from gdbench.data.dataset import Dataset, numbered
from gdbench.data.encode import LARGEST, encode
from gdbench.data.table import Reading, Table, frame_of, require_room
from gdbench.errors import InputError

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Whatever goes wrong with a file is bad input, and the message says which file."""
    if not path.is_file():
        raise InputError(
            f"{path} is a folder, not a file." if path.is_dir() else f"There is no file {path}."
        )
    try:
        yield
    except (UnicodeError, LookupError) as error:
        if isinstance(error, IndexError | KeyError):
            raise
        raise InputError(f"{path}: {error}. Name its encoding with --encoding.") from None
    except (ValueError, OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: {str(error).strip()}") from None


def read(path: Any, **options: Any) -> Dataset:
    """`path` may also be a DataFrame, an array whose last column is the target, or (X, y)."""
    reading = Reading(**options)
    if path is None:
        raise InputError("dataset=file needs a path: give it with --data FILE.")
    if isinstance(path, str | os.PathLike):
        file = Path(path).expanduser()
        with _naming(file):
            dataset = encode(_read_file(file, reading), reading, str(file))
        pa.default_memory_pool().release_unused()
        return dataset
    if not isinstance(path, tuple):
        return encode(Table.from_frame(arrays.as_frame(path, "")), reading, "memory")
    if len(path) != 2:
        raise InputError(f"A tuple for dataset must be (X, y), and this has {len(path)} items.")
    clean = _clean_arrays(*path) if reading == Reading() else None
    return clean or encode(arrays.with_target(*path), reading, "memory")


def _clean_arrays(x: Any, y: Any) -> Dataset | None:
    """Arrays of ordinary numbers need no copy."""
    if not all(type(a) is np.ndarray and a.dtype.kind in "fiub" and a.size for a in (x, y)):
        return None
    if x.ndim != 2 or y.shape != x.shape[:1] or len(y) < 2:
        return None
    x, y = np.ascontiguousarray(x, float), np.ascontiguousarray(y, float)
    if not all(LARGEST**-2 < np.vdot(a, a) < LARGEST**2 for a in (x, y)):
        return None
    names = numbered(x.shape[1], "x") if x.shape[1] > 1 else ("x",)
    return Dataset(x, y, names, source="memory")


def _read_file(path: Path, reading: Reading) -> Table:
    suffix = path.suffix.lower()
    if suffix in _WORKBOOKS:
        from gdbench.data import workbook

        return workbook.read(path, reading)
    if suffix in (".npy", ".npz"):
        return arrays.read(path)
    if suffix in (".parquet", ".pq"):
        from pyarrow import parquet

        with parquet.ParquetFile(path, pre_buffer=False) as file:
            require_room(file.metadata.num_rows, file.metadata.num_columns)
            return Table.from_frame(frame_of(file.read()))
    from gdbench.data import libsvm, text, textfile

    found = textfile.survey(path, reading.encoding)
    return libsvm.read(found) if libsvm.is_libsvm(found) else text.read(found, reading)


def pair(x: str, y: str) -> Dataset:
    table = arrays.with_target(_counted(Path(x)), _counted(Path(y)))
    return encode(table, Reading(), f"{x}, {y}")


def _counted(path: Path) -> Any:
    from gdbench.data import textfile

    with _naming(path):
        content = path.read_text(textfile.survey(path, None).encoding)
        count, *rest = re.split(r"[\s;]+|,(?=\s)", content.strip("\ufeff").strip())
        items = pd.Series([item for item in rest if item], dtype=str)
        if not count.isdecimal() or int(count) != len(items):
            raise InputError(
                f"It must start with the count of its numbers. It starts with {count[:20]!r}, "
                f"and {len(items):,} follow."
            )
        values = cells.numbers(items, cells.marks(items).decimal or ".")
        for item in items[np.isnan(values) & ~items.map(cells.is_missing).astype(bool)]:
            raise InputError(f"{item[:40]!r} is not a number.")
        return values
