"""The largest eigenvalue of an operator that is too large, or too costly, to form."""

from collections.abc import Callable

import numpy as np
from scipy import linalg

from gdbench.kernels.layout import Array


def largest_eigenvalue(
    apply: Callable[[Array], Array], start: Array, tolerance: float, most_steps: int = 300
) -> float:
    """Lanczos steps on a symmetric operator, until the value gains less than `tolerance`.

    ARPACK applies the operator twenty times before its first test; here a few often do.
    """
    vector, earlier = start / np.linalg.norm(start), np.zeros_like(start)
    diagonal: list[float] = []
    beside = [0.0]
    value = -np.inf
    for step in range(min(most_steps, start.size)):
        image = apply(vector) - beside[-1] * earlier
        diagonal.append(float(np.vdot(vector, image)))
        if not np.isfinite(diagonal[-1]):
            return np.nan
        image -= diagonal[-1] * vector
        previous = value
        value = linalg.eigvalsh_tridiagonal(diagonal, beside[1:], "i", (step, step))[0]
        beside.append(float(np.linalg.norm(image)))
        if min(value - previous, beside[-1]) <= tolerance * abs(value):
            break
        vector, earlier = image / beside[-1], vector
    return float(value)
