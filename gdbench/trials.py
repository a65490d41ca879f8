"""A trial: validated settings, bound to their problem and optimizer."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import xxhash

from gdbench.facts import Facts, Limit, Noise
from gdbench.hashing import fingerprint
from gdbench.optimizers.catalog import Optimizer
from gdbench.optimizers.schedule import Schedule
from gdbench.problems.problem import Init, Problem
from gdbench.results.columns import FORMAT_VERSION, NUMERICS_VERSION, Cell, Measured, Row

_ROUNDING = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}


@dataclass(frozen=True, eq=False)
class Setup:
    """All of a trial's settings but its rate and budget.

    Attributes:
        batch: rows in a batch; None for all of them.
        accumulate: batches in an update.
        autocast: the 16-bit type that the forward pass uses, or `none`.
        seed: 0 where nothing is random, so that it does not tell equal trials apart.
        solo: whether the trial runs by itself, to be timed.
        columns: the settings as the results show them.
        given: the settings as they were asked for, to derive variations from.
    """

    problem: Problem
    optimizer: Optimizer
    hyperparameters: dict[str, Any]
    batch: int | None
    sampling: str
    accumulate: int
    schedule: Schedule
    clip: float | None
    init: Init
    seed: int
    dtype: str
    autocast: str
    tol: float
    solo: bool
    target_loss: float | None
    columns: dict[str, Cell]
    given: dict[str, Any]

    @functools.cached_property
    def _identity(self) -> str:
        return fingerprint(
            (
                (NUMERICS_VERSION, self.problem.digest),
                self.optimizer.identity(self.hyperparameters),
                (self.batch, self.sampling, self.accumulate, self.schedule, self.clip),
                (self.init, self.seed, self.dtype, self.autocast),
                (self.tol, self.solo, self.target_loss),
            )
        )

    def trial(self, lr: float, iterations: int) -> "Trial":
        """This setup at one rate and budget."""
        text = f"{self._identity} {float(lr).hex()} {iterations}"
        return Trial(self, lr, iterations, xxhash.xxh3_128_hexdigest(text.encode())[:20])

    @contextlib.contextmanager
    def surroundings(self) -> Iterator[None]:
        """Entered whenever the optimizer's or the problem's code runs."""
        with self.optimizer.surroundings(), self.problem.surroundings():
            yield

    @property
    def needs_budget(self) -> bool:
        """Whether a shorter run is not just the beginning of a longer one."""
        return self.schedule.needs_budget or self.problem.needs_budget

    @property
    def replace(self) -> bool:
        """Whether batches are drawn with replacement."""
        return self.sampling == "replace"

    @functools.cached_property
    def limit(self) -> Limit:
        """The rate above which theory predicts instability."""
        if self.clip is not None or not self.schedule.is_constant or self.accumulate > 1:
            return Limit()
        return self.problem.limit(self.optimizer, self.hyperparameters, self.batch, self.replace)

    @property
    def noise(self) -> Noise:
        """What is random in a run."""
        return self.problem.noise(self.batch)

    @property
    def noisy(self) -> bool:
        """Whether the loss that a step sees differs from the loss on all the data."""
        return self.noise is not Noise.NONE

    @functools.cached_property
    def facts(self) -> Facts:
        """All that the judge is told."""
        problem = self.problem
        return Facts(
            optimum_loss=problem.optimum_loss,
            lower_bound=problem.lower_bound,
            constant_loss=problem.constant_loss,
            untrained_loss=problem.untrained_loss,
            start_ceiling=problem.start_ceiling,
            pass_length=self.updates_per_epoch,
            target_loss=math.nan if self.target_loss is None else self.target_loss,
            tol=self.tol,
            noise=self.noise,
            rounding=max(_ROUNDING[self.dtype], _ROUNDING.get(self.autocast, 0)),
            convex=problem.convex,
            can_collapse=not problem.convex,
            limit=self.limit,
        )

    @functools.cached_property
    def auto_rates(self) -> list[float]:
        """The grid of `lr=auto`."""
        return self.problem.rates(self.optimizer, self.hyperparameters, self.batch, self.limit)

    @property
    def updates_per_epoch(self) -> float:
        """How many updates pass over the data once."""
        return self.problem.updates_per_epoch(self.batch, self.sampling, self.accumulate)


class Trial(NamedTuple):
    """One setup at one rate, for one budget of updates. Equal work has an equal `id`."""

    setup: Setup
    lr: float
    iterations: int
    id: str

    def row(self, measured: Measured) -> Row:
        """The trial's line in the results table."""
        row = {
            **self.setup.columns,
            "lr": self.lr,
            "iterations": self.iterations,
            **measured,
            "trial_id": self.id,
            "problem_id": self.setup.problem.digest,
            "format_version": FORMAT_VERSION,
        }
        return cast(Row, row)
