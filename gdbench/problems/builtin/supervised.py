"""A built-in model on a dataset."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gdbench import machine, words
from gdbench.data.target import quantity_notes, suitable_model, targets
from gdbench.errors import InputError
from gdbench.facts import Limit
from gdbench.hashing import fingerprint
from gdbench.kernels.layout import Array
from gdbench.models.losses import LOSSES
from gdbench.models.matrix import DenseMatrix
from gdbench.models.solvers.optimum import Optimum
from gdbench.models.spec import Model
from gdbench.optimizers.catalog import Optimizer
from gdbench.problems.builtin import curvature, limits
from gdbench.problems.builtin.design import Design
from gdbench.problems.builtin.rows import Rows, compressed
from gdbench.problems.problem import Problem

_SAMPLE_ROWS = 256


class Supervised(Problem):
    """A built-in model on a table."""

    is_users_code = False
    lower_bound = 0.0

    def __init__(
        self,
        design: Design,
        model: str,
        hidden: tuple[int, ...],
        activation: str,
        reduction: str,
        l2: float,
        delta: float = 1.0,
    ) -> None:
        self.design, self.reduction, self.l2 = design, reduction, l2
        dataset = design.dataset
        task = suitable_model(dataset) if model in ("auto", "mlp") else model
        self.name = task if model == "auto" else model
        loss = LOSSES[task](float(delta))
        self.classes, self._targets = targets(dataset, task, loss.has_classes)
        if needed := loss.refusal(self._targets):
            raise InputError(
                f"model={task} needs {needed}, and the target {dataset.target} runs from "
                f"{dataset.y.min():g} to {dataset.y.max():g}. Choose another model or --target."
            )
        self.y = self._targets[design.training]
        self.rows = len(self.y)
        widths = len(design.names), *hidden, loss.outputs(len(self.classes))
        self.model = Model(loss, widths, activation)
        self.loss_name, self.has_squared_error = loss.title, loss.is_quadratic
        self.size, self.convex = self.model.size, self.model.convex
        self.settings = {"model": self.name}
        self.default_init = "zeros" if self.convex else "random"
        shape = loss.name, loss.delta, widths, activation
        self.digest = fingerprint((dataset.digest, design.identity, shape, reduction, l2))

    @property
    def table_form(self) -> "Supervised":
        return self

    @property
    def data_digest(self) -> str:
        return self.design.dataset.digest

    @property
    def weight_names(self) -> list[str]:
        return self.design.names if self.convex and self.size == len(self.design.names) else []

    @property
    def rows_to_evaluate(self) -> int:
        return self.size + 1 if self._compresses else self.rows

    @functools.cached_property
    def sharpness(self) -> float:
        """The Hessian's largest eigenvalue. For a network it is that of a linear model."""
        return curvature.sharpness(self)

    @property
    def guide(self) -> float:
        return math.nan

    def limit(
        self,
        optimizer: Optimizer,
        hyperparameters: Mapping[str, Any],
        batch: int | None,
        replace: bool,
    ) -> Limit:
        return limits.limit(self, optimizer, hyperparameters, batch, replace)

    def refusal(self, batch: int | None, dtype: str) -> str | None:
        needed = 16.0 * machine.cores() * (batch or 0) * self.training.x.stored / self.rows
        machine.require_memory(needed, f"A batch of {batch or 0:,} rows", "Lower batch_size.")
        if dtype == "float32" and not self.fits_float32:
            return "The data has values past float32's range. Use dtype=float64."
        return None

    def scores(self, weights: Array, dtype: str) -> Mapping[str, Array]:
        columns = {"weight_error": self.optimum.distances(weights)}
        if len(self.design.held_out):
            count = len(self.design.held_out)
            loss, hits = self._held_out.totals(self.model, weights, dtype)
            columns["validation_loss"] = loss * self.factor_for(count)
            if self.classes:
                columns["validation_accuracy"] = np.where(np.isfinite(loss), hits / count, np.nan)
        return columns

    def describe(self) -> str:
        design, dataset = self.design, self.design.dataset
        held = f" and {len(design.held_out):,} held out" if len(design.held_out) else ""
        classes = f" ({words.some(self.classes)})" if self.classes else ""
        features = words.some(design.names[: design.features], 12)
        shape = "-".join(map(str, (design.features, *self.model.widths[1:])))
        model = self.name if self.model.convex else f"mlp {shape} {self.model.activation}"
        parts = [
            f"{words.count(self.rows, 'row')}{held}",
            f"target {dataset.target}{classes}",
            f"{words.count(design.features, 'feature')} ({features})",
            f"model {model} with {self.loss_name}",
            *(
                []
                if self.classes or self.name not in ("linear", "mlp")
                else quantity_notes(dataset)
            ),
            *dataset.notes,
        ]
        return "; ".join(parts) + "."

    def factor_for(self, rows: int) -> float:
        """What the reduction multiplies a sum over so many rows by."""
        half = 0.5 if self.reduction.startswith("half") else 1.0
        return half / rows if self.reduction.endswith("mean") else half

    @functools.cached_property
    def penalty(self) -> Array:
        """The strength of `l2` on each weight."""
        return self.l2 * self.model.penalized(self.design.intercept)

    @functools.cached_property
    def fits_float32(self) -> bool:
        """Whether all the data is within float32's range."""
        largest = max(self.design.matrix.largest(), abs(self.y).max())
        return bool(largest < np.finfo(np.float32).max.item())

    def start(self, init: str | tuple[float, ...], seed: int) -> Array:
        if init == "random":
            return self.model.random_weights(seed, self.design.intercept)
        return np.zeros(self.size) if init == "zeros" else np.array(init)

    @functools.cached_property
    def optimum(self) -> Optimum:
        """The reference solver's optimum. A network's is not known."""
        if not self.model.convex:
            return Optimum(math.nan)
        factor = self.factor_for(self.rows)
        ridge = self.penalty.reshape(self.model.widths) / (2 * factor)
        found = self.model.loss.optimum(self.fewest.x, self.fewest.y, ridge)
        return found._replace(loss=float(found.loss * factor))

    @functools.cached_property
    def optimum_loss(self) -> float:
        return self.optimum.loss

    @functools.cached_property
    def constant_loss(self) -> float:
        return self.model.loss.constant_loss(self.y) * self.rows * self.factor_for(self.rows)

    def output_spread(self, weights: Array) -> Array:
        """`Model.output_spread` on a sample of the training rows."""
        sample = self.design.dense(slice(None, None, math.ceil(self.rows / _SAMPLE_ROWS)))
        return self.model.output_spread(weights, sample)

    def evaluate(self, weights: Array, dtype: str) -> tuple[Array, Array]:
        """The training loss, and the share of right classes, at each row of `weights`."""
        total, hits = self.fewest.totals(self.model, weights, dtype)
        loss = total * self.factor_for(self.rows)
        if self.l2:
            loss += (np.square(weights, dtype=float) * self.penalty).sum(axis=1) / 2
        return loss, hits / self.rows

    def gradient(self, weights: Array) -> Array:
        """The training loss's gradient at each row of `weights`."""
        data_term = self.fewest.gradient(self.model, weights) * self.factor_for(self.rows)
        total: Array = data_term + self.penalty * weights
        return total

    @functools.cached_property
    def training(self) -> Rows:
        """The training rows. A network's are dense, even if the data is sparse."""
        return Rows(self.design.matrix if self.convex else DenseMatrix(self.design.x), self.y)

    @functools.cached_property
    def _held_out(self) -> Rows:
        x = self.design.held_out_matrix
        dense = x if self.convex else DenseMatrix(x.rows(slice(None)))
        return Rows(dense, self._targets[self.design.held_out])

    @property
    def _compresses(self) -> bool:
        x = self.design.matrix
        is_smaller = self.rows > self.size + 1 and self.size**2 < 8 * x.stored
        return self.model.least_squares and x.can_factor and is_smaller

    @functools.cached_property
    def fewest(self) -> Rows:
        """The fewest rows that have the same loss as the training rows."""
        return compressed(self.design.matrix, self.y) if self._compresses else self.training
