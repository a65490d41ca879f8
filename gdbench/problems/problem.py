"""What every kind of problem tells the rest of gdbench."""

import abc
import contextlib
import functools
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gdbench.facts import Limit, Noise
from gdbench.kernels.layout import Array
from gdbench.optimizers.catalog import Optimizer
from gdbench.problems import auto_rates
from gdbench.results.columns import Cell

if TYPE_CHECKING:
    from gdbench.problems.builtin.supervised import Supervised
    from gdbench.problems.function import FunctionProblem
    from gdbench.problems.loop import LoopProblem
    from gdbench.problems.pytorch.problem import TorchProblem

# How the weights start: `given`, `zeros`, `random`, or the numbers themselves.
Init = str | tuple[float, ...]


class Problem(abc.ABC):
    """A loss to minimize. The defaults here suit one about which nothing is known.

    Attributes:
        digest: covers all that decides the loss.
        settings: the values that the problem gives to results columns.
        rows: of training data; 1 where there is none.
        size: the number of weights.
        is_users_code: whether the loss is the user's code, whose crash is an outcome.
        is_random: whether the training loss is random even on all the rows, as under dropout.
        starts_by_seed: whether the seed decides the start even without `init=random`.
        needs_budget: whether its code is told the budget, and so may depend on it.
        lower_bound: a loss that cannot be undercut; NaN if none is known.
    """

    name: str
    digest: str
    settings: dict[str, Cell]
    rows: int
    size: int
    convex = False
    is_users_code = True
    is_random = False
    starts_by_seed = False
    needs_budget = False
    lower_bound = math.nan
    default_dtype = "float64"
    default_init = "given"

    @abc.abstractmethod
    def describe(self) -> str:
        """What was read and what is fitted, in a sentence or two."""

    @abc.abstractmethod
    def start(self, init: Init, seed: int) -> Array:
        """The weights at step 0."""

    # A problem offers itself in each form that it has, and an engine runs the form that it knows.

    @property
    def table_form(self) -> "Supervised | None":
        """The problem as a built-in model on a table of numbers."""
        return None

    @property
    def torch_form(self) -> "TorchProblem | None":
        """The problem as a PyTorch module."""
        return None

    @property
    def function_form(self) -> "FunctionProblem | None":
        """The problem as a NumPy function of the weights."""
        return None

    @property
    def loop_form(self) -> "LoopProblem | None":
        """The problem as the user's own training loop."""
        return None

    @property
    def data_digest(self) -> str:
        """Names the data, for MLflow's list of a sweep's inputs."""
        return self.digest

    @property
    def weight_names(self) -> list[str]:
        """A name for each weight, where they have names."""
        return []

    @functools.cached_property
    def optimum_loss(self) -> float:
        """The least loss; NaN where no reference solver has shown it."""
        return math.nan

    @functools.cached_property
    def constant_loss(self) -> float:
        """The loss of the best constant prediction; NaN where there is no such thing."""
        return math.nan

    @functools.cached_property
    def untrained_loss(self) -> float:
        """The loss at weights of 0, for a problem that has no constant prediction; else NaN."""
        return math.nan

    @functools.cached_property
    def start_ceiling(self) -> float:
        """Where losses are samples, one that they hardly pass at the starting weights; else NaN."""
        return math.nan

    @functools.cached_property
    def sharpness(self) -> float:
        """The Hessian's largest eigenvalue, or an estimate of it at the start; NaN if unknown."""
        return math.nan

    @property
    def guide(self) -> float:
        """A rate near which trouble may begin, for a problem that has no limit."""
        return 2 / self.sharpness if self.sharpness > 0 else math.nan

    def noise(self, batch: int | None) -> Noise:
        """What is random in a run on batches of this size."""
        return Noise.UPDATES if batch or self.is_random else Noise.NONE

    def limit(
        self,
        optimizer: Optimizer,
        hyperparameters: Mapping[str, Any],
        batch: int | None,
        replace: bool,
    ) -> Limit:
        """What theory predicts for a constant, unclipped rate."""
        return Limit()

    def rates(
        self,
        optimizer: Optimizer,
        hyperparameters: Mapping[str, Any],
        batch: int | None,
        limit: Limit,
    ) -> list[float]:
        """The grid of `lr=auto`, from rates that crawl to rates that fail."""
        return auto_rates.auto_rates(self, optimizer, hyperparameters, batch, limit)

    def updates_per_epoch(self, batch: int | None, sampling: str, accumulate: int) -> float:
        """How many updates pass over the data once."""
        share = self.rows / (batch or self.rows)
        batches = {"replace": share, "shuffle": math.ceil(share), "drop_last": math.floor(share)}
        return batches[sampling] / accumulate

    @property
    def rows_to_evaluate(self) -> int:
        """How many rows a checkpoint's loss takes."""
        return self.rows

    def scores(self, weights: Array, dtype: str) -> Mapping[str, Array]:
        """Results columns that follow from each row of final weights alone."""
        return {}

    def refusal(self, batch: int | None, dtype: str) -> str | None:
        """Why the problem cannot be run with these settings, if it cannot."""
        return None

    def surroundings(self) -> contextlib.AbstractContextManager[None]:
        """Entered whenever the problem's code runs, to undo what that does to the process."""
        return contextlib.nullcontext()
