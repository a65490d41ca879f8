"""A NumPy function that returns a loss and its gradient."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gdbench import usercode, words
from gdbench.errors import InputError
from gdbench.hashing import fingerprint
from gdbench.kernels.layout import Array
from gdbench.problems.custom import Custom


@dataclass(frozen=True, eq=False)
class Function:
    """`loss_and_gradient(w)` returns the loss and its gradient, which has the shape of `start`."""

    loss_and_gradient: Callable[[Any], tuple[Any, Any]]
    start: ArrayLike
    name: str = ""

    def as_problem(self, source: str, device: str, validation: float) -> "FunctionProblem":
        """`source` is a fingerprint of the file that made it, if one did."""
        if device != "cpu":
            raise InputError("device applies to PyTorch problems.")
        return FunctionProblem(self, source)


class FunctionProblem(Custom):
    rows = 1

    def __init__(self, given: Function, source: str) -> None:
        self._function, self.settings = given.loss_and_gradient, {"model": "function"}
        self.name = given.name or str(getattr(self._function, "__name__", "function"))
        try:
            self._start = np.array(given.start, float)
            self.size = self._start.size
            loss, gradient = self.at(self._start.ravel())
        except Exception as error:
            raise InputError(f"{self.name} fails at its start. {usercode.explain(error)}") from None
        if not np.isfinite([loss, *gradient]).all():
            raise InputError(f"{self.name} has no finite loss and gradient at its start.")
        # Its values catch edits to the data and helpers that the function uses.
        nearby = self.loss_if_defined(self._start.ravel() * 1.001 + 0.001)
        texts = [source, usercode.source_of(self._function), loss, nearby]
        self.digest = fingerprint(texts, [self._start, gradient])

    def loss_if_defined(self, weights: Array) -> float | None:
        try:
            return self.at(weights)[0]
        except Exception:
            return None

    def at(self, weights: Array) -> tuple[float, Array]:
        try:
            loss, gradient = self._function(weights.reshape(self._start.shape).copy())
        except (OverflowError, FloatingPointError):  # Python's way of returning infinity
            return math.inf, np.full_like(weights, np.nan)
        gradient = np.array(gradient, weights.dtype).ravel()
        if gradient.size != self.size:
            raise ValueError(f"the gradient has {gradient.size} entries for {self.size} weights")
        return float(np.asarray(loss).item()), gradient

    @property
    def function_form(self) -> "FunctionProblem":
        return self

    def refusal(self, batch: int | None, dtype: str) -> str | None:
        if batch:
            return f"A function has no rows to draw batches of {batch} from. Use optimizer=gd."
        return None

    def describe(self) -> str:
        return f"a NumPy function of {words.count(self.size, 'weight')}."

    def start(self, init: str | tuple[float, ...], seed: int) -> Array:
        if init == "random":
            return np.random.default_rng(seed).normal(self._start.ravel())
        if init == "zeros":
            return np.zeros(self.size)
        return self._start.ravel() if init == "given" else np.array(init)

    @functools.cached_property
    def optimum_loss(self) -> float:
        """The local minimum that L-BFGS finds from the start."""
        from scipy import optimize

        options = {"ftol": 1e-15, "gtol": 0, "maxfun": 5000}
        try:
            found = optimize.minimize(
                self.at, self._start.ravel(), jac=True, method="L-BFGS-B", options=options
            )
        except Exception:
            return math.nan
        steepness = abs(self.at(self._start.ravel())[1]).max()
        return float(found.fun) if abs(found.jac).max() <= 1e-4 * steepness else math.nan

    def hessian_product(self) -> Callable[[Array], Array]:
        start = self._start.ravel()
        step = 1e-5 * (np.linalg.norm(start) or 1)
        return lambda v: (self.at(start + step * v)[1] - self.at(start - step * v)[1]) / (2 * step)
