"""Spreadsheets."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook

from gdbench import machine
from gdbench.data.header import filled, find_header
from gdbench.data.table import Reading, Table
from gdbench.errors import InputError, unknown

_FIRST_ROWS = 300


def _text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _column(cells: tuple[Any, ...]) -> pd.Series:
    if all(isinstance(cell, float | int) or cell == "" for cell in cells):
        return pd.Series([np.nan if cell == "" else cell for cell in cells], dtype=float)
    return pd.Series(list(map(_text, cells)), dtype=str)


def read(path: Path, reading: Reading) -> Table:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        machine.require_memory(4.0 * size, f"Reading {path.name}", "Save it as CSV or Parquet.")
    try:
        book = CalamineWorkbook.from_path(path)
        names = book.sheet_names
        if reading.sheet is not None:
            wanted = reading.sheet.strip().casefold()
            names = [n for i, n in enumerate(names) if wanted in (n.strip().casefold(), str(i + 1))]
            if not names:
                raise unknown("sheet", reading.sheet, book.sheet_names)
            names.sort(key=lambda name: name.strip().casefold() != wanted)
        for name in names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False)
            first = [list(map(_text, row)) for row in rows[:_FIRST_ROWS]]
            if sum(filled(row) > 1 for row in first) > 1:
                break
    except CalamineError as error:
        raise InputError(f"It cannot be opened as a workbook: {error}") from None
    margin = min(
        (next(j for j, c in enumerate(row) if c.strip()) for row in first if filled(row) > 1),
        default=0,
    )
    headers, start, notes = find_header([row[margin:] for row in first], reading.header)
    columns = [_column(cells) for cells in zip(*rows[start:], strict=True)][margin:]
    if len(book.sheet_names) > 1:
        notes.append(f"sheet {name}")
    if not columns:
        raise InputError("The table has no rows of data.")
    return Table(headers, columns, np.arange(start, len(rows)) + 1, notes, decimal=".")
