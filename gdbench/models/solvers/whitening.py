"""Changes of variables under which a Hessian is near the identity, for conjugate gradients."""

import numpy as np
from scipy import linalg

from gdbench.kernels.layout import Array


class Scaling:
    """Makes the Hessian's diagonal 1. It serves where the whole Hessian is too large to form."""

    def __init__(self, diagonal: Array) -> None:
        self.norms = np.sqrt(np.where(diagonal > 0, diagonal, 1))

    def to_white(self, gradient: Array) -> Array:
        """A gradient in the new variables."""
        white: Array = gradient / self.norms
        return white

    def from_white(self, step: Array) -> Array:
        """A step in the weights, from one in the new variables."""
        weights: Array = step / self.norms
        return weights

    def dependent(self, most: int) -> Array | None:
        """Columns that span the Hessian's null space; None if unknown, or more than `most`."""
        return None


class Cholesky(Scaling):
    """Makes the Hessian the identity, leaving out the columns that others explain."""

    def __init__(self, hessian: Array) -> None:
        super().__init__(hessian.diagonal())
        scaled = hessian / self.norms / self.norms[:, None]
        root, order, rank, _ = linalg.lapack.dpstrf(scaled, 1e-14 * len(scaled))
        self._root, self._rest = np.asfortranarray(root[:rank, :rank]), root[:rank, rank:]
        self._kept, self._left_out = order[:rank] - 1, order[rank:] - 1

    def _solve(self, values: Array, transpose: bool) -> Array:
        if not values.size:
            return values
        solution: Array = linalg.lapack.dtrtrs(self._root, values, trans=transpose)[0]
        return solution

    def to_white(self, gradient: Array) -> Array:
        white = np.zeros_like(gradient)
        white[self._kept] = self._solve(super().to_white(gradient)[self._kept], transpose=True)
        return white

    def from_white(self, step: Array) -> Array:
        scaled = np.zeros_like(step)
        scaled[self._kept] = self._solve(step[self._kept], transpose=False)
        return super().from_white(scaled)

    def dependent(self, most: int) -> Array | None:
        if len(self._left_out) > most:
            return None
        directions = np.zeros((len(self.norms), len(self._left_out)))
        directions[self._left_out] = np.eye(len(self._left_out))
        directions[self._kept] = -self._solve(self._rest, transpose=False)
        directions /= self.norms[:, None]
        return directions
