"""Chooses a table's rows and columns, and turns them into a dataset."""

import re
import shlex

import numpy as np

from gdbench import words
from gdbench.data import cells, names
from gdbench.data.column import Column, ColumnReader, opaque_content
from gdbench.data.dataset import LARGEST, Dataset
from gdbench.data.features import feature_matrix
from gdbench.data.table import Reading, Table
from gdbench.data.target import examined
from gdbench.errors import InputError
from gdbench.kernels.layout import Array

_SUMMARY = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average)\s*:?", re.IGNORECASE)
_ROW_NUMBER = "a row number"


def encode(table: Table, reading: Reading, source: str) -> Dataset:
    """Turn a table into a dataset, with a note of everything that was left out or is doubtful."""
    reader, notes = ColumnReader(table, reading), list(table.notes)
    dropped, asked = table.positions(reading.drop), table.positions(reading.features)
    named = [] if reading.target is None else [table.position(reading.target)]
    present = [j for j, header in enumerate(table.headers) if not _is_padding(table, j, header)]
    if not present or not len(table.lines):
        raise InputError("The table has no rows of data.")
    (target,) = named or [j for j in present if j not in dropped][-1:] or present[-1:]
    if target in asked or target in dropped:
        raise InputError(
            f"{table.names[target]} is the target, so it cannot be in --features or --drop. "
            "Name the target with --target."
        )
    rows = _data_rows(table, present, notes)
    chosen = [j for j in asked or present if j != target and j not in dropped]
    columns = {j: reader.read(j) for j in [*chosen, target]}
    reasons = {j: column.unusable for j, column in columns.items() if column.unusable}
    if unusable := [j for j in [target, *asked] if j in reasons]:
        raise _unusable_error(table, unusable[0], reasons[unusable[0]], unusable[0] == target)
    numeric = table.positions(reading.numeric)
    unsettled = [j for j in chosen if j not in numeric + table.positions(reading.categorical)]
    unasked = [] if asked else unsettled
    reasons |= {
        j: _ROW_NUMBER for j in unasked if names.is_identifier(table.headers[j], columns[j])
    }
    used = {j: column for j, column in columns.items() if j not in reasons}
    if len(used) < 2:
        raise _no_feature_error(table, target, reasons)
    for j, column in used.items():
        if len(strays := column.strays[rows[column.strays]]):
            raise reader.stray_error(j, strays)
    if reasons:
        left_out = [f"column {table.names[j]} ({reason})" for j, reason in sorted(reasons.items())]
        notes.append(f"left out: {words.some(left_out)}")
    for j in unsettled:
        if note := names.postal_code_note(table.names[j], columns[j]):
            notes.append(note)
        elif not asked and j in used and _is_counter(columns[j], rows):
            notes.append(names.counter_note(table.names[j]))
    kept = _complete_rows(table, used, rows, notes)

    y, classes = _compact(used.pop(target), kept)
    if len(classes) == 1:
        raise InputError(f"The target {table.names[target]} is {classes[0]!r} in every row.")
    x, features, first_levels = feature_matrix(table, used, kept)
    lines = table.lines[kept]
    dataset = Dataset(
        x, y, features, table.names[target], classes, first_levels, lines, tuple(notes), source
    )
    return examined(checked(dataset), target in numeric)


def _is_counter(column: Column, rows: Array) -> bool:
    return not column.levels and names.counts_rows(
        column.values if rows.all() else column.values[rows]
    )


def _unusable_error(table: Table, j: int, reason: str, is_target: bool) -> InputError:
    role, flag = ("the target", "--target") if is_target else ("a feature", "--features")
    as_categories = ", or name it in --categorical" if reason == "free text" else ""
    return InputError(
        f"The column {table.names[j]} holds {reason}, so it cannot be {role}. Name another with "
        f"{flag}{as_categories}.\nThe columns are: {words.some(table.names, 40)}"
    )


def _no_feature_error(table: Table, target: int, reasons: dict[int, str]) -> InputError:
    lines = [f"There is no feature beside the target {table.label(target)}."]
    for j, reason in list(reasons.items())[:5]:
        name = shlex.quote(table.names[j])
        remedy = {
            _ROW_NUMBER: f"To use it as a feature, add --features {name}",
            "free text": f"To make each of its values a category, add --categorical {name}",
            "dates": "Turn them into numbers, such as days since the first, or make each a "
            f"category with --categorical {name}",
        }.get(reason, "Save its numbers as columns of their own.")
        lines.append(f"Column {table.names[j]} holds {reason}, and was left out. {remedy}")
    if not reasons:
        lines.append("Keep another column, or name another --target.")
    return InputError("\n".join(lines))


def checked(dataset: Dataset) -> Dataset:
    """The dataset, unless it has too few rows or numbers of an impossible size."""
    if len(dataset.y) < 2:
        raise InputError(f"It has {words.count(len(dataset.y), 'usable row')}, and needs two.")
    if dataset.is_sparse:
        sizes = abs(dataset.x).max(axis=0).toarray()
    else:
        sizes = np.maximum(dataset.x.max(axis=0), -dataset.x.min(axis=0))
    sizes = np.append(sizes, abs(dataset.y).max())
    for name, size in zip((*dataset.features, dataset.target), sizes.tolist(), strict=True):
        if size and not 1 / LARGEST < size < LARGEST:
            raise InputError(
                f"The column {name} has values of about {size:.0e}, whose squares float64 cannot "
                "hold. Change its units."
            )
    return dataset


def _is_blank(table: Table, j: int) -> Array:
    column = table.columns[j]
    if column.dtype.kind != "O" or opaque_content(column):
        return column.isna().to_numpy(bool)
    return (cells.as_text(column).str.strip() == "").to_numpy(bool)


def _is_padding(table: Table, j: int, header: str) -> bool:
    """An empty column with no name of its own, as a trailing separator leaves."""
    is_unnamed = header.strip() in ("", str(j + 1)) or header.startswith("Unnamed: ")
    return is_unnamed and bool(_is_blank(table, j).all())


def _data_rows(table: Table, present: list[int], notes: list[str]) -> Array:
    """All but empty rows, and the totals and remarks under the table."""
    counts = np.zeros(len(table.lines), np.int32)
    for j in present:
        counts += ~_is_blank(table, j)
    rows: Array = counts > 0
    first = table.columns[present[0]]
    for i in np.flatnonzero(rows)[:-11:-1]:
        cell = first.iloc[i]
        is_remark = counts[i] == 1 and isinstance(cell, str) and re.search(r"[^\W\d_]{2}", cell)
        is_summary = isinstance(cell, str) and _SUMMARY.fullmatch(cell.strip())
        if not (is_remark or (is_summary and (first == cell).sum() == 1)):
            break
        rows[i] = False
        notes.append(f"line {table.lines[i]}, under the table, is not data")
    return rows


def _complete_rows(table: Table, used: dict[int, Column], rows: Array, notes: list[str]) -> Array:
    kept, gaps = rows.copy(), {}
    for j, column in used.items():
        finite = np.isfinite(column.values)
        gaps[j] = np.count_nonzero(rows & ~finite)
        kept &= finite
    total, lost = int(rows.sum()), int(rows.sum() - kept.sum())
    worst = sorted((j for j in gaps if gaps[j]), key=lambda j: -gaps[j])
    if 2 * lost > total:
        counted = words.some([f"{table.label(j)} in {gaps[j]:,}" for j in worst], 4)
        raise InputError(
            f"{lost:,} of {total:,} rows have a missing cell: {counted}. "
            "Leave such a column out with --drop, or fill it in."
        )
    if lost:
        where = words.some([table.label(j) for j in worst], 4)
        notes.insert(
            0, f"{words.count(lost, 'row')} left out for a missing or infinite value in {where}"
        )
    return kept


def _compact(column: Column, kept: Array) -> tuple[Array, tuple[str, ...]]:
    """The kept rows' values, and the levels that occur among them."""
    values = column.values if kept.all() else column.values[kept]
    if not column.levels:
        return np.ascontiguousarray(values, float), ()
    occurring, indices = np.unique(values, return_inverse=True)
    return indices.astype(float), tuple(column.levels[int(level)] for level in occurring)
