"""A design matrix, dense or sparse, behind the operations that solvers and advice need."""

import abc
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import lapack

from gdbench import machine
from gdbench.kernels.layout import Array

# The most multiplications that may be spent on treating a sparse matrix as dense.
_AFFORDABLE = 2e10
# Fewer multiplications than this are done before threads would have started.
_WORTH_THREADS = 4e6


def upper_triangle(matrix: Array) -> Array:
    """The R of a QR factorization. A matrix in column order is overwritten."""
    width = min(matrix.shape)
    reflected: Array = lapack.dgeqrt(min(width, 32), matrix, overwrite_a=True)[0]
    return np.triu(reflected[:width])


class Matrix(abc.ABC):
    """A matrix X with a row for each example.

    Attributes:
        stored: how many numbers it keeps.
        can_factor: whether `factor` is affordable.
        gram_cost: the time of `gram`, in products with X and its transpose.
    """

    shape: tuple[int, int]
    stored: int
    can_factor: bool
    gram_cost: float

    @abc.abstractmethod
    def rows(self, which: Array | slice) -> Array:
        """Some rows, as a dense array."""

    @abc.abstractmethod
    def times(self, weights: Array) -> Array:
        """X @ weights."""

    @abc.abstractmethod
    def transposed_times(self, values: Array) -> Array:
        """X.T @ values."""

    @abc.abstractmethod
    def _gram(self, weights: Array | None) -> Array: ...

    @functools.cached_property
    def _plain_gram(self) -> Array:
        return self._gram(None)

    def gram(self, weights: Array | None = None) -> Array:
        """X.T @ diag(weights) @ X, as a dense array."""
        # The limit and Newton's first step both need the one with equal weights.
        if weights is None or not np.ptp(weights):
            return self._plain_gram * (1.0 if weights is None else float(weights[0]))
        return self._gram(weights)

    @abc.abstractmethod
    def gram_diagonal(self, weights: Array) -> Array:
        """The diagonal of `gram`."""

    @abc.abstractmethod
    def moments(self) -> tuple[Array, Array]:
        """Each column's mean and population standard deviation, exactly 0 for a constant."""

    @abc.abstractmethod
    def largest(self) -> float:
        """The size of the largest number that it keeps."""

    def factor(self, y: Array) -> Array:
        """The R of [X y]: a few rows with the squared error of all of them, at any weights."""

        def compress(span: slice) -> Array:
            block = np.empty((len(y[span]), self.shape[1] + 1), order="F")
            block[:, :-1], block[:, -1] = self.rows(span), y[span]
            return upper_triangle(block)

        parts = machine.over_rows(compress, *self.shape)
        return parts[0] if len(parts) == 1 else upper_triangle(np.vstack(parts))


class DenseMatrix(Matrix):
    """A matrix that keeps every number, in `array`."""

    def __init__(self, array: Array) -> None:
        self.array, self.shape, self.stored = array, (len(array), array.shape[1]), array.size
        self.can_factor, self.gram_cost = True, 1 + array.shape[1] / 25

    def _parts(self, work: Callable[[slice], Array], uses: int) -> list[Array]:
        """`work` on spans of rows, where it `uses` each number so many times."""
        if self.stored * uses < _WORTH_THREADS:
            return [work(slice(None))]
        return machine.over_rows(work, *self.shape)

    def _summed(self, work: Callable[[slice], Array], uses: int = 8) -> Array:
        total: Array = np.sum(self._parts(work, uses), axis=0)
        return total

    def rows(self, which: Array | slice) -> Array:
        return self.array[which]

    def times(self, weights: Array) -> Array:
        return np.concatenate(self._parts(lambda s: self.array[s] @ weights, weights[0].size))

    def transposed_times(self, values: Array) -> Array:
        return self._summed(lambda span: self.array[span].T @ values[span], values[0].size)

    def _gram(self, weights: Array | None) -> Array:
        def part(span: slice) -> Array:
            x = self.array[span]
            x = x if weights is None else x * np.sqrt(weights[span, None])
            return x.T @ x

        return self._summed(part, self.shape[1])

    def gram_diagonal(self, weights: Array) -> Array:
        return self._summed(lambda span: weights[span] @ self.array[span] ** 2)

    def moments(self) -> tuple[Array, Array]:
        x = self.array
        mean = x[0] + self._summed(lambda span: (x[span] - x[0]).sum(0)) / len(x)
        return mean, np.sqrt(self._summed(lambda span: ((x[span] - mean) ** 2).sum(0)) / len(x))

    def largest(self) -> float:
        return float(max(self.array.max(), -self.array.min()))


class SparseMatrix(Matrix):
    """SciPy's `csr` less `offset` in every row, so that centring a column does not fill it in."""

    def __init__(self, csr: Any, offset: Array) -> None:
        self.csr, self.offset, self.shape, self.stored = csr, offset, csr.shape, csr.nnz
        rows, columns = self.shape
        self.can_factor = max(rows, columns) * columns**2 <= _AFFORDABLE
        self.gram_cost = 2 + 2 * csr.nnz / rows + columns**3 / (100 * (csr.nnz + rows))

    def rows(self, which: Array | slice) -> Array:
        dense: Array = self.csr[which].toarray()
        dense -= self.offset
        return dense

    def times(self, weights: Array) -> Array:
        product: Array = self.csr @ weights - self.offset @ weights
        return product

    def transposed_times(self, values: Array) -> Array:
        product: Array = self.csr.T @ values - np.multiply.outer(self.offset, values.sum(axis=0))
        return product

    def _gram(self, weights: Array | None) -> Array:
        weights = np.ones(self.shape[0]) if weights is None else weights
        gram: Array = (self.csr.T @ self.csr.multiply(weights[:, None])).toarray()
        cross = np.outer(self.csr.T @ weights - self.offset * weights.sum() / 2, self.offset)
        gram -= cross + cross.T
        return gram

    def gram_diagonal(self, weights: Array) -> Array:
        cross = self.offset * (2 * (self.csr.T @ weights) - self.offset * weights.sum())
        diagonal: Array = self.csr.power(2).T @ weights - cross
        return diagonal

    def moments(self) -> tuple[Array, Array]:
        (rows, columns), places, values = self.shape, self.csr.indices, self.csr.data
        zeros = rows - np.bincount(places, minlength=columns)
        # Measured from its first value, a constant column has no rounding error.
        first = self.csr[[0]].toarray()[0]
        mean = first + (np.bincount(places, values - first[places], columns) - zeros * first) / rows
        squares = np.bincount(places, (values - mean[places]) ** 2, columns) + zeros * mean**2
        return mean - self.offset, np.sqrt(squares / rows)

    def largest(self) -> float:
        return float(abs(self.csr.data).max(initial=0))
