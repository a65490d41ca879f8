"""Delimited and aligned text."""

import contextlib
import csv
import gzip
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

import chardet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gdbench import machine
from gdbench.data import cells
from gdbench.data.header import Cells, filled, find_header, usual_width
from gdbench.data.table import Reading, Table, frame_of, require_room
from gdbench.errors import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030", "big5")
_SPACES, _WIDE_SPACES = r"\s+", r"\s{2,}|\t"
# Where two explain a file equally well, the earlier is the likelier.
_SEPARATORS = ("\t", ";", ",", "|", _SPACES, _WIDE_SPACES)
_NAMED_SEPARATORS = {"tab": "\t", r"\t": "\t", "space": _SPACES, " ": _SPACES}
_BETWEEN_WORDS = re.compile(rb"[\s,;\"]+")
_FIRST_LINES, _BLOCK = 300, 2**20
_PLAIN_MISSING = ["", "NA", "N/A", "n/a", "?", "NaN", "nan", "null", "NULL", "#N/A"]


class Text(NamedTuple):
    """A text file's first lines, and the count of them all."""

    path: Path
    encoding: str
    first_lines: list[str]
    lines: int


def open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def survey(path: Path, encoding: str | None) -> Text:
    """The detector gets the file's unusual words, each once: numbers and repeats mislead it."""
    unusual: dict[bytes, None] = {}
    lines, size = 1, 0
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK):
            block += stream.readline(_BLOCK)
            if len(unusual) < 1000 and not block.isascii():
                unusual |= dict.fromkeys(w for w in _BETWEEN_WORDS.split(block) if not w.isascii())
            if not size and b"\0" in block:  # UTF-16 has no words in single bytes.
                unusual = {block: None}
            lines, size = lines + block.count(b"\n"), size + len(block)
            machine.require_memory(size / 3, f"Reading {path.name}", "Use fewer rows.")
    found = chardet.detect(b" ".join(unusual), include_encodings=_ENCODINGS)
    if not (encoding := encoding or found["encoding"]):
        raise InputError("This is not text, xlsx, Parquet, npy or npz.")
    with io.TextIOWrapper(open_bytes(path), encoding) as text:
        start = text.read(4 * _BLOCK).removeprefix("\ufeff")
    first = start.split("\n", _FIRST_LINES)
    return Text(path, encoding, first[: -1 if len(start) == 4 * _BLOCK else _FIRST_LINES], lines)


def _split(lines: list[str], separator: str) -> Iterator[Cells]:
    """A row for each line. A quoted line break leaves empty rows after its row."""
    if separator == _WIDE_SPACES:
        yield from (re.split(separator, line.strip()) for line in lines)
        return
    if separator == _SPACES:
        lines, separator = [" ".join(line.split()) for line in lines], " "
    reader, done = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    with contextlib.suppress(csv.Error):
        for row in reader:
            yield from [row, *[[]] * (reader.line_num - done - 1)]
            done = reader.line_num


def _fit(lines: list[str], separator: str) -> tuple[bool, float, float]:
    """The right separator gives rows of one width, with much of their text in numbers."""
    rows = [row for row in _split(lines, separator) if filled(row)]
    width = usual_width(rows)
    regular = [row for row in rows if len(row) == width > 1]
    sample = [cell for row in regular[-30:] for cell in row[:200]]
    numeric = sum(len(cell.strip()) for cell in sample if cells.is_number(cell))
    share = len(regular) / max(1, sum(len(row) > 1 for row in rows))
    is_table = share > 0.5 and 3 * len(regular) >= len(rows)
    if separator in (_SPACES, _WIDE_SPACES):
        joined = sum(
            bool(re.search("[,;|]", cell)) and not cells.is_number(cell) for cell in sample
        )
        is_table &= joined < len(regular[-30:])
    return (
        is_table,
        round(share * numeric / max(1, sum(len(cell.strip()) for cell in sample)), 2),
        share,
    )


def read(text: Text, reading: Reading) -> Table:
    lines = list(text.first_lines)
    separator = reading.separator and _NAMED_SEPARATORS.get(reading.separator, reading.separator)
    if lines and (excel := re.fullmatch(r"sep=(.)\s*", lines[0])):
        separator, lines[0] = separator or excel[1], ""
    if separator and len(separator) > 1 and separator != _SPACES:
        raise InputError(f"--separator must be one character, 'tab' or 'space', not {separator!r}.")
    content = [line for line in lines if line.strip()]
    content = [line for line in content if not line.startswith(("#", "%"))] or content
    separator = separator or max(_SEPARATORS, key=lambda candidate: _fit(content, candidate))
    rows = list(_split(lines, separator))
    if separator == _SPACES:
        rows = _with_spaced_names(lines, rows)
    names, start, notes = find_header(rows, reading.header)
    require_room(text.lines, len(names))

    sample = [row for row in rows[start:] if len(row) >= len(names)]
    columns = [[row[j].strip() for row in sample] for j in range(len(names))]
    every = pd.Series([cell for column in columns[:200] for cell in column], dtype=str)
    seen = cells.marks(every)
    decimal = reading.decimal or (None if seen.point and seen.comma else seen.decimal)
    fraction = rf"([{decimal}]\d*)?" if decimal else ""
    is_plain = re.compile(
        rf"-?\d+{fraction}([eE][-+]?\d+)?|" + "|".join(map(re.escape, _PLAIN_MISSING))
    )
    plain = [
        j
        for j, column in enumerate(columns)
        if any(column) and all(map(is_plain.fullmatch, column))
    ]
    width = max(len(names), *map(len, rows[start:]), 0)
    frame = _without_remarks(_parse(text, separator, start, width, plain, decimal or "."))
    numbers = np.arange(len(frame)) + start + 1
    _check_extra_cells(frame, len(names), numbers, separator)
    if separator in (_SPACES, _WIDE_SPACES):
        # In a short row there is no telling which cell is the missing one.
        short = frame[len(names) - 1].isna() & frame[0].notna()
        if short.any():
            frame.loc[short, 1:] = np.nan
    if not "".join(lines).isascii():
        notes.append(f"read as {text.encoding.lower()}")
    return Table(names, [frame[j] for j in range(len(names))], numbers, notes, separator, decimal)


def _with_spaced_names(lines: list[str], rows: list[Cells]) -> list[Cells]:
    """Aligned headers such as `sepal length   sepal width`."""
    width = usual_width(rows)
    wide = _split(lines, _WIDE_SPACES)
    return [
        other
        if len(row) > width
        and width - 1 <= len(other) <= width
        and not any(map(cells.is_number, row))
        else row
        for row, other in zip(rows, wide, strict=False)
    ]


def _parse(
    text: Text, separator: str, start: int, width: int, plain: list[int], decimal: str
) -> pd.DataFrame:
    """Columns that began with plain numbers are read as numbers, unless they go on otherwise."""
    if plain and separator != _WIDE_SPACES:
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
                    block_size=max(_BLOCK, 4096 * width),
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=" " if separator == _SPACES else separator, ignore_empty_lines=False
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
    types: Any = dict.fromkeys(range(width + 1), "str") | dict.fromkeys(plain, float)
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
            engine="python" if separator == _WIDE_SPACES else "c",
        )
    return frame


def _without_remarks(frame: pd.DataFrame) -> pd.DataFrame:
    """Lines that start with #, such as comments between the rows."""
    first = frame[0]
    if not isinstance(first.dtype, pd.StringDtype):
        return frame
    return frame.mask(first.str.match(r"#(\s|$)").fillna(False), axis=0)


def _check_extra_cells(frame: pd.DataFrame, width: int, lines: Any, separator: str) -> None:
    for _, column in frame.iloc[:, width:].items():
        extra = column.fillna("").str.strip() != ""
        if extra.any():
            mark = "a space" if separator in (_SPACES, _WIDE_SPACES) else repr(separator)
            raise InputError(
                f"Line {lines[extra.argmax()]} has more than the table's {width} cells. Put quotes "
                f"around a cell that contains {mark}, or name the right --separator."
            )
