"""Finds the runs in a table that has a row for each step that was logged."""

import collections
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from gdbench.data import cells, sources
from gdbench.data.table import Reading
from gdbench.data.textfile import open_bytes
from gdbench.errors import InputError
from gdbench.kernels.layout import Array
from gdbench.logs import names
from gdbench.results.logged import Points

_NOT_FINITE = {"nan": math.nan, "-nan": math.nan} | {
    sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}


class Column(NamedTuple):
    """A column's numbers, and the cells that are filled: NaN is a value, and a gap is none."""

    values: Array
    filled: Array


class TableRun(NamedTuple):
    """One run of a table. `label` tells it from the others, and is empty if there are none."""

    label: str
    params: dict[str, str]
    metrics: dict[str, Points]


def read(path: Path) -> list[TableRun]:
    """The runs in a file that the data reader can open: text, Parquet or a workbook."""
    table = sources.read_table(path, Reading(as_text=True))
    headers = ["step", "loss"] if table.names == ["1", "2"] else table.names
    frame = pd.DataFrame(dict(zip(headers, map(_stripped, table.columns), strict=True)))
    if table.separator and _is_cut_off(path) and frame.iloc[-1:, -1].isna().all():
        frame = frame.iloc[:-1]
    return _runs_of(frame, table.decimal)


def _stripped(column: pd.Series) -> pd.Series:
    return column.str.strip() if isinstance(column.dtype, pd.StringDtype) else column


def _is_cut_off(path: Path) -> bool:
    """Whether a text file ends in the middle of a line, as after a crash."""
    with open_bytes(path) as stream:
        (last_line,) = collections.deque(stream, maxlen=1)
    return not last_line.endswith((b"\n", b"\r", b"\0"))


def _runs_of(frame: pd.DataFrame, decimal: str | None) -> list[TableRun]:
    """The runs in a table. Without a column of steps, the rows are counted."""
    found = {name: _column(frame[name], decimal) for name in frame.columns}
    numeric = {name: column for name, column in found.items() if column is not None}
    step_name = names.step_column(numeric)
    steps = numeric[step_name].values if step_name else np.arange(float(len(frame)))
    rows = np.flatnonzero(np.isfinite(steps))
    if not len(rows):
        raise InputError("It has no rows of logged values.")
    if (steps[rows] % 1).any():  # Fractions of an epoch.
        steps = pd.Series(steps).rank(method="dense").to_numpy()
    others = frame[[name for name in frame.columns if not names.is_progress(name)]].iloc[rows]
    keys = _run_keys(others, steps[rows])
    grouped = others.groupby(keys or np.zeros(len(rows)), sort=False, dropna=False)
    runs = []
    for part in grouped.indices.values():
        params, own = _constants(others.iloc[part]), rows[part]
        columns = {name: numeric[name] for name in others.columns if name in numeric}
        metrics = {
            name: _points(numeric, name, steps, own)
            for name, column in columns.items()
            if column.filled[own].any()
        }
        # The text may have a decimal comma.
        params |= {name: f"{metrics[name].values[0]:.15g}" for name in params if name in metrics}
        label = ", ".join(
            params.get(key, "") if names.is_run_column(key) else f"{key}={params.get(key, '')}"
            for key in keys
        )
        runs.append(TableRun(label, params, metrics))
    return runs


def _column(column: pd.Series, decimal: str | None) -> Column | None:
    """None for a column that is not mostly numbers."""
    if column.dtype.kind in "fiu":
        return Column(column.to_numpy(float, na_value=np.nan), column.notna().to_numpy(bool))
    text = cells.tidy(cells.as_text(column))
    special = text.str.lower().astype(object).map(_NOT_FINITE.get)
    is_special = text.str.lower().isin(list(_NOT_FINITE)).to_numpy(bool)
    values = cells.numbers(text, decimal or cells.marks(text).decimal or ".")
    filled = is_special | ~np.isnan(values)
    values[is_special] = special[is_special].to_numpy(float)
    strays = ~filled & ~text.str.lower().isin(cells.MISSING_NUMBER).to_numpy(bool)
    return Column(values, filled) if filled.sum() > strays.sum() else None


def _run_keys(others: pd.DataFrame, steps: Array) -> list[str]:
    """The columns that tell runs apart: each of their values is there from the first step on."""
    keys = [
        name
        for name in others.columns
        if names.is_run_column(name) and 1 < others[name].nunique() < len(others)
    ]
    at_start = steps == steps.min()
    for name in others.columns:
        # Columns are added only while two rows of one run still share a step.
        if not others[keys].assign(**{"": steps}).duplicated().any():
            break
        column = others[name]
        is_setting = column.notna().all() and column.isin(column[at_start]).all()
        if is_setting and column.nunique() > 1 and not names.other_losses([name]):
            keys.append(name)
    return list(dict.fromkeys(keys))


def _constants(part: pd.DataFrame) -> dict[str, str]:
    """The columns with one value in every row of a run, other than a loss that never moved."""
    return {
        str(name): str(column.iloc[0]).strip()
        for name, column in part.items()
        if column.notna().all() and column.nunique() == 1 and not names.other_losses([str(name)])
    }


def _points(columns: dict[str, Column], name: str, steps: Array, rows: Array) -> Points:
    """pandas and spreadsheets write NaN as an empty cell.

    So where a column is full until it is empty for good, and no other column takes over, the
    empty cells are NaN. Elsewhere they are steps at which this metric was not logged.
    """
    filled = columns[name].filled[rows]
    count = int(filled.sum())
    if 0 < count < len(rows) and filled[:count].all():
        takes_over = any(
            other.filled[rows[count]] and not other.filled[rows[count - 1]]
            for other in columns.values()
        )
        if not takes_over and steps[rows[count]] > steps[rows[count - 1]]:
            filled = np.ones(len(rows), bool)
    return Points(steps[rows[filled]].astype(np.int64), columns[name].values[rows[filled]])
