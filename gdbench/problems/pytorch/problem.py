"""A PyTorch module with its loss and data, and what can be measured of it before it trains."""

import copy
import functools
import logging
import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from gdbench import machine, usercode, words
from gdbench.errors import InputError
from gdbench.facts import Limit, Noise
from gdbench.hashing import fingerprint
from gdbench.kernels.layout import Array
from gdbench.optimizers import catalog
from gdbench.optimizers.catalog import Optimizer
from gdbench.optimizers.rule import Rule
from gdbench.problems.custom import Custom
from gdbench.problems.problem import Init
from gdbench.problems.pytorch import (
    arguments,
    evaluation,
    habits,
    landscape,
    nested,
    rates,
    scatter,
    start,
)
from gdbench.problems.pytorch.data import EXAMPLE_ROWS, Loader, Rows
from gdbench.problems.pytorch.isolation import training_mode
from gdbench.problems.pytorch.model import TorchModel
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.state import keeps_state
from gdbench.problems.pytorch.training import Training, as_array

T = TypeVar("T")
log = logging.getLogger("gdbench")
# Where a pass over the rows has more floating-point operations and more batches than this,
# checkpoints would take longer than the training.
_COSTLY_PASS, _MANY_BATCHES = 1e10, 16
_TINY_BATCH = 8


class TorchProblem(Custom):
    """A TorchModel that has been checked and measured.

    Attributes:
        data, held_out: the training data, and any for validation.
        row_numbers: of the training rows in the user's `x`; None for the user's own batches.
        survey: what a first pass over the user's own batches showed.
        example: a batch without bad values, on which the module is known to work.
        evaluates_in_parts: whether a checkpoint may take the rows some at a time.
    """

    evaluates_in_parts = True

    def __init__(self, given: TorchModel, source: str, device: str, validation: float) -> None:
        arguments.check(given, validation)
        try:
            with training_mode(torch.device("cpu")):
                self._try(given, [source, validation], device, validation)
        except InputError:
            raise
        except usercode.FAILURES as error:
            raise InputError(f"The model fails at its start. {usercode.explain(error)}") from None

    def _try(self, given: TorchModel, identity: list[Any], device: str, validation: float) -> None:
        self.recipe, digest, self.starts_by_seed = start.build(given, device)
        self.data, self.held_out, self.row_numbers = start.split(given, validation)
        self._placed: dict[str, Rows] = {}
        if isinstance(self.data, Rows):
            self.rows, self._has_random_batches = len(self.data), False
            first = self.data.sample(EXAMPLE_ROWS)
        else:
            self.rows = 1
            first, known = self._read(self.data)
            identity.append(known)
        if isinstance(self.held_out, Loader):
            survey = self.held_out.survey(self.recipe.isolation(0))
            identity.append(self.held_out.identity(survey))
        self.example = start.harmless(first)
        try:
            self.recipe, tried, self.habits = habits.measure(self.recipe, self.example)
        except IndexError:
            self.example = start.harmless(first, zero_indices=True)
            self.recipe, tried, self.habits = habits.measure(self.recipe, self.example)
        self.starts_by_seed |= keeps_state(tried, self.example)
        if self.held_out and given.metrics:
            self._check_metrics(tried)
        self.size = sum(parameter.numel() for parameter in tried.parameters)
        self.group_settings = [group.settings for group in tried.groups]
        self._is_evaluating = not any(part.training for part in tried.module.modules())
        builder = getattr(given.module, "__name__", "<lambda>")
        self.name = given.name or (
            type(tried.module).__name__ if builder == "<lambda>" else builder
        )
        self.settings = {"model": "torch", "device": str(self.recipe.device).removesuffix(":0")}
        self.default_dtype, self.lower_bound = self.recipe.dtype, self.habits.lower_bound
        self.is_random = self.habits.is_random or self._has_random_batches
        self.digest = fingerprint([digest, identity, self.settings])

    def _read(self, data: Loader) -> tuple[Batch, str]:
        """Survey the user's batches. Returns the first, and a name for them all."""
        self.survey = survey = data.survey(self.recipe.isolation(0))
        is_fixed = data.repeats(survey.hashes, self.recipe.isolation(1)) and survey.is_whole
        self._has_random_batches = not is_fixed
        if not (is_fixed or data.repeats(survey.hashes[:2], self.recipe.isolation(0))):
            log.warning(
                "data gives other batches at each pass, whatever the seed. Trials will not see "
                "the same ones, and will not be reused."
            )
            return survey.sample[0], uuid.uuid4().hex
        return survey.sample[0], data.identity(survey)

    def _check_metrics(self, tried: Training) -> None:
        with evaluation.measuring(tried, self.habits):
            assert self.held_out
            first = next(self.held_out.parts(EXAMPLE_ROWS))
            evaluation.scores(tried, self.habits, Loader([first]))

    @property
    def torch_form(self) -> "TorchProblem":
        return self

    def describe(self) -> str:
        if isinstance(self.data, Rows):
            data = words.count(self.rows, "row")
        elif math.isnan(self.survey.length):
            data = "a stream of batches"
        else:
            data = f"{self.survey.length:,} {'batch' if self.survey.length == 1 else 'batches'}"
        held = f" and {len(self.held_out):,} held out" if isinstance(self.held_out, Rows) else ""
        mode = " It is in eval mode, and trains so." if self._is_evaluating else ""
        if self.checkpoint_batches and len(self.survey.sample) != self.survey.length:
            mode += f" Its losses are those of a sample of {self.checkpoint_rows:,} rows."
        size = words.count(self.size, "weight")
        return f"a PyTorch module of {size} on {data}{held}, on {self.settings['device']}.{mode}"

    def training(
        self, init: Init = "given", seed: int = 0, dtype: str = "", autocast: str = "none"
    ) -> Training:
        """A trial's own module at its start."""
        return Training(self.recipe, self.example, init, seed, dtype or self.recipe.dtype, autocast)

    def start(self, init: Init, seed: int) -> Array:
        with self.surroundings():
            return as_array(self.training(init, seed).flat())

    def placed_rows(self, dtype: str) -> Rows:
        """The training tensors on the device, moved there once."""
        assert isinstance(self.data, Rows)
        if dtype not in self._placed:
            self._placed[dtype] = Rows(*self.recipe.place((self.data.x, self.data.y), dtype))
        return self._placed[dtype]

    def without_rows(self, rows: Sequence[int] | Array) -> "TorchProblem | None":
        """The problem without these rows of the user's `x`; None for the user's own batches."""
        if not isinstance(self.data, Rows):
            return None
        kept = np.flatnonzero(~np.isin(self.row_numbers, rows))
        other = copy.copy(self)
        for name in ("constant_loss", "sharpness", "guide", "spread_batch"):
            vars(other).pop(name, None)
        other.data, other.row_numbers, other.rows = (
            self.data.take(kept),
            self.row_numbers[kept],
            len(kept),
        )
        other.digest = fingerprint([self.digest], [kept])
        return other

    def noise(self, batch: int | None) -> Noise:
        if self.checkpoint_batches:
            return Noise.UPDATES
        if isinstance(self.data, Loader):
            return Noise.LOSSES if self.is_random or self.survey.length != 1 else Noise.NONE
        is_long = batch and self.rows > _MANY_BATCHES * batch and not self.habits.growth
        if is_long and self.rows * self.habits.flops_per_row > _COSTLY_PASS:
            return Noise.LOSSES
        return super().noise(batch)

    def updates_per_epoch(self, batch: int | None, sampling: str, accumulate: int) -> float:
        if isinstance(self.data, Loader):
            return self.survey.length / accumulate
        return super().updates_per_epoch(batch, sampling, accumulate)

    def refusal(self, batch: int | None, dtype: str) -> str | None:
        if batch and isinstance(self.data, Loader):
            return (
                "data brings its own batches, so batch_size does not apply, nor do optimizer=sgd "
                "and minibatch, which set it. For torch.optim.SGD, use optimizer=gd or momentum."
            )
        if self.recipe.given.metrics and self.held_out is None:
            return "metrics are measured on held-out data. Give validation as well."
        if dtype == "float64" and self.recipe.device.type == "mps":
            return "device=mps has no float64. Use dtype=float32."
        return None

    def step_rows(self, batch: int | None) -> int:
        """How many rows a batch has under this setting of `batch_size`."""
        return nested.rows_of(self.example) if isinstance(self.data, Loader) else batch or self.rows

    def step_flops(self, batch: int | None) -> float:
        """The floating-point operations in one such batch's gradient."""
        return self.step_rows(batch) * self.habits.flops_per_row

    @functools.cached_property
    def spread_batch(self) -> Batch:
        """The rows between which the outputs are compared, to see if they ignore the inputs."""
        return landscape.sample(self, 8)

    @functools.cached_property
    def needs_recheck(self) -> bool:
        """Whether the user's batches are sorted or tiny, so that their own losses may mislead."""
        # Running statistics lag, so that evaluation's losses are not comparable with training's.
        if isinstance(self.data, Rows) or not self.habits.evaluates or self.habits.changing_buffers:
            return False
        is_tiny = nested.rows_of(self.example) < _TINY_BATCH
        return is_tiny or self.survey.is_too_short_to_tell or self.survey.is_sorted()

    def _measured(self, what: str, measure: Callable[["TorchProblem"], T], unknown: T) -> T:
        """A fact that helps, and is not worth failing for if the user's code raises."""
        try:
            with self.surroundings(), machine.serial_blas(), training_mode(self.recipe.device):
                return measure(self)
        except usercode.FAILURES as error:
            log.debug("The %s of %s is unknown. %s", what, self.name, usercode.explain(error))
            return unknown

    @functools.cached_property
    def constant_loss(self) -> float:
        return self._measured("constant loss", landscape.constant_loss, math.nan)

    @functools.cached_property
    def first_losses(self) -> Array:
        """Of some of the user's own batches, before any update; none for tensors."""
        if isinstance(self.data, Rows):
            return np.empty(0)
        return self._measured("spread of the first losses", scatter.first_losses, np.empty(0))

    @functools.cached_property
    def checkpoint_batches(self) -> list[Batch]:
        """What checkpoints take the loss on, if the user's own batches need any."""
        if isinstance(self.data, Rows):
            return []
        return self._measured("loss on a sample", scatter.checkpoint_batches, list[Batch]())

    @property
    def rows_to_evaluate(self) -> int:
        return len(self.survey.sample) if self.checkpoint_batches else self.rows

    @property
    def checkpoint_rows(self) -> int:
        """How many rows a checkpoint takes the loss on."""
        return sum(map(nested.rows_of, self.checkpoint_batches)) or self.rows

    @property
    def start_ceiling(self) -> float:
        return math.nan if self.checkpoint_batches else scatter.ceiling(self.first_losses)

    def hessian_product(
        self, training: Training | None = None, most_rows: int | None = None
    ) -> Callable[[Array], Array]:
        """Multiplies by the Hessian at the start, or at the weights of `training`, on a sample."""
        return landscape.hessian_product(self, training, most_rows)

    @functools.cached_property
    def sharpness(self) -> float:
        return self._measured("sharpness", landscape.sharpness, math.nan)

    @functools.cached_property
    def guide(self) -> float:
        """2 / sharpness; where that is unknown or costly, gradient descent's critical rate."""
        if self.sharpness > 0:
            return 2 / self.sharpness
        return self._critical_rate(catalog.built_in("gd"), {}, None)

    def _critical_rate(
        self, optimizer: Optimizer, hyperparameters: Mapping[str, Any], batch: int | None
    ) -> float:
        return self._measured(
            "critical rate",
            lambda _: landscape.critical_rate(self, optimizer, hyperparameters, batch),
            math.nan,
        )

    def rates(
        self,
        optimizer: Optimizer,
        hyperparameters: Mapping[str, Any],
        batch: int | None,
        limit: Limit,
    ) -> list[float]:
        """A grid around the optimizer's critical rate, a coarser one if steps are costly."""
        is_costly = self.step_flops(batch) > landscape.COSTLY_STEP
        if isinstance(optimizer, Rule) and optimizer.rates:
            return rates.grid(*optimizer.rates, is_costly)
        critical_rate = self._critical_rate(optimizer, hyperparameters, batch)
        return rates.around(critical_rate, rates.default_rate(optimizer), is_costly)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_placed": {}}
