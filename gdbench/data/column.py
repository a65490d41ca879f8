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
_SAYS_ID = re.compile(
    r"(?i:|(.*[\W_])?id|id[\W_].*|index|idx|unnamed: 0(\.\d)?|rownames?)|.*[a-z](Id|ID)"
)


class Column(NamedTuple):
    """
    Attributes:
        values: numbers, or indices into `levels`; NaN where a cell is missing.
        unusable: why it cannot be a feature or the target.
        strays: the rows whose cell is a word among numbers.
    """

    values: Array
    levels: tuple[str, ...] = ()
    unusable: str = ""
    strays: Array = np.arange(0)


def is_identifier(header: str, column: Column) -> bool:
    if column.levels or column.unusable or not _SAYS_ID.fullmatch(header.strip()):
        return False
    present = column.values[np.isfinite(column.values)]
    return bool((present % 1 == 0).all()) and len(np.unique(present)) == len(present)


class ColumnReader:
    def __init__(self, table: Table, reading: Reading) -> None:
        self._table, self._reading = table, reading
        given = reading.missing.split(",") if isinstance(reading.missing, str) else reading.missing
        self._missing = [word.strip().lower() for word in given or ()]
        self._categorical = table.positions(reading.categorical)
        self._distinct: dict[int, tuple[Array, pd.Series]] = {}

    def _is_numeric(self, j: int) -> bool:
        return self._table.columns[j].dtype.kind in "fiub"

    def _cells(self, j: int) -> tuple[Array, pd.Series]:
        """Each row's index into the column's distinct cells."""
        if j not in self._distinct:
            column = self._table.columns[j]
            if self._is_numeric(j) and j in self._categorical:
                column = column.map(lambda value: f"{value:.15g}")
            codes, distinct = pd.factorize(column.astype(str).fillna(""))
            self._distinct[j] = codes, cells.tidy(pd.Series(distinct, dtype=str))
        return self._distinct[j]

    def read(self, j: int) -> Column:
        column = self._table.columns[j]
        if column.dtype.kind in "Mm":
            return Column(np.where(column.isna(), np.nan, 0), unusable="dates")
        if self._is_numeric(j) and j not in self._categorical:
            return Column(self._without_marked(column.to_numpy(float, na_value=np.nan)))
        codes, text = self._cells(j)
        if j not in self._categorical and not isinstance(column.dtype, pd.CategoricalDtype):
            counts = np.bincount(codes, minlength=len(text))
            present = ~text.str.lower().isin([*cells.MISSING_NUMBER, *self._missing]).to_numpy()
            values = np.where(present, cells.numbers(text, self._decimal(j)), np.nan)
            stray = present & np.isnan(values)
            strays, total = counts[stray].sum(), counts[present].sum()
            if 2 * counts[stray & text.str.fullmatch(cells.DATE).to_numpy()].sum() > total:
                return Column(np.where(present, 0, np.nan)[codes], unusable="dates")
            if 2 * strays <= total and (strays <= 0.2 * total or stray.sum() <= 5):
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
        indices, distinct = pd.factorize(folded.astype(float) if are_numbers else folded, sort=True)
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
        """By the column's own cells, or else by the other columns'."""
        table, own = self._table, cells.marks(self._cells(j)[1])
        if self._reading.decimal or own.decimal or not own.doubtful:
            return self._reading.decimal or own.decimal or "."
        texts = [k for k in range(len(table.columns)) if not self._is_numeric(k)]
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
        table, name = self._table, self._table.names[j]
        found = [
            f"{str(table.columns[j].iloc[i])[:40]!r} (line {table.lines[i]})" for i in rows[:5]
        ]
        rest = f" and {len(rows) - 5:,} more" if len(rows) > 5 else ""
        return InputError(
            f"The column {name} holds numbers, but for {words.some(found)}{rest}.\n"
            "Correct those cells, have their rows left out with --missing WORD, or name the "
            "column in --drop or --categorical. If one is a header, give its line with --header."
        )
