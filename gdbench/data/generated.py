"""Datasets that are made from a formula."""

import numpy as np

from gdbench import machine
from gdbench.data.dataset import LARGEST, Dataset, numbered
from gdbench.errors import InputError

# A target is up to about 30 times the setting that scales it.
_LARGEST_SCALE = LARGEST / 100


def _require_squares_fit(key: str, scale: float) -> None:
    if scale > _LARGEST_SCALE:
        raise InputError(
            f"dataset.{key}={scale:g} gives values whose squares float64 cannot hold. "
            f"Use at most {_LARGEST_SCALE:.0e}."
        )


def line(x_scale: float) -> Dataset:
    """y = 3x + 1 at x = 0, 1, ..., 9, each x times `x_scale`."""
    _require_squares_fit("x_scale", x_scale)
    if x_scale < 1 / LARGEST:
        raise InputError(
            f"dataset.x_scale={x_scale:g} gives values whose squares float64 cannot hold. "
            f"Use at least {1 / LARGEST:.0e}."
        )
    x = np.arange(10.0) * x_scale
    return Dataset(x[:, None], 3 * x + 1, ("x",))


def noisy_line(rows: int, noise: float, seed: int) -> Dataset:
    """y = 3x + 1 plus normal noise, with x uniform from 0 to 9."""
    _require_squares_fit("noise", noise)
    machine.require_memory(64.0 * rows, f"A line of {rows:,} rows", "Lower dataset.rows.")
    generator = np.random.default_rng(seed)
    x = generator.uniform(0, 9, rows)
    return Dataset(x[:, None], 3 * x + 1 + noise * generator.standard_normal(rows), ("x",))


def synthetic(rows: int, features: int, condition: float, noise: float, seed: int) -> Dataset:
    """Centred features whose covariance has eigenvalues from 1 down to 1 / condition.

    The eigenvalues are exact where there are more rows than features.
    """
    _require_squares_fit("noise", noise)
    what = f"A table of {rows:,} by {features:,}"
    machine.require_memory(32.0 * (rows + features) * features, what, "Make it smaller.")
    generator = np.random.default_rng(seed)
    x = generator.standard_normal((rows, features))
    rotation = np.linalg.qr(generator.standard_normal((features, features)))[0]
    mixing = np.geomspace(1, condition**-0.5, features)[:, None] * rotation
    if rows > features:
        x -= x.mean(axis=0)
        mixing = np.linalg.solve(np.linalg.cholesky(x.T @ x / rows).T, mixing)
    x = x @ mixing
    y = x @ generator.standard_normal(features) + 1 + noise * generator.standard_normal(rows)
    return Dataset(x, y, numbered(features, "x"))


def xor() -> Dataset:
    """The four points of exclusive or, which no line separates."""
    x = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    return Dataset(x, np.array([0.0, 1, 1, 0]), ("a", "b"), "xor", classes=("0", "1"))
