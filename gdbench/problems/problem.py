"""What every kind of problem tells the engine, the verdict and the report."""

import abc
import functools
import math
from typing import Any

from gdbench.kernels.layout import Array


class Problem(abc.ABC):
    """
    Attributes:
        digest: covers all that decides the loss.
        settings: the values that the problem gives to results columns.
        rows: of training data; 1 where there is none.
        size: the number of weights.
    """

    digest: str
    settings: dict[str, Any]
    rows: int
    size: int
    convex = False
    default_dtype = "float64"

    @abc.abstractmethod
    def describe(self) -> str:
        """What was read and what is fitted, in a sentence or two."""

    @abc.abstractmethod
    def start(self, init: str | tuple[float, ...], seed: int) -> Array:
        """The weights at step 0."""

    @functools.cached_property
    def optimum_loss(self) -> float:
        """NaN where no reference solver applies."""
        return math.nan

    @functools.cached_property
    def constant_loss(self) -> float:
        """The loss of the best constant prediction, or 0 where there is no such thing."""
        return 0.0
