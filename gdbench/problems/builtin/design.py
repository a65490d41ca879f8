"""A dataset as a model meets it: split, scaled, and with its column of ones."""

import functools
from typing import Any

import numpy as np
from scipy import linalg

from gdbench import machine, words
from gdbench.data.dataset import Dataset
from gdbench.errors import InputError
from gdbench.kernels.layout import Array, aligned
from gdbench.models.matrix import DenseMatrix, Matrix, SparseMatrix, upper_triangle

INTERCEPT = "intercept"


class Design:
    """The design matrix of a dataset. Column j is (feature j - shift[j]) / spread[j].

    Attributes:
        matrix: the training rows, dense or sparse, with the intercept's column last.
        names: of its columns.
        features: how many of them are not the intercept's.
        training, held_out: which of the dataset's rows are which.
        mixing: with `scale=orthogonal`, the matrix that then multiplies the features.
    """

    def __init__(self, dataset: Dataset, scale: str, intercept: bool, validation: float) -> None:
        self.dataset, self.intercept = dataset, intercept
        self.identity = (scale, intercept, validation)
        dropped = set(dataset.first_levels if intercept else ())
        kept = [j for j in range(len(dataset.features)) if j not in dropped]
        self.names = [dataset.features[j] for j in kept] + ([INTERCEPT] if intercept else [])
        self.features = len(kept)
        if not self.names:
            raise InputError("There is nothing to fit: no features and no intercept.")
        if scale == "orthogonal" and dataset.is_sparse:
            raise InputError("scale=orthogonal would fill in sparse data. Use scale=standard.")
        self.training, self.held_out = _split(len(dataset.y), validation)
        self._kept = kept if dropped else slice(None)
        self.shift, self.spread = np.zeros(self.features), np.ones(self.features)
        self.mixing: Array | None = None
        self._is_scaled, self._is_far_from_zero = False, np.zeros(self.features, bool)
        self.matrix = self._matrix(self.training)
        if scale != "none":
            self.shift, deviation = (values[: self.features] for values in self.matrix.moments())
            self.spread, self._is_scaled = np.where(deviation > 0, deviation, 1), True
            self._is_far_from_zero = abs(self.shift) > deviation
            del self.matrix
            self.matrix = self._matrix(self.training)
        if scale == "orthogonal" and self.features:
            self.mixing = _orthogonalizer(self.matrix.rows(slice(None))[:, : self.features])
            self.matrix = self._matrix(self.training)

    def _matrix(self, rows: Array | slice) -> Matrix:
        source = self.dataset.x[rows][:, self._kept]
        if self.dataset.is_sparse:
            return self._sparse_matrix(source)
        x = aligned((len(source), len(self.names)), clear=False)
        features = x[:, : self.features]
        features[...], x[:, self.features :] = source, 1
        if self._is_scaled:
            features -= self.shift
            features /= self.spread
        if self.mixing is not None:
            features[...] = features @ self.mixing
        return DenseMatrix(x)

    def _sparse_matrix(self, source: Any) -> Matrix:
        from scipy import sparse

        ones = sparse.csr_array(np.ones((source.shape[0], 1)))
        # An offset larger than its column's spread would cost digits. Such a column is over half
        # full, so centring it in place at most doubles it.
        in_place = np.where(self._is_far_from_zero, self.shift, 0)
        if in_place.any():
            source = source - ones @ sparse.csr_array(in_place[None])
        x = sparse.hstack([source, ones], "csr") if self.intercept else source.copy()
        offset, spread = np.zeros(len(self.names)), np.ones(len(self.names))
        offset[: self.features], spread[: self.features] = self.shift - in_place, self.spread
        x.data /= spread[x.indices]
        return SparseMatrix(x, offset / spread)

    @functools.cached_property
    def x(self) -> Array:
        """`matrix` as a dense array. Sparse data is filled in, if there is room."""
        if self.dataset.is_sparse:
            rows, columns = self.matrix.shape
            what = f"Filling in {rows:,} sparse rows of {columns:,} columns"
            remedy = "Use a built-in optimizer and a model without hidden layers."
            machine.require_memory(16.0 * rows * columns, what, remedy)
        return self.matrix.rows(slice(None))

    def dense(self, rows: Array | slice) -> Array:
        """Some rows of `matrix`, as a dense array."""
        return self.matrix.rows(rows)

    @functools.cached_property
    def held_out_matrix(self) -> Matrix:
        """The held-out rows, scaled as the training rows are."""
        return self._matrix(self.held_out)

    def in_original_units(self, weights: Array) -> dict[str, float]:
        """A single-output model's weights by name, as they apply to the features as given."""
        slopes = weights[: self.features]
        slopes = (slopes if self.mixing is None else self.mixing @ slopes) / self.spread
        offset = weights[self.features :].sum() - slopes @ self.shift
        fit = dict(zip(self.names, slopes.tolist(), strict=False))
        return fit | {INTERCEPT: float(offset)} if self.intercept or offset else fit


def _orthogonalizer(x: Array) -> Array:
    """The matrix that makes these columns uncorrelated and of size 1, and dependent ones 0."""
    rows, columns = x.shape
    triangle = DenseMatrix(x).factor(np.zeros(rows))[:, :-1] / np.sqrt(rows)
    pivoted, order = linalg.qr(triangle, mode="r", pivoting=True)
    kept = np.sort(order[: np.count_nonzero(abs(pivoted.diagonal()) > 1e-13)])
    mixing = np.zeros((columns, columns))
    if len(kept):
        root = upper_triangle(triangle[:, kept])
        mixing[np.ix_(kept, kept)] = linalg.solve_triangular(
            root, np.diag(np.sign(root.diagonal()))
        )
    return mixing


def _split(rows: int, validation: float) -> tuple[Array | slice, Array]:
    """The training and the held-out rows: the same for every trial, so that losses compare."""
    held = round(rows * validation)
    if not validation:
        return slice(None), np.arange(0)
    if not 0 < held < rows:
        raise InputError(
            f"validation={validation} leaves one side empty with {words.count(rows, 'row')}."
        )
    order = np.random.default_rng(0).permutation(rows)
    return np.sort(order[held:]), np.sort(order[:held])
