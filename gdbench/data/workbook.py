"""Spreadsheets."""

import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from gdbench import machine, words
from gdbench.data.cells import TEXT
from gdbench.data.header import filled, find_header
from gdbench.data.table import Reading, Table
from gdbench.errors import InputError, unknown

_FIRST_ROWS = 300


def _text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _column(cells: tuple[Any, ...]) -> pd.Series:
    if all(isinstance(cell, float | int) or cell == "" for cell in cells):
        return pd.Series([np.nan if cell == "" else cell for cell in cells], dtype=float)
    return pd.Series(list(map(_text, cells)), dtype=TEXT)


def _rows(book: CalamineWorkbook, sheet: str) -> list[list[Any]]:
    return book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)


def _first_rows(rows: list[list[Any]]) -> list[list[str]]:
    return [list(map(_text, row)) for row in rows[:_FIRST_ROWS]]


def _chosen_sheet(book: CalamineWorkbook, wanted: str | None) -> tuple[str, list[list[Any]]]:
    """The name and rows of the sheet that the user named, or of the first visible table."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    hidden = [sheet.name for sheet in sheets if sheet.name not in visible]
    if wanted is not None:
        # A number counts the tabs that the user sees.
        known = {str(i + 1): name for i, name in enumerate(visible)}
        known |= {name.strip().casefold(): name for name in hidden + visible}
        if (name := known.get(wanted.strip().casefold())) is None:
            raise unknown("sheet", wanted, visible + hidden)
        return name, _rows(book, name)
    for name in visible:
        rows = _rows(book, name)
        if sum(filled(row) > 1 for row in _first_rows(rows)) > 1:
            return name, rows
    others = f" Name a hidden one with --sheet: {words.some(hidden)}." if hidden else ""
    raise InputError(f"No visible sheet holds a table with two columns and rows of data.{others}")


def read(path: Path, reading: Reading) -> Table:
    """Read one sheet of a workbook."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        machine.require_memory(4.0 * size, f"Reading {path.name}", "Save it as CSV or Parquet.")
    try:
        book = CalamineWorkbook.from_path(path)
        name, rows = _chosen_sheet(book, reading.sheet)
    except CalamineError as error:
        raise InputError(f"It cannot be opened as a workbook: {error}") from None
    first = _first_rows(rows)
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
