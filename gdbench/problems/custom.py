"""Problems whose loss is the user's own code."""

import abc
from collections.abc import Callable
from typing import Any

import xxhash

from gdbench.kernels.layout import Array
from gdbench.problems.problem import Problem


class Custom(Problem):
    name: str
    # Whether the training loss is random even at full batch, as under dropout.
    stochastic = False

    @abc.abstractmethod
    def hessian_product(self) -> Callable[[Array], Array]:
        """Multiplies by the Hessian at the starting point."""


def fingerprint(texts: list[Any], arrays: list[Array]) -> str:
    digest = xxhash.xxh3_64(repr(texts).encode())
    for values in arrays:
        digest.update(values.tobytes())
    return digest.hexdigest()
