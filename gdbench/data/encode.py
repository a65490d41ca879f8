"""Chooses a table's rows and columns, and turns them into a dataset."""

import re

import numpy as np

from gdbench import machine, words
from gdbench.data.column import Column, ColumnReader, is_identifier
from gdbench.data.dataset import Dataset
from gdbench.data.table import Reading, Table, require_room
from gdbench.errors import InputError
from gdbench.kernels.layout import Array

_SUMMARY = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average)\s*:?", re.IGNORECASE)
# The square of a larger number, summed over the rows, may overflow.
LARGEST = 1e140


def encode(table: Table, reading: Reading, source: str) -> Dataset:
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
    for j in (j for j in [target, *asked] if j in reasons):
        role = "the target" if j == target else "a feature"
        raise InputError(
            f"The column {table.names[j]} holds {reasons[j]}, so it cannot be {role}. Name "
            f"another with {'--target' if j == target else '--features'}, or name it in "
            f"--categorical.\nThe columns are: {words.some(table.names, 40)}"
        )
    if not asked:
        reasons |= {
            j: "a row number" for j in chosen if is_identifier(table.headers[j], columns[j])
        }
    used = {j: column for j, column in columns.items() if j not in reasons}
    if len(used) < 2:
        why = "".join(
            f" {table.names[j]} holds {reason}." for j, reason in list(reasons.items())[:5]
        )
        raise InputError(f"There is no feature beside the target {table.names[target]}.{why}")
    for j, column in used.items():
        if len(strays := column.strays[rows[column.strays]]):
            raise reader.stray_error(j, strays)
    if reasons:
        left_out = [f"{table.names[j]} ({reason})" for j, reason in sorted(reasons.items())]
        notes.append(f"columns left out: {words.some(left_out)}")
    kept = _complete_rows(table, used, rows, notes)

    y, classes = _compact(used.pop(target), kept)
    if len(classes) == 1:
        raise InputError(f"The target {table.names[target]} is {classes[0]!r} in every row.")
    x, names, first_levels = _features(table, used, kept)
    lines = table.lines[kept]
    dataset = Dataset(
        x, y, names, table.names[target], classes, first_levels, lines, tuple(notes), source
    )
    return _checked(dataset)


def _checked(dataset: Dataset) -> Dataset:
    if len(dataset.y) < 2:
        raise InputError(f"It has {words.count(len(dataset.y), 'usable row')}, and needs two.")
    sizes = np.append(
        np.maximum(dataset.x.max(axis=0), -dataset.x.min(axis=0)), abs(dataset.y).max()
    )
    for name, size in zip((*dataset.features, dataset.target), sizes.tolist(), strict=True):
        if size and not 1 / LARGEST < size < LARGEST:
            raise InputError(
                f"The column {name} has values of about {size:.0e}, whose squares float64 cannot "
                "hold. Change its units."
            )
    return dataset


def _is_blank(table: Table, j: int) -> Array:
    column = table.columns[j]
    blank = (
        column.isna()
        if column.dtype.kind != "O"
        else column.astype(str).fillna("").str.strip() == ""
    )
    return np.asarray(blank)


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
        counted = words.some([f"{table.names[j]} in {gaps[j]:,}" for j in worst], 4)
        raise InputError(
            f"{lost:,} of {total:,} rows have a missing cell: {counted}. "
            "Leave such a column out with --drop, or fill it in."
        )
    if lost:
        where = words.some([table.names[j] for j in worst], 4)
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


def _features(
    table: Table, used: dict[int, Column], kept: Array
) -> tuple[Array, tuple[str, ...], tuple[int, ...]]:
    names: list[str] = []
    places, first_levels = [], []
    for j, column in used.items():
        levels = np.unique(column.values[kept]) if column.levels else None
        places.append((len(names), column.values, levels))
        if levels is None:
            names.append(table.names[j])
        else:
            first_levels.append(len(names))
            names += [f"{table.names[j]}={column.levels[int(level)]}" for level in levels]
    rows = np.flatnonzero(kept)
    if first_levels:
        require_room(len(rows), len(names))
    x = np.empty((len(rows), len(names)))

    def fill(span: slice) -> None:
        for start in range(span.start, min(span.stop, len(rows)), 4096):
            part = slice(start, min(start + 4096, span.stop))
            for place, values, levels in places:
                if levels is None:
                    x[part, place] = values[rows[part]]
                else:
                    x[part, place : place + len(levels)] = values[rows[part], None] == levels

    machine.over_rows(fill, *x.shape)
    return x, tuple(names), tuple(first_levels)
