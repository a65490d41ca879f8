"""What the problems whose loss is the user's own code have in common."""

import abc
import contextlib
import functools
from collections.abc import Callable

import numpy as np

from gdbench import machine
from gdbench.kernels.layout import Array
from gdbench.problems.lanczos import largest_eigenvalue
from gdbench.problems.problem import Problem


class Custom(Problem):
    """A user's problem whose curvature can be probed."""

    @abc.abstractmethod
    def hessian_product(self) -> Callable[[Array], Array]:
        """Multiplies by the Hessian at the starting point."""

    @functools.cached_property
    def sharpness(self) -> float:
        start = np.random.default_rng(0).standard_normal(self.size)
        # A guide is not worth failing for: some code has no second derivative, or none nearby.
        with contextlib.suppress(Exception), machine.serial_blas():
            return largest_eigenvalue(self.hessian_product(), start, 3e-3, most_steps=12)
        return np.nan
