"""A dataset as a model meets it: split, scaled, and with its column of ones."""

import functools
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gdbench import machine, words
from gdbench.data.dataset import Dataset
from gdbench.errors import InputError
from gdbench.kernels.layout import Array, aligned

INTERCEPT = "intercept"


class Rows(NamedTuple):
    """If `triangular`, row i of `x` is 0 before its column i - 1."""

    x: Array
    y: Array
    triangular: bool = False


def upper_triangle(matrix: Array) -> Array:
    """The R of a QR factorization. A matrix in column order is overwritten."""
    width = min(matrix.shape)
    reflected: Array = lapack.dgeqrt(min(width, 32), matrix, overwrite_a=True)[0]
    return np.triu(reflected[:width])


class Design:
    """`x` has the intercept's column last. Column j is (feature j - shift[j]) / spread[j]."""

    def __init__(self, dataset: Dataset, scale: str, intercept: bool, validation: float) -> None:
        self.dataset, self.intercept = dataset, intercept
        self.identity = (scale, intercept, validation)
        dropped = dataset.first_levels if intercept else ()
        kept = [j for j in range(len(dataset.features)) if j not in dropped]
        self.names = [dataset.features[j] for j in kept] + [INTERCEPT] * intercept
        self.features = len(kept)
        if not self.names:
            raise InputError("There is nothing to fit: no features and no intercept.")
        self.training, self.held_out = _split(len(dataset.y), validation)
        self._kept = kept if dropped else slice(None)
        self.shift, self.spread = np.zeros(self.features), np.ones(self.features)
        self.x, self.y = self._matrix(self.training), dataset.y[self.training]
        if scale == "standard":
            self.shift, deviation = self.moments(self.x[:, : self.features])
            self.spread = np.where(deviation > 0, deviation, 1)
            self._standardize(self.x)

    def _matrix(self, rows: Array | slice) -> Array:
        source = self.dataset.x[rows][:, self._kept]
        x = aligned((len(source), len(self.names)), clear=False)
        x[:, : self.features] = source
        x[:, self.features :] = 1
        return x

    def _standardize(self, x: Array) -> Array:
        x[:, : self.features] -= self.shift
        x[:, : self.features] /= self.spread
        return x

    @staticmethod
    def moments(x: Array) -> tuple[Array, Array]:
        """Means and population standard deviations, the latter exactly 0 for a constant."""
        rows, columns = len(x), x.shape[1] + 1
        mean = x[0] + sum(machine.over_rows(lambda s: (x[s] - x[0]).sum(0), rows, columns)) / rows
        squares = sum(machine.over_rows(lambda s: ((x[s] - mean) ** 2).sum(0), rows, columns))
        return mean, np.sqrt(squares / rows)

    @functools.cached_property
    def held_out_x(self) -> Array:
        return self._standardize(self._matrix(self.held_out))

    @functools.cached_property
    def factor(self) -> Array:
        """The R of [x y]: a few rows with the squared error of all of them, at any weights."""
        rows, columns = self.x.shape

        def compress(span: slice) -> Array:
            block = np.empty((len(self.y[span]), columns + 1), order="F")
            block[:, :-1], block[:, -1] = self.x[span], self.y[span]
            return upper_triangle(block)

        parts = machine.over_rows(compress, rows, columns)
        return parts[0] if len(parts) == 1 else upper_triangle(np.vstack(parts))

    @functools.cached_property
    def compressed(self) -> Rows:
        """`factor` with its last row moved first and rotated into the next, which changes no loss.

        A triangular system can be solved to a gradient of exactly 0. On real rows rounding always
        leaves one, and Adam's late bursts grow out of it.
        """
        rows, cos, sin = np.roll(self.factor, 1, axis=0), np.cos(1), np.sin(1)
        rows[:2] = np.array([[cos, -sin], [sin, cos]]) @ rows[:2]
        return Rows(rows[:, :-1], rows[:, -1], triangular=True)

    def in_original_units(self, weights: Array) -> dict[str, float]:
        slopes = weights[: self.features] / self.spread
        offset = weights[self.features :].sum() - slopes @ self.shift
        fit = dict(zip(self.names, slopes.tolist(), strict=False))
        return fit | {INTERCEPT: float(offset)} if self.intercept or offset else fit


def _split(rows: int, validation: float) -> tuple[Array | slice, Array]:
    """The same split for every trial, so that their losses can be compared."""
    held = round(rows * validation)
    if not validation:
        return slice(None), np.arange(0)
    if not 0 < held < rows:
        raise InputError(
            f"validation={validation} leaves one side empty with {words.count(rows, 'row')}."
        )
    order = np.random.default_rng(0).permutation(rows)
    return np.sort(order[held:]), np.sort(order[:held])
