"""A trial: validated settings, bound to their problem and optimizer."""

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import xxhash

from gdbench.optimizers.catalog import Optimizer
from gdbench.optimizers.rule import Rule
from gdbench.optimizers.schedule import Schedule
from gdbench.problems.builtin.limits import Limit, limit
from gdbench.problems.custom import Custom
from gdbench.problems.problem import Problem
from gdbench.results.columns import FORMAT_VERSION, NUMERICS_VERSION, Row


@dataclass(frozen=True, eq=False)
class Setup:
    """All of a trial's settings but its rate and budget.

    Attributes:
        batch: rows in a batch; None for all of them.
        seed: 0 where nothing is random, so that it does not tell equal trials apart.
        columns: the settings as the results show them.
        given: the settings as they were asked for, to derive variations from.
    """

    problem: Problem
    optimizer: Optimizer
    hyperparameters: dict[str, Any]
    batch: int | None
    replace: bool
    schedule: Schedule
    clip: float | None
    init: str | tuple[float, ...]
    seed: int
    dtype: str
    tol: float
    solo: bool
    target_loss: float | None
    columns: Row
    given: dict[str, Any]

    @functools.cached_property
    def _identity(self) -> str:
        optimizer = self.optimizer
        effective = (
            (NUMERICS_VERSION, self.problem.digest),
            (optimizer.name, optimizer.source, _code_of(optimizer)),
            sorted(self.hyperparameters.items()),
            (self.batch, self.replace, tuple(self.schedule), self.clip, self.init, self.seed),
            (self.dtype, self.tol, self.solo, self.target_loss),
        )
        return xxhash.xxh3_128_hexdigest(repr(effective).encode())

    def trial(self, lr: float, iterations: int) -> "Trial":
        text = f"{self._identity} {lr!r} {iterations}"
        return Trial(self, lr, iterations, xxhash.xxh3_128_hexdigest(text.encode())[:20])

    @functools.cached_property
    def limit(self) -> Limit:
        if self.clip is not None or not self.schedule.is_constant:
            return Limit()
        return limit(self.problem, self.optimizer, self.hyperparameters, self.batch, self.replace)

    @property
    def noisy(self) -> bool:
        """Whether the loss that a step sees differs from the loss on all the data."""
        return self.batch is not None or (
            isinstance(self.problem, Custom) and self.problem.stochastic
        )

    @property
    def updates_per_epoch(self) -> float:
        share = self.problem.rows / (self.batch or self.problem.rows)
        return share if self.replace else math.ceil(share)


@functools.lru_cache(maxsize=64)
def _code_of(optimizer: Optimizer) -> str:
    """A user's rule by what it computes, which covers its helpers and constants too."""
    if isinstance(optimizer, Rule) and optimizer.function.__module__.startswith("gdbench."):
        return ""
    return repr(optimizer.program if isinstance(optimizer, Rule) else optimizer.cls)


class Trial(NamedTuple):
    setup: Setup
    lr: float
    iterations: int
    id: str

    def row(self, measured: Row) -> Row:
        return {
            **self.setup.columns,
            "lr": self.lr,
            "iterations": self.iterations,
            **measured,
            "trial_id": self.id,
            "problem_id": self.setup.problem.digest,
            "format_version": FORMAT_VERSION,
        }
