"""The results table, and its files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from gdbench.results.columns import (
    CURVE_COLUMNS,
    LIST_COLUMNS,
    LOGGED_COLUMNS,
    NUMBER_COLUMNS,
    RESULT_COLUMNS,
    TEXT_COLUMNS,
    Row,
    blank,
    cells,
    check_format,
    is_metric,
    is_setting,
)

_LEADING = ("dataset", "model", "optimizer", "lr", "iterations", "outcome", "stable")
_TEXT = ("outcome", "trial_id", "problem_id", "run_id", *TEXT_COLUMNS)
_CSV_ROWS = 5000
# A spreadsheet runs a cell that starts so as a formula.
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def from_rows(rows: Sequence[Row]) -> pd.DataFrame:
    """The results table of these rows."""
    listed = list(map(cells, rows))
    others = sorted(set().union(*listed) - set(RESULT_COLUMNS))
    metrics = [key for key in others if is_metric(key)]
    logged = [key for key in LOGGED_COLUMNS if key in others]
    order = [*_LEADING, *logged, *NUMBER_COLUMNS, *metrics, *TEXT_COLUMNS, *others, *RESULT_COLUMNS]
    columns: dict[str, Any] = {
        key: [row.get(key) for row in listed] for key in dict.fromkeys(order)
    }
    texts = [key for key, values in columns.items() if _is_text(key, values)]
    # A conversion to text costs the same for one column as for all.
    whole, count = _text([value for key in texts for value in columns[key]]), len(listed)
    made = {key: whole[place * count : (place + 1) * count] for place, key in enumerate(texts)}
    return pd.DataFrame(
        {
            key: made[key] if key in made else _column(key, values)
            for key, values in columns.items()
        },
        copy=False,
    )


def _is_text(key: str, values: list[Any]) -> bool:
    if key in NUMBER_COLUMNS or key in LIST_COLUMNS:
        return False
    return key in _TEXT or set(map(type, values)) - {type(None)} == {str}


def _column(key: str, values: list[Any]) -> Any:
    if key in NUMBER_COLUMNS or is_metric(key):
        return np.array(values, float)
    if key in LIST_COLUMNS:
        return np.fromiter(values, object, len(values))
    kinds = set(map(type, values))
    if kinds in ({bool}, {int}):
        return np.array(values)
    return np.array(values, float if kinds <= {int, float, type(None)} else object)


def _text(values: list[Any]) -> Any:
    """Values as text. Before pandas 3, only a new Series keeps None from becoming "None"."""
    return pd.Series(values, dtype="str").array


def to_rows(table: pd.DataFrame) -> list[Row]:
    """The inverse of `from_rows`: a setting that a trial does not have is None."""
    columns = {}
    for key, column in table.items():
        values = column.tolist()
        if key not in NUMBER_COLUMNS and key not in LIST_COLUMNS and column.hasnans:
            values = [None if value != value else value for value in values]
        columns[str(key)] = values
    rows = zip(*columns.values(), strict=True)
    return [cast(Row, dict(zip(columns, row, strict=True))) for row in rows]


def settings_of(table: pd.DataFrame) -> list[str]:
    """The names of the columns that say what was run."""
    return [key for key in table.columns if is_setting(key)]


def write_parquet(table: pd.DataFrame, path: Path) -> None:
    """Parquet has one type a column, so `batch_size` is text where it is both full and a number."""
    mixed = [key for key in settings_of(table) if table[key].dtype == object]
    table.assign(**{key: _text(table[key].tolist()) for key in mixed}).to_parquet(path, index=False)


def read_parquet(path: Path) -> pd.DataFrame:
    """A table of any format, with the columns that its format lacked left empty."""
    table = pd.read_parquet(path)
    check_format(int(table["format_version"].max()), str(path.name))
    for key, empty in blank().items():
        if key not in table:
            values = [empty] * len(table)
            table[key] = _text(values) if key in _TEXT else _column(key, values)
    sizes = table.get("batch_size")
    if sizes is not None and sizes.dtype.kind == "O" and (sizes != "full").any():
        table["batch_size"] = np.array([int(s) if str(s).isdecimal() else s for s in sizes], object)
    return table


def write_csv(table: pd.DataFrame, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for start in range(0, len(table), _CSV_ROWS):
            _flat(table.iloc[start : start + _CSV_ROWS]).to_csv(file, index=False, header=not start)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    flat = table.drop(columns=list(CURVE_COLUMNS), errors="ignore")
    for key in [key for key in flat if flat[key].dtype.kind == "O" and key != "weights"]:
        texts = [cell for cell in flat[key].unique() if isinstance(cell, str)]
        if formulas := {text: f"'{text}" for text in texts if text.startswith(_FORMULA)}:
            flat[key] = flat[key].replace(formulas)
    if "weights" in flat:
        flat["weights"] = [str(weights.tolist()) for weights in flat["weights"]]
    return flat
