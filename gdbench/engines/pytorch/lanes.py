"""What the runner steps: one trial by itself, or several stacked. Each trial is a lane."""

import abc
import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from gdbench import machine
from gdbench.engines.pytorch.feed import feed
from gdbench.engines.pytorch.tables import start_of, torch_problem
from gdbench.facts import Noise
from gdbench.kernels.layout import Array
from gdbench.problems.pytorch import evaluation, nested
from gdbench.problems.pytorch.data import Rows
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.training import as_array
from gdbench.results.columns import MOST_WEIGHTS
from gdbench.trials import Trial


class Reading(NamedTuple):
    """One step's numbers, each a tensor with a value for every lane, still on the device.

    Attributes:
        loss: of the step's batches.
        largest: the size of the largest weight; None where the weights are known to be finite.
    """

    loss: torch.Tensor
    gradient_norm: torch.Tensor
    largest: torch.Tensor | None


class Final(NamedTuple):
    """One lane at the end of a budget."""

    weights: Array
    largest: float
    output_spread: float
    scores: dict[str, float]
    recheck: tuple[float, float] = (math.nan, math.nan)


class Lanes(abc.ABC):
    """Trials that see the same batches. `read` and `update` take turns, inside `surroundings`.

    Attributes:
        updates: how many were made.
        batch: the latest, which is set before the module sees it.
        rows: its rows' numbers in the user's `x`; None for the user's own batches.
        looks_ahead: whether the gradient is taken elsewhere than at the weights that count.
        extra_gradients: how many the optimizer has asked for beyond one an update.
    """

    looks_ahead = False
    extra_gradients = 0

    def __init__(self, trials: Sequence[Trial], budget: int) -> None:
        machine.keep_freed_memory()
        self.setup = setup = trials[0].setup
        self.problem, self.updates = torch_problem(setup), 0
        self.training = self.problem.training(
            start_of(setup), setup.seed, setup.dtype, setup.autocast
        )
        self.module = self.training.module
        self.batch: Batch = None
        self.rows: Array | None = None
        self._feed, self._budget = feed(self.problem, setup), budget

    @contextlib.contextmanager
    def surroundings(self) -> Iterator[None]:
        """Where the user's code runs: with its own modules, and the trial's random numbers."""
        setup = self.setup
        with setup.problem.surroundings(), setup.optimizer.surroundings(), self.training.isolation:
            yield

    def _next_batch(self) -> Batch:
        batch, self.rows = next(self._feed)
        self.batch = self.training.place(batch)
        return self.batch

    def _next_factor(self) -> float:
        """What multiplies the rate in the update that is now made."""
        self.updates += 1
        schedule = self.setup.schedule
        if schedule.is_constant:
            return 1.0
        return float(schedule.factors(self.updates, self.updates, self._budget)[0])

    @property
    def batch_scale(self) -> float:
        """What turns the latest batch's loss into the scale of the loss on all the rows."""
        if self.rows is None:
            return 1.0
        return float((self.problem.rows / len(self.rows)) ** self.problem.habits.growth)

    def _whole_loss(self) -> torch.Tensor:
        """Of the weights that the module holds: on all the rows, on a sample, or on a batch."""
        problem = self.problem
        if isinstance(problem.data, Rows):
            rows = problem.placed_rows(self.setup.dtype)
            is_in_parts = self.setup.batch and problem.evaluates_in_parts
            at_once = evaluation.rows_at_once(problem.habits) if is_in_parts else len(rows)
            parts = self._rigid_batches() or list(rows.parts(at_once))
        else:
            latest = problem.example if self.batch is None else self.batch
            parts = problem.checkpoint_batches or [latest]
        return evaluation.whole_loss(self.training, problem.habits, parts)

    def _rigid_batches(self) -> list[Batch]:
        """All the rows in batches of the trial's own size, if the module takes no other."""
        if not self.setup.batch or self.problem.habits.takes_any_rows:
            return []
        return list(self.problem.placed_rows(self.setup.dtype).full_batches(self.setup.batch))

    def _final(self) -> Final:
        """Of the weights that the module holds. Call it while `evaluation.measuring`."""
        problem, training, flat = self.problem, self.training, self.training.flat()
        is_kept = len(flat) <= MOST_WEIGHTS or self.setup.problem.table_form
        weights, largest = as_array(flat) if is_kept else np.empty(0), flat.abs().max().item()
        if not math.isfinite(largest):
            return Final(weights, largest, math.nan, {})
        some = next(iter(self._rigid_batches()), problem.spread_batch)
        has_rows = nested.rows_of(some) > 1 and problem.habits.evaluates
        spread = evaluation.output_spread(training, some) if has_rows else math.nan
        held_out = problem.held_out
        scores = evaluation.scores(training, problem.habits, held_out) if held_out else {}
        final = Final(weights, largest, spread, scores)
        if self.setup.noise is Noise.LOSSES and problem.needs_recheck:
            return final._replace(recheck=evaluation.recheck(training, problem.survey))
        return final

    @abc.abstractmethod
    def read(self) -> Reading:
        """Take the gradient on the next batches."""

    @abc.abstractmethod
    def update(self) -> None:
        """Clip that gradient, and update the weights."""

    @abc.abstractmethod
    def whole_losses(self) -> torch.Tensor:
        """Each lane's loss on all the rows, in evaluation mode."""

    @abc.abstractmethod
    def finals(self) -> list[Final]:
        """Each lane's weights and scores."""

    def keep(self, lanes: list[int]) -> None:  # noqa: B027
        """Go on with these lanes only. There is at least one."""

    def close(self) -> None:
        """Stop reading the data, which ends a DataLoader's workers."""
        self._feed.close()
