"""Features that are mostly zeros, kept as a SciPy matrix."""

import dataclasses
import sys
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gdbench import machine, words
from gdbench.data.dataset import Dataset, is_worth_sparse, numbered
from gdbench.data.encode import checked, encode
from gdbench.data.table import Reading, Table, require_room
from gdbench.errors import InputError


class SparseTable(NamedTuple):
    """A SciPy matrix of features named `prefix` and a number, and a table of the target alone."""

    x: Any
    prefix: str
    target: pd.DataFrame

    def dense(self) -> Table:
        """The same as an ordinary table, with the target last."""
        require_room(*self.x.shape)
        names = [self.prefix] if self.prefix and self.x.shape[1] == 1 else None
        features = pd.DataFrame(
            self.x.toarray(), columns=names or numbered(self.x.shape[1], self.prefix), copy=False
        )
        return Table.from_frame(pd.concat([features, self.target], axis=1))


def is_scipy_matrix(value: Any) -> bool:
    """Whether this is one of SciPy's sparse types. That library is not imported to find out."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def sparse_table(x: Any, prefix: str, target: pd.DataFrame) -> SparseTable:
    """Check a user's matrix, and copy it as float64 rows without repeated or zero entries."""
    from scipy import sparse

    if x.ndim != 2 or x.dtype.kind not in "fiub":
        raise InputError(f"X must be real numbers in two dimensions, not {x.dtype} of {x.shape}.")
    if target.shape != (x.shape[0], 1):
        raise InputError(
            f"X has {words.count(x.shape[0], 'row')}, so y must be one column of as many, "
            f"not of shape {target.shape}."
        )
    what = f"A table of {x.shape[1]:,} columns"
    machine.require_memory(1024.0 * x.shape[1] + 60.0 * x.nnz, what, "Use fewer columns.")
    rows = sparse.csr_array(x, dtype=float, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return SparseTable(rows, prefix, target)


def last_column_as_target(matrix: Any) -> SparseTable:
    """A sparse matrix whose last column is the target."""
    if matrix.ndim != 2 or matrix.shape[1] < 2:
        raise InputError(f"A sparse table needs features and a target, not shape {matrix.shape}.")
    rows = matrix.tocsr()
    target = pd.DataFrame(rows[:, [-1]].toarray(), columns=[str(rows.shape[1])])
    return sparse_table(rows[:, :-1], "", target)


def encode_sparse(table: SparseTable, reading: Reading, source: str) -> Dataset:
    """Turn a sparse table into a dataset, which is sparse unless dense would serve better."""
    x, count = table.x, table.x.shape[1]
    if not is_worth_sparse(x.nnz, *x.shape):
        return encode(table.dense(), reading, source)
    name = str(table.target.columns[0])
    names = Table([*numbered(count, table.prefix), name], [], np.empty(0))
    target = count if reading.target is None else names.position(reading.target)
    asked, dropped = names.positions(reading.features), names.positions(reading.drop)
    categorical = names.positions(reading.categorical)
    if target != count or count in asked + dropped or set(categorical) - {count}:
        return encode(table.dense(), reading, source)
    left_out = set(dropped)
    chosen = [j for j in asked or range(count) if j not in left_out]
    if not chosen:
        raise InputError(f"There is no feature beside the target {name}.")
    x = x[:, chosen] if asked or dropped else x

    # The target is read as in any table, beside one column that is NaN where any feature is.
    summary = np.ones(x.shape[0])
    summary[x.indptr.searchsorted(np.flatnonzero(~np.isfinite(x.data)), "right") - 1] = np.nan
    frame = pd.concat([pd.DataFrame({"a feature": summary}), table.target], axis=1)
    narrow = Reading(
        categorical=[name] if categorical else None,
        numeric=[name] if count in names.positions(reading.numeric) else None,
        missing=reading.missing,
    )
    found = encode(Table.from_frame(frame), narrow, source)
    assert found.lines is not None
    x = x if len(found.y) == x.shape[0] else x[found.lines - 1]
    features = tuple(names.names[j] for j in chosen)
    return checked(dataclasses.replace(found, x=x, features=features))
