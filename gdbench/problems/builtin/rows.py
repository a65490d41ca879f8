"""Rows of data, laid out for the kernels."""

from enum import Enum, auto
from typing import Any

import numpy as np

from gdbench.kernels.layout import LANES, Array, aligned, pack, pack_columns, pack_targets, unpack
from gdbench.models.kernel import model_kernel
from gdbench.models.matrix import DenseMatrix, Matrix, SparseMatrix
from gdbench.models.spec import Model
from gdbench.models.totals import HITS, LOSS_SUM


class Lanes(Enum):
    """What differs between a vector's lanes: the trial, or one trial's rows or columns."""

    TRIALS = auto()
    ROWS = auto()
    COLUMNS = auto()


class Rows:
    """Inputs and their targets. If `triangular`, row i of `x` is 0 before its column i - 1."""

    def __init__(self, x: Matrix, y: Array, triangular: bool = False) -> None:
        self.x, self.y, self.triangular = x, y, triangular
        self.is_sparse = isinstance(x, SparseMatrix)
        self._layouts: dict[tuple[str, Lanes], tuple[Any, Array]] = {}

    def laid_out(self, dtype: str, lanes: Lanes = Lanes.TRIALS) -> tuple[Any, Array]:
        """`x` and `y` as a kernel takes them."""
        if (dtype, lanes) not in self._layouts:
            shared = np.array(self.y, dtype)[:, None, None]
            y = pack_targets(self.y, dtype) if lanes is Lanes.ROWS else shared
            self._layouts[dtype, lanes] = self._inputs(dtype, lanes), y
        return self._layouts[dtype, lanes]

    def _inputs(self, dtype: str, lanes: Lanes) -> Any:
        if isinstance(self.x, SparseMatrix):
            csr, offset = self.x.csr, self.x.offset
            places = csr.indptr.astype(np.int64), csr.indices.astype(np.uint32)
            offset = offset.astype(dtype) if offset.any() else np.empty(0, dtype)
            return *places, np.ascontiguousarray(csr.data, dtype), offset
        x = self.x.rows(slice(None))
        if lanes is Lanes.TRIALS:
            return np.ascontiguousarray(x, dtype)[:, :, None]
        return pack(x, dtype) if lanes is Lanes.ROWS else pack_columns(x, dtype)

    def _run(self, model: Model, weights: Array, gradient: Array, scale: float) -> Array:
        """Call the model's kernel on packed weights, and return its totals."""
        dtype, totals = weights.dtype.name, aligned((len(weights), 2, LANES))
        x, y = self.laid_out(dtype)
        rows = np.arange(len(y)) if self.is_sparse else len(y)
        shape = model.scratch(dtype), model.description(self.triangular)
        kernel = model_kernel(model, dtype, self.is_sparse)
        kernel(x, y, rows, weights, gradient, totals, *shape, scale, model.loss.delta)
        return totals

    def totals(self, model: Model, weights: Array, dtype: str) -> tuple[Array, Array]:
        """The summed loss, and the count of right classes, for each row of `weights`."""
        packed = pack(weights, dtype)
        sums = unpack(self._run(model, packed, packed, 0.0), len(weights))
        return sums[:, LOSS_SUM].astype(dtype).astype(float), sums[:, HITS]

    def gradient(self, model: Model, weights: Array) -> Array:
        """The summed loss's float64 gradient at each row of `weights`."""
        packed = pack(weights)
        gradient = aligned(packed.shape)
        self._run(model, packed, gradient, 1.0)
        return unpack(gradient, len(weights))


def compressed(x: Matrix, y: Array) -> Rows:
    """A few triangular rows that have the squared error of all these, at any weights.

    They are a QR factor's, with the last moved first and rotated into the next. A triangular system
    could be solved to a gradient of exactly 0. On real rows rounding always leaves one, and Adam's
    late bursts grow out of it.
    """
    rows, cos, sin = np.roll(x.factor(y), 1, axis=0), np.cos(1), np.sin(1)
    rows[:2] = np.array([[cos, -sin], [sin, cos]]) @ rows[:2]
    return Rows(DenseMatrix(rows[:, :-1]), rows[:, -1], triangular=True)
