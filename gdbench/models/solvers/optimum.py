"""What a reference solver returns."""

from typing import NamedTuple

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
