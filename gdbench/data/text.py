"""Delimited and aligned text."""

import contextlib
import io
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gdbench.data import cells
from gdbench.data.header import Cells, find_header
from gdbench.data.separator import SPACES, WIDE_SPACES, first_rows
from gdbench.data.table import Reading, Table, frame_of, require_room
from gdbench.data.textfile import Text, open_bytes
from gdbench.errors import InputError

_PLAIN_MISSING = ["", "NA", "N/A", "n/a", "?", "NaN", "nan", "null", "NULL", "#N/A"]


def read(text: Text, reading: Reading) -> Table:
    """Read a text table, finding out whatever `reading` does not say of its layout."""
    separator, rows = first_rows(text.first_lines, reading.separator)
    names, start, notes = find_header(rows, reading.header)
    while start < len(rows) and not rows[start]:  # The header may go on for several lines.
        start += 1
    require_room(text.lines, len(names))
    decimal, plain = _plain_columns(rows[start:], len(names), reading.decimal)
    plain = [] if reading.as_text else plain
    width = max(len(names), *map(len, rows[start:]), 0)
    # After semicolons, a point that first appears far down the file may mark thousands.
    expected = decimal or ("," if separator == ";" else ".")
    frame = _without_remarks(_parse(text, separator, start, width, plain, expected))
    numbers = np.arange(len(frame)) + start + 1
    _check_extra_cells(frame, len(names), numbers, separator)
    if separator in (SPACES, WIDE_SPACES):
        # In a short row there is no telling which cell is the missing one.
        short = frame[len(names) - 1].isna() & frame[0].notna()
        if short.any():
            frame.loc[short, 1:] = np.nan
    if not "".join(text.first_lines).isascii():
        notes.append(f"read as {text.encoding.lower()}")
    return Table(names, [frame[j] for j in range(len(names))], numbers, notes, separator, decimal)


def _plain_columns(
    rows: list[Cells], width: int, decimal: str | None
) -> tuple[str | None, list[int]]:
    """The decimal mark if these rows show it, and the columns that hold nothing but numbers."""
    columns = [[row[j].strip() for row in rows if len(row) >= width] for j in range(width)]
    sample = [cell for column in columns[:200] for cell in column]
    seen = cells.marks(pd.Series(sample, dtype=cells.TEXT))
    decimal = decimal or (None if seen.point and seen.comma else seen.decimal)
    fraction = rf"([{decimal}]\d*)?" if decimal else ""
    missing = "|".join(map(re.escape, _PLAIN_MISSING))
    is_plain = re.compile(rf"[-+]?\d+{fraction}([eE][-+]?\d+)?|{missing}").fullmatch
    return decimal, [j for j, own in enumerate(columns) if any(own) and all(map(is_plain, own))]


def _parse(
    text: Text, separator: str, start: int, width: int, plain: list[int], decimal: str
) -> pd.DataFrame:
    """Columns that began with plain numbers are read as numbers, unless they go on otherwise."""
    if plain and separator != WIDE_SPACES:
        with contextlib.suppress(pa.ArrowInvalid), open_bytes(text.path) as stream:
            types = {str(j): pa.string() for j in range(width)} | {
                str(j): pa.float64() for j in plain
            }
            found = pyarrow.csv.read_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    skip_rows=start,
                    column_names=list(types),
                    encoding=text.encoding.lower().removesuffix("-sig"),
                    block_size=max(2**20, 4096 * width),
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=" " if separator == SPACES else separator, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=types, null_values=_PLAIN_MISSING, decimal_point=decimal
                ),
            )
            return frame_of(found).set_axis(range(width), axis=1)
        with contextlib.suppress(ValueError):
            return _parse_slowly(text, separator, start, width, plain, decimal)
    return _parse_slowly(text, separator, start, width, [], decimal)


def _parse_slowly(
    text: Text, separator: str, start: int, width: int, plain: list[int], decimal: str
) -> pd.DataFrame:
    """pandas takes what pyarrow does not: runs of spaces, and rows that are short."""
    # One column more than expected, or pandas would take the first for an index.
    types: Any = dict.fromkeys(range(width + 1), cells.TEXT) | dict.fromkeys(plain, float)
    missing: Any = {j: _PLAIN_MISSING if j in plain else [""] for j in types}
    with io.TextIOWrapper(open_bytes(text.path), text.encoding) as stream:
        for _ in range(start):
            stream.readline()
        frame: pd.DataFrame = pd.read_csv(
            stream,
            sep=separator,
            header=None,
            names=list(range(width + 1)),
            dtype=types,
            decimal=decimal,
            keep_default_na=False,
            na_values=missing,
            skip_blank_lines=False,
            skipinitialspace=True,
            engine="python" if separator == WIDE_SPACES else "c",
        )
    return frame


def _without_remarks(frame: pd.DataFrame) -> pd.DataFrame:
    """Empty the rows that start with #, such as comments between the rows of data."""
    first = frame[0]
    if first.dtype.kind != "O":
        return frame
    return frame.mask(cells.as_text(first).str.match(r"#(\s|$)").astype(bool), axis=0)


def _check_extra_cells(frame: pd.DataFrame, width: int, lines: Any, separator: str) -> None:
    for _, column in frame.iloc[:, width:].items():
        extra = (cells.as_text(column).str.strip() != "").to_numpy(bool)
        if extra.any():
            mark = "a space" if separator in (SPACES, WIDE_SPACES) else repr(separator)
            raise InputError(
                f"Line {lines[extra.argmax()]} has more than the table's {width} cells. Put quotes "
                f"around a cell that contains {mark}, or name the right --separator."
            )
