"""The user's own training loop, in any framework, seen only through the losses that it yields."""

import contextlib
import dis
import functools
import inspect
import itertools
import math
import sys
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gdbench import usercode
from gdbench.errors import InputError
from gdbench.facts import Noise
from gdbench.hashing import fingerprint
from gdbench.kernels.layout import Array
from gdbench.optimizers.catalog import OwnOptimizer
from gdbench.problems.custom import START_SAMPLES, Custom
from gdbench.problems.loop_losses import read_losses
from gdbench.problems.problem import Init
from gdbench.usercode.seeding import Chance

_ARGUMENTS = ("lr", "seed", "iterations")
_FORM = "def train(lr, seed, iterations): ... yield loss"
# A loop is measured by its first few losses at a small rate.
_PROBE_RATE, _PROBE_LOSSES = 1e-3, 4


@dataclass(frozen=True, eq=False)
class Loop:
    """A problem given as a whole training loop.

    `train(lr, seed, iterations)` builds a model, trains it, and yields the loss at each step,
    starting with the loss before the first update. Its further arguments become settings.
    """

    train: Callable[..., Iterable[Any]]
    name: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        if not callable(self.train):
            raise InputError(f"Loop takes the function itself, without calling it: {_FORM}")
        if "lr" not in self._parameters and not self._takes_any_keyword:
            raise InputError(f"A Loop's function must have an argument named lr: {_FORM}")

    @property
    def _parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.train).parameters

    @property
    def _takes_any_keyword(self) -> bool:
        return any(p.kind is p.VAR_KEYWORD for p in self._parameters.values())

    @functools.cached_property
    def own_optimizer(self) -> OwnOptimizer:
        """Its further arguments, in the place of an optimizer's."""
        kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
        own = (p for p in self._parameters.values() if p.kind in kinds)
        # `optimizer.name` is taken, so an argument called `name` keeps its default.
        return OwnOptimizer({p.name: p.default for p in own if p.name not in (*_ARGUMENTS, "name")})

    def with_arguments(self, arguments: Mapping[str, Any]) -> "Loop":
        """The same loop, with these values for its further arguments."""
        return replace(self, arguments=arguments)

    def call(self, lr: float, seed: int, iterations: int) -> Iterable[Any]:
        """Call `train` with those of the three that it takes."""
        usual = dict(zip(_ARGUMENTS, (lr, seed, iterations), strict=True))
        taken = {k: v for k, v in usual.items() if k in self._parameters or self._takes_any_keyword}
        return self.train(**taken, **self.arguments)

    def as_problem(self, source: str, device: str, validation: float) -> "LoopProblem":
        """Check the loop by running its first steps. `source` is a hash of its files."""
        return LoopProblem(self, source)


class _Probe(NamedTuple):
    losses: list[float]
    has_drawn: bool


class LoopProblem(Custom):
    """A `Loop` that has been checked and measured. Its weights cannot be seen."""

    rows, size, needs_budget = 1, 0, True
    # It does not say in which type it computes, and most loops use this one.
    default_dtype = "float32"

    def __init__(self, given: Loop, source: str) -> None:
        self._given, self.settings = given, {"model": "loop"}
        self.name = given.name or str(getattr(given.train, "__name__", "loop"))
        code = usercode.fingerprint(given.train)
        had_torch = "torch" in sys.modules
        first = self._probe()
        if not had_torch and "torch" in sys.modules:  # Only now can torch be seeded.
            first = self._probe()
        repeats = _agree(first.losses, self._probe().losses)
        self.is_random = not repeats or first.has_drawn or _reads_seed(given.train)
        if not repeats and self._trains_one_model():
            raise InputError(
                f"Each call of {self.name} goes on from where the last one ended, so its trials "
                "cannot be compared. Build the model, or copy it, inside the function."
            )
        self.digest = fingerprint([source, code if repeats else uuid.uuid4().hex])

    def _probe(self, lr: float = _PROBE_RATE, count: int = _PROBE_LOSSES) -> _Probe:
        # A function that returns a list runs its whole budget before it gives any loss.
        is_lazy = inspect.isgeneratorfunction(inspect.unwrap(self._given.train))
        chance, losses = self.chance(0), self.unseeded_losses(lr, 0, 1000 if is_lazy else 10)
        before = chance.position()
        found: list[float] = []
        try:
            with contextlib.chdir(Path.cwd()), chance.active(), contextlib.closing(losses):
                found.extend(itertools.islice(losses, count))
        except usercode.FAILURES as error:
            # A failure after the start may be this rate's alone, and is the trials' to report.
            if not found:
                reason = usercode.explain(error)
                raise InputError(f"{self.name} fails at its start. {reason}") from None
        return _Probe(found, chance.position() != before)

    @functools.cached_property
    def start_ceiling(self) -> float:
        """A little above its first losses, at a rate that moves no weight."""
        losses = self._probe(1e-30, START_SAMPLES).losses
        return float(max(losses) + np.std(losses)) if losses else math.nan

    def _trains_one_model(self) -> bool:
        """Whether the first loss stays put without updates, and moves once there have been some."""
        rates = 1e-30, 1e-30, _PROBE_RATE, 1e-30
        before, again, _, after = (self._probe(lr).losses[:1] for lr in rates)
        return before == again and before != after

    @functools.cached_property
    def _generators(self) -> list[Any]:
        return usercode.generators(self._given.train, self._given.arguments)

    def losses(self, lr: float, seed: int, iterations: int) -> Generator[float, None, None]:
        """One run's losses from step 0 on, ending with the first NaN or with step `iterations`.

        The run has the seed's random numbers and its own working folder until it is closed.
        Take them inside `surroundings`, and draw no random numbers in between.
        """
        with contextlib.chdir(Path.cwd()), self.chance(seed).active():
            yield from self.unseeded_losses(lr, seed, iterations)

    def chance(self, seed: int) -> Chance:
        """The random numbers of a trial with this seed."""
        return Chance(seed, self._generators)

    def unseeded_losses(
        self, lr: float, seed: int, iterations: int
    ) -> Generator[float, None, None]:
        """As `losses`, for a caller that keeps `chance` active itself."""
        return read_losses(lambda: self._given.call(lr, seed, iterations), iterations)

    @property
    def train(self) -> Callable[..., Iterable[Any]]:
        """The user's function."""
        return self._given.train

    @property
    def loop_form(self) -> "LoopProblem":
        return self

    def noise(self, batch: int | None) -> Noise:
        """Any loss may be a batch's own. The judge tells from the curve whether it is smooth."""
        return Noise.LOSSES

    def describe(self) -> str:
        return "a training loop of your own."

    def start(self, init: Init, seed: int) -> Array:
        return np.empty(0)

    def updates_per_epoch(self, batch: int | None, sampling: str, accumulate: int) -> float:
        return math.nan

    @functools.cached_property
    def sharpness(self) -> float:
        return math.nan

    def __getstate__(self) -> dict[str, Any]:
        """A worker may import the function again, with generators of its own."""
        return {key: value for key, value in vars(self).items() if key != "_generators"}


def _agree(one: list[float], other: list[float]) -> bool:
    """Equal but for the order in which threads added."""
    return len(one) == len(other) and np.allclose(one, other, rtol=1e-6, atol=0, equal_nan=True)


def _reads_seed(train: Callable[..., Any]) -> bool:
    """Whether the function may use its `seed`."""
    if not inspect.isfunction(train) or "seed" not in train.__code__.co_varnames:
        parameters = inspect.signature(train).parameters.values()
        return any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in parameters)
    # One instruction may load two variables.
    read = (step.argval for step in dis.get_instructions(train) if step.opname != "LOAD_CONST")
    return any(name == "seed" or (isinstance(name, tuple) and "seed" in name) for name in read)
