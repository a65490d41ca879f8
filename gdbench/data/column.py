"""What one column of a table holds."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from gdbench import words
from gdbench.data import cells
from gdbench.data.table import Reading, Table
from gdbench.errors import InputError
from gdbench.kernels.layout import Array

MOST_LEVELS = 100


class Column(NamedTuple):
    """One column, ready to become features or the target.

    Attributes:
        values: numbers, or indices into `levels`; NaN where a cell is missing.
        unusable: why it cannot be a feature or the target.
        strays: the rows whose cell is a word among numbers.
    """

    values: Array
    levels: tuple[str, ...] = ()
    unusable: str = ""
    strays: Array = np.arange(0)


def opaque_content(column: pd.Series) -> str:
    """What a column holds if that is neither numbers nor text, such as pictures; else empty."""
    if column.dtype.kind not in "OS" or isinstance(column.dtype, pd.StringDtype):
        return ""
    present = column.dropna()
    first = present.iloc[0] if len(present) else None
    if isinstance(first, list | dict | np.ndarray):
        return "nested values"
    # Some programs store text as bytes.
    if isinstance(first, bytes) and not all(map(_is_text, present)):
        return "binary data"
    return ""


def _is_text(cell: object) -> bool:
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else ""
    return not re.search("[\x00-\x08\ufffd]", text)


class ColumnReader:
    """Reads a table's columns as numbers or categories, as far as the user has not said which."""

    def __init__(self, table: Table, reading: Reading) -> None:
        self._table, self._reading = table, reading
        given = reading.missing.split(",") if isinstance(reading.missing, str) else reading.missing
        self._missing = [word.strip().lower() for word in given or ()]
        self._categorical = table.positions(reading.categorical)
        self._numeric = table.positions(reading.numeric)
        if both := [table.label(j) for j in self._numeric if j in self._categorical]:
            raise InputError(f"Both --numeric and --categorical name {words.some(both)}.")
        self._distinct: dict[int, tuple[Array, pd.Series]] = {}

    def _is_numeric(self, j: int) -> bool:
        return self._table.columns[j].dtype.kind in "fiub"

    def _cells(self, j: int) -> tuple[Array, pd.Series]:
        """Each row's index into the column's distinct cells."""
        if j not in self._distinct:
            column = self._table.columns[j]
            if self._is_numeric(j) and j in self._categorical:
                column = column.map(lambda value: f"{value:.15g}")
            codes, distinct = pd.factorize(cells.as_text(column))
            self._distinct[j] = codes, cells.tidy(pd.Series(distinct, dtype=cells.TEXT))
        return self._distinct[j]

    def read(self, j: int) -> Column:
        """Read the column at position `j`."""
        column = self._table.columns[j]
        if content := opaque_content(column):
            return Column(np.where(column.isna(), np.nan, 0), unusable=content)
        if column.dtype.kind in "Mm" and j not in self._categorical:
            return Column(np.where(column.isna(), np.nan, 0), unusable="dates")
        if self._is_numeric(j) and j not in self._categorical:
            return Column(self._without_marked(column.to_numpy(float, na_value=np.nan)))
        codes, text = self._cells(j)
        is_category = j in self._categorical or isinstance(column.dtype, pd.CategoricalDtype)
        if j in self._numeric or not is_category:
            counts = np.bincount(codes, minlength=len(text))
            present = ~text.str.lower().isin([*cells.MISSING_NUMBER, *self._missing]).to_numpy(bool)
            values = np.where(present, cells.numbers(text, self._decimal(j)), np.nan)
            stray = present & np.isnan(values)
            strays, total = counts[stray].sum(), counts[present].sum()
            if 2 * counts[stray & text.str.fullmatch(cells.DATE).to_numpy(bool)].sum() > total:
                return Column(np.where(present, 0, np.nan)[codes], unusable="dates")
            are_few = 2 * strays <= total and (strays <= 0.2 * total or stray.sum() <= 5)
            if are_few or j in self._numeric:
                return Column(
                    self._without_marked(values[codes]), strays=np.flatnonzero(stray[codes])
                )
        return self._categories(j)

    def _without_marked(self, values: Array) -> Array:
        marked = [float(word) for word in self._missing if re.fullmatch(r"-?\d+\.?\d*", word)]
        return np.where(np.isin(values, marked), np.nan, values) if marked else values

    def _categories(self, j: int) -> Column:
        codes, text = self._cells(j)
        folded = text.str.lower()
        folded = folded.mask(folded.isin([*cells.MISSING, *self._missing])).str.removesuffix(".")
        are_numbers = folded.dropna().str.fullmatch(r"-?\d+").all()
        indices, distinct = pd.factorize(
            folded.astype("Float64") if are_numbers else folded, sort=True
        )
        values = np.where(indices < 0, np.nan, indices)[codes]
        rows, count = int(np.isfinite(values).sum()), len(distinct)
        few = count <= MOST_LEVELS and (
            2 * count <= rows or count <= min(10, rows - 1) or count <= 2 == len(codes)
        )
        if not few and j not in self._categorical:
            return Column(values, unusable="free text")
        occurring, first = np.unique(indices, return_index=True)
        return Column(values, tuple(text.iloc[first[occurring >= 0]]))

    def _decimal(self, j: int) -> str:
        """The decimal mark that the column's own cells show, or else the other columns'."""
        table, own = self._table, cells.marks(self._cells(j)[1])
        if self._reading.decimal or own.decimal or not own.doubtful:
            return self._reading.decimal or own.decimal or "."
        others = (k for k in range(len(table.columns)) if not self._is_numeric(k))
        texts = [k for k in others if not opaque_content(table.columns[k])]
        shown = {table.decimal, *(cells.marks(self._cells(k)[1]).decimal for k in texts)} - {None}
        if len(shown) == 1:
            return str(shown.pop())
        if table.separator == "," or ("." in own.doubtful and table.separator != ";" and not shown):
            return "."
        raise InputError(
            f"In the column {table.names[j]}, {own.doubtful!r} may have a decimal mark or a "
            "thousands separator. Name the decimal mark: --decimal . or --decimal ,"
        )

    def stray_error(self, j: int, rows: Array) -> InputError:
        """The error for words in these rows of a column of numbers."""
        table, name = self._table, self._table.names[j]
        found = [
            f"{str(table.columns[j].iloc[i])[:40]!r} (line {table.lines[i]})" for i in rows[:5]
        ]
        rest = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
        garbled = "" if "".join(found).isascii() else " If they are garbled, name the --encoding."
        return InputError(
            f"The column {name} holds numbers, but for {words.some(found)}{rest}.\n"
            "Correct those cells, have their rows left out with --missing WORD, or name the "
            "column in --drop or --categorical. If one is a header, give its line with --header."
            + garbled
        )
