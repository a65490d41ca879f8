"""The exact optimum of least squares, from a QR factorization."""

import numpy as np
from scipy import linalg

from gdbench.kernels.layout import Array
from gdbench.models.matrix import upper_triangle
from gdbench.models.solvers.optimum import Optimum

# Below this share of the largest singular value, scaled columns count as dependent.
_RANK_TOLERANCE = 1e-13


def _is_well_conditioned(triangle: Array) -> bool:
    """Whether back substitution is safe. A triangle is its own LU factorization."""
    return bool(linalg.lapack.dgecon(triangle, linalg.norm(triangle, 1))[0] > 1e-10)


def _orthonormal(directions: Array) -> Array | None:
    return linalg.qr(directions, mode="economic")[0] if directions.size else None


def least_squares(factor: Array, ridge: Array) -> Optimum:
    """Solve ridge regression, given the R of [x y] as `factor`."""
    size = len(ridge)
    if ridge.any():
        penalty = np.column_stack([np.diag(np.sqrt(ridge)), np.zeros(size)])
        factor = upper_triangle(np.vstack([factor, penalty]))
    residual = float(np.sum(factor[size:, -1] ** 2))
    # Without scaled columns, ill-conditioned data loses every digit.
    norms = np.linalg.norm(factor[:, :-1], axis=0)
    norms[norms == 0] = 1
    left, right = factor[:size, :-1] / norms, factor[:size, -1]
    if len(left) == size and _is_well_conditioned(left):
        return Optimum(residual, linalg.solve_triangular(left, right, check_finite=False) / norms)
    u, singular, vt = linalg.svd(left, full_matrices=False, check_finite=False)
    rank = int(np.sum(singular > _RANK_TOLERANCE * singular[0]))
    rotated = u.T @ right
    weights = vt[:rank].T @ (rotated[:rank] / singular[:rank]) / norms
    loss = residual + float(np.sum(rotated[rank:] ** 2))
    if len(left) < size:
        return Optimum(loss)
    return Optimum(loss, weights, _orthonormal(vt[rank:].T / norms[:, None]))
