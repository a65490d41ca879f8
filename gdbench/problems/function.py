"""A NumPy function that returns a loss and its gradient."""

import contextlib
import functools
import math
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gdbench import usercode, words
from gdbench.errors import InputError
from gdbench.facts import Noise
from gdbench.hashing import fingerprint
from gdbench.kernels.layout import Array
from gdbench.problems.custom import NUMPY_TYPES, START_SAMPLES, Custom, require_cpu
from gdbench.problems.local_minimum import least_loss
from gdbench.problems.problem import Init
from gdbench.usercode.seeding import Chance

# Threads that add in another order change results by less than this, which is no randomness.
_ROUNDING = 1e-6
_DOWNHILL_STEPS = 20


@dataclass(frozen=True, eq=False)
class Function:
    """A problem given as a function of the weights.

    `loss_and_gradient(w)` returns the loss and its gradient, which has the shape of `start`.
    It may draw its own batch.
    """

    loss_and_gradient: Callable[[Any], tuple[Any, Any]]
    start: ArrayLike
    name: str = ""

    def as_problem(self, source: str, device: str, validation: float) -> "FunctionProblem":
        """Check the function by calling it at its start. `source` is a hash of its files."""
        require_cpu(device)
        if validation:
            raise InputError("validation does not apply to a function, which has no rows.")
        return FunctionProblem(self, source)


class FunctionProblem(Custom):
    """A `Function` that has been checked and measured."""

    rows = 1

    def __init__(self, given: Function, source: str) -> None:
        self._function, self.settings = given.loss_and_gradient, {"model": "function"}
        self.name = given.name or str(getattr(self._function, "__name__", "function"))
        code = usercode.fingerprint(self._function)
        try:
            self._start = np.array(given.start, float)
            self.size = self._start.size
            self._start_was_integer = np.asarray(given.start).dtype.kind in "iu"
            if not self.size:
                raise ValueError("start has no weights")
            with self.chance(0).active():
                loss, gradient = self.at(self._start.ravel())
        except usercode.FAILURES as error:
            raise InputError(f"{self.name} fails at its start. {usercode.explain(error)}") from None
        self.is_random, self._repeats = self._measure_randomness()
        # Its first values stand for whatever it reads from outside, such as a database.
        first = fingerprint([loss, self._start.shape], [self._start, gradient])
        self.digest = fingerprint([source, code, first if self._repeats else uuid.uuid4().hex])

    def _measure_randomness(self) -> tuple[bool, bool]:
        """Whether calls at one point differ, and whether a seed makes them repeat."""
        # Off the start, where zeros may hide which rows were drawn.
        nearby = self._start.ravel() * 1.001 + 0.001

        def calls(count: int) -> tuple[list[Array], bool]:
            chance, values, positions = self.chance(0), [], []
            for _ in range(count):
                with chance.active():
                    values.append(self._if_defined(nearby, self._start.ravel()))
                positions.append(chance.position())
            return values, positions[0] != positions[-1]

        # Runs of unequal lengths, so that batches which are taken in turn cannot line up.
        (first, has_drawn), (second, _), (third, _) = calls(3), calls(2), calls(2)
        is_repeatable = all(map(_agree, [*first[:2], *first[:2]], [*second, *third]))
        varies = not all(_agree(first[0], other) for other in first)
        return has_drawn or varies or not is_repeatable or self._draws_downhill(), is_repeatable

    @np.errstate(all="ignore")
    def _draws_downhill(self) -> bool:
        """Whether it draws random numbers further on, such as a kick once it is near a minimum."""
        chance, point, length = self.chance(0), self._start.ravel(), 1.0
        with chance.active():
            here = self._if_defined(point)
        before = chance.position()
        with chance.active():
            for _ in range(_DOWNHILL_STEPS):
                onward = point - length * here[1:] / np.linalg.norm(here[1:])
                if not np.isfinite(onward).all():
                    break
                if (there := self._if_defined(onward))[0] < here[0]:
                    point, here, length = onward, there, 2 * length
                else:
                    length /= 4
        return chance.position() != before

    def losses_at(self, points: Iterable[Array]) -> Array:
        """The loss at each point, NaN where it has none. A random one draws one batch for all."""
        losses = []
        with self.surroundings(), self.chance(0).active(), np.errstate(all="ignore"):
            for point in points:
                with self.chance(0).active() if self.is_random else contextlib.nullcontext():
                    losses.append(self._if_defined(point)[0])
        return np.array(losses)

    def _if_defined(self, *points: Array) -> Array:
        """The loss and then the gradient, at the first of these points where they exist."""
        for point in points:
            try:
                return np.append(*self.at(point))
            except usercode.FAILURES:  # The point lies outside the function's domain.
                continue
        return np.full(self.size + 1, np.nan)

    @functools.cached_property
    def _generators(self) -> list[Any]:
        return usercode.generators(self._function)

    def chance(self, seed: int) -> Chance:
        """The random numbers of a trial with this seed. Call `at` while it is active."""
        return Chance(seed, self._generators)

    def at(self, weights: Array) -> tuple[float, Array]:
        """The loss and the gradient at flat weights."""
        try:
            result = self._function(weights.reshape(self._start.shape).copy())
        except (OverflowError, FloatingPointError):  # Python's way of returning infinity
            return math.inf, np.full_like(weights, np.nan)
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError("it must return a pair: the loss and its gradient")
        gradient = np.array(result[1], weights.dtype).ravel()
        if gradient.size != self.size:
            raise ValueError(f"the gradient has {gradient.size} entries for {self.size} weights")
        return float(np.asarray(result[0]).item()), gradient

    @property
    def function_form(self) -> "FunctionProblem":
        return self

    def refusal(self, batch: int | None, dtype: str) -> str | None:
        if batch:
            return f"A function has no rows to draw batches of {batch} from. Use optimizer=gd."
        if dtype not in NUMPY_TYPES:
            return f"dtype={dtype} applies to PyTorch problems."
        return None

    def noise(self, batch: int | None) -> Noise:
        return Noise.LOSSES if self.is_random else Noise.NONE

    def describe(self) -> str:
        kind = "random NumPy function" if self.is_random else "NumPy function"
        text = f"a {kind} of {words.count(self.size, 'weight')}."
        if self._start_was_integer:
            text += " Its integer start was made float; an integer array would lose each update."
        return text

    def start(self, init: Init, seed: int) -> Array:
        if init == "random":
            return np.random.default_rng(seed).normal(self._start.ravel())
        if init == "zeros":
            return np.zeros(self.size)
        return self._start.ravel() if init == "given" else np.array(init)

    @functools.cached_property
    def optimum_loss(self) -> float:
        """The local minimum that is reached from the start, where one is confirmed."""
        if self.is_random:
            return math.nan
        with self.surroundings(), self.chance(0).active(), np.errstate(all="ignore"):
            return least_loss(self.at, self._start.ravel())

    @functools.cached_property
    def untrained_loss(self) -> float:
        """The loss where every weight is 0; NaN if there is none."""
        with self.surroundings(), self.chance(0).active(), np.errstate(all="ignore"):
            calls = 16 if self.is_random else 1
            loss = np.mean([self._if_defined(np.zeros(self.size))[0] for _ in range(calls)])
        return float(loss) if np.isfinite(loss) else math.nan

    @functools.cached_property
    def start_ceiling(self) -> float:
        """The highest of several losses at the start, if they are random."""
        if not self.is_random:
            return math.nan
        with self.surroundings(), self.chance(0).active(), np.errstate(all="ignore"):
            return float(
                max(self._if_defined(self._start.ravel())[0] for _ in range(START_SAMPLES))
            )

    def hessian_product(self) -> Callable[[Array], Array]:
        start = self._start.ravel()
        step = 1e-5 * (np.linalg.norm(start) or 1)
        if not self._repeats:
            raise ValueError("it draws random numbers that no seed repeats")

        def gradient(point: Array) -> Array:
            with self.chance(0).active():  # The same batch each time
                return self.at(point)[1]

        return lambda v: (gradient(start + step * v) - gradient(start - step * v)) / (2 * step)

    def __getstate__(self) -> dict[str, Any]:
        """A worker may import the function again, with generators of its own."""
        return {key: value for key, value in vars(self).items() if key != "_generators"}


def _agree(one: Array, other: Array) -> bool:
    slack = np.full(len(one), _ROUNDING * np.nan_to_num(abs(one[1:]), posinf=0).max())
    slack[0] = 0
    return bool(np.isclose(one, other, rtol=_ROUNDING, atol=slack, equal_nan=True).all())
