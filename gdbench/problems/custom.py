"""What the problems whose loss is the user's own code have in common."""

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from gdbench import machine, usercode
from gdbench.errors import InputError
from gdbench.hashing import fingerprint
from gdbench.kernels.layout import Array
from gdbench.optimizers.catalog import OwnOptimizer
from gdbench.problems.lanczos import largest_eigenvalue
from gdbench.problems.problem import Problem

# How many random losses are taken to see how high they go at the start.
START_SAMPLES = 24
NUMPY_TYPES = ("float64", "float32")
log = logging.getLogger("gdbench")


class Custom(Problem):
    """A problem that is the user's code.

    Attributes:
        source: where the code came from, and so the modules and the folder that it runs with.
    """

    source: usercode.Source | None = None

    def surroundings(self) -> contextlib.AbstractContextManager[None]:
        return self.source.surroundings() if self.source else contextlib.nullcontext()

    def hessian_product(self) -> Callable[[Array], Array]:
        """A function that multiplies by the Hessian at the start, for `sharpness`."""
        raise NotImplementedError("it has no Hessian")

    @functools.cached_property
    def sharpness(self) -> float:
        start = np.random.default_rng(0).standard_normal(self.size)
        try:
            with self.surroundings(), machine.serial_blas():
                return largest_eigenvalue(self.hessian_product(), start, 3e-3, most_steps=12)
        except usercode.FAILURES as error:
            # A guide is not worth failing for: some code has no second derivative nearby.
            reason = usercode.explain(error)
            log.warning(
                "%s has no guide, as its curvature cannot be measured. %s", self.name, reason
            )
            return math.nan


@runtime_checkable
class Definition(Protocol):
    """What a user gives as `problem`: a Function, a TorchModel or a Loop."""

    def as_problem(self, source: str, device: str, validation: float) -> Custom:
        """Check the definition by running its start. `source` is a hash of its files."""


@runtime_checkable
class SelfTraining(Definition, Protocol):
    """A definition that updates its own weights, and so takes no optimizer."""

    @property
    def own_optimizer(self) -> OwnOptimizer:
        """Its further arguments, which are settings."""

    def with_arguments(self, arguments: Mapping[str, Any]) -> Definition:
        """The definition with these values for them."""


def require_cpu(device: str) -> None:
    """Refuse a device for a problem that is not PyTorch's."""
    if device not in ("auto", "cpu"):
        raise InputError("device applies to PyTorch problems; the others use the CPU.")


def define(given: Definition, source: usercode.Source, device: str, validation: float) -> Custom:
    """The problem, whose digest also covers the modules and files that its start needed."""
    files = source.digest()
    with source.watched():
        problem = given.as_problem(files, device, validation)
    problem.source, problem.digest = source, fingerprint([problem.digest, source.digest()])
    return problem
