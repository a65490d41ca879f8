"""Turns a table's columns into a matrix of features, with a column for each category."""

from typing import Any

import numpy as np

from gdbench import machine
from gdbench.data.column import Column
from gdbench.data.dataset import is_worth_sparse
from gdbench.data.table import Table, require_room
from gdbench.kernels.layout import Array


def feature_matrix(
    table: Table, used: dict[int, Column], kept: Array
) -> tuple[Any, tuple[str, ...], tuple[int, ...]]:
    """The `kept` rows' features, their names, and the place of each category's first level."""
    features: list[str] = []
    places, first_levels = [], []
    for j, column in used.items():
        levels = np.unique(column.values[kept]) if column.levels else None
        places.append((len(features), column.values, levels))
        if levels is None:
            features.append(table.names[j])
        else:
            first_levels.append(len(features))
            features += [f"{table.names[j]}={column.levels[int(level)]}" for level in levels]
    rows = np.flatnonzero(kept)
    if is_worth_sparse(len(rows) * len(places), len(rows), len(features)):
        return _sparse_features(places, rows, len(features)), tuple(features), tuple(first_levels)
    if first_levels:
        require_room(len(rows), len(features))
    x = np.empty((len(rows), len(features)))

    def fill(span: slice) -> None:
        for start in range(span.start, min(span.stop, len(rows)), 4096):
            part = slice(start, min(start + 4096, span.stop))
            for place, values, levels in places:
                if levels is None:
                    x[part, place] = values[rows[part]]
                else:
                    x[part, place : place + len(levels)] = values[rows[part], None] == levels

    machine.over_rows(fill, *x.shape)
    return x, tuple(features), tuple(first_levels)


def _sparse_features(places: list[tuple[int, Array, Array | None]], rows: Array, width: int) -> Any:
    """A sparse matrix with a value for each row and column of the table.

    `places` holds each column's first feature, its values, and its levels if it has any.
    """
    from scipy import sparse

    data, columns = np.ones((len(rows), len(places))), np.empty((len(rows), len(places)), int)
    for j, (place, values, levels) in enumerate(places):
        if levels is None:
            data[:, j], columns[:, j] = values[rows], place
        else:
            columns[:, j] = place + levels.searchsorted(values[rows])
    starts = np.arange(len(rows) + 1) * len(places)
    return sparse.csr_array((data.ravel(), columns.ravel(), starts), shape=(len(rows), width))
