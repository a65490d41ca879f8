"""Parquet files, and folders of them as Spark, Dask and pandas write."""

import re
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from gdbench.data.table import Table, frame_of, require_room
from gdbench.errors import InputError

SUFFIXES = (".parquet", ".pq")


def read_file(path: Path) -> Table:
    """Read one Parquet file."""
    with parquet.ParquetFile(path, pre_buffer=False) as file:
        require_room(file.metadata.num_rows, file.metadata.num_columns)
        return Table.from_frame(frame_of(file.read()))


def read_folder(folder: Path) -> Table:
    """Read a folder's Parquet files as one table. A subfolder named `key=value` adds a column."""
    from pyarrow import dataset

    files = sorted((str(path) for path in folder.rglob("*") if _is_part(path, folder)), key=_order)
    if not files:
        raise InputError("This folder holds no Parquet files. Name a file.")
    parts = dataset.dataset(files, partitioning="hive", partition_base_dir=str(folder))
    try:
        stored = pa.unify_schemas(
            [part.physical_schema for part in parts.get_fragments()], promote_options="permissive"
        )
    except pa.ArrowTypeError as error:
        raise InputError(f"Its files do not hold one table: {error}") from None
    # The folders' keys go first, so that the last column is still the default target.
    keys = [field for field in parts.schema if field.name not in stored.names]
    schema = pa.schema([*keys, *stored], stored.metadata)
    parts = dataset.dataset(files, schema, partitioning="hive", partition_base_dir=str(folder))
    require_room(parts.count_rows(), len(schema))
    return Table.from_frame(frame_of(parts.to_table()))


def _is_part(path: Path, folder: Path) -> bool:
    is_hidden = any(name.startswith((".", "_")) for name in path.relative_to(folder).parts)
    return path.suffix.lower() in SUFFIXES and path.is_file() and not is_hidden


def _order(name: str) -> str:
    """A key that sorts part 10 after part 9."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
