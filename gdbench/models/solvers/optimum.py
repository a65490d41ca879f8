"""What a reference solver returns."""

from typing import NamedTuple

import numpy as np

from gdbench.kernels.layout import Array


class Optimum(NamedTuple):
    """The least loss, and the weights that have it.

    Attributes:
        loss: NaN where the solver could not show it.
        weights: None where there are none, or where the set of best weights is not known.
        flat: its columns are orthonormal directions in which the weights do not matter.
        at_infinity: whether the least loss is only approached, as the weights grow for ever.
    """

    loss: float
    weights: Array | None = None
    flat: Array | None = None
    at_infinity: bool = False

    def distances(self, weights: Array) -> Array:
        """Each row's distance from the nearest optimum, relative to that of the origin."""
        if self.weights is None:
            return np.full(len(weights), np.nan)
        apart = np.vstack([weights - self.weights, self.weights])
        if self.flat is not None:
            apart -= apart @ self.flat @ self.flat.T
        lengths: Array = np.linalg.norm(apart, axis=1)
        return lengths[:-1] / (lengths[-1] or 1)
