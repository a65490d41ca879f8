"""A built-in model on a dataset."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from gdbench import machine, words
from gdbench.data.target import suitable_model, targets
from gdbench.facts import Limit
from gdbench.hashing import fingerprint
from gdbench.kernels.layout import LANES, Array, aligned, pack, unpack
from gdbench.models.spec import HITS, LOGISTIC, LOSS_SUM, SOFTMAX, SQUARED, Model
from gdbench.optimizers.catalog import Optimizer
from gdbench.problems.builtin import curvature, limits, newton
from gdbench.problems.builtin.design import Design, Rows
from gdbench.problems.builtin.optimum import Optimum, least_squares
from gdbench.problems.problem import Problem

LOSS_NAMES = {SQUARED: "squared error", LOGISTIC: "log loss", SOFTMAX: "cross-entropy"}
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
    ) -> None:
        self.design, self.reduction, self.l2 = design, reduction, l2
        dataset = design.dataset
        task = suitable_model(dataset) if model in ("auto", "mlp") else model
        self.name = task if model == "auto" else model
        self.classes, self._targets = targets(dataset, task)
        self.y = self._targets[design.training]
        self.rows = len(self.y)
        loss = {"linear": SQUARED, "logistic": LOGISTIC, "softmax": SOFTMAX}[task]
        outputs = len(self.classes) if loss == SOFTMAX else 1
        self.model = Model(loss, (len(design.names), *hidden, outputs), activation)
        self.size, self.convex = self.model.size, self.model.convex
        self.settings = {"model": self.name}
        self.default_init = "zeros" if self.convex else "random"
        shape = loss, self.model.widths, activation
        self.digest = fingerprint((dataset.digest, design.identity, shape, reduction, l2))
        self._layouts: dict[tuple[str, str, int], tuple[Array, Array]] = {}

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
        return min(self.rows, self.size + 1) if self.model.least_squares else self.rows

    @functools.cached_property
    def sharpness(self) -> float:
        """For a network it is that of a linear model on the same data."""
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
        needed = 16.0 * machine.cores() * (batch or 0) * len(self.design.names)
        machine.require_memory(needed, f"A batch of {batch or 0:,} rows", "Lower batch_size.")
        if dtype == "float32" and not self.fits_float32:
            return "The data has values past float32's range. Use dtype=float64."
        return None

    def scores(self, weights: Array, dtype: str) -> Mapping[str, Array]:
        columns = {"weight_error": self.weight_errors(weights)}
        if len(self.design.held_out):
            loss, accuracy = self.evaluate(weights, dtype, "held_out")
            columns["validation_loss"] = loss
            if self.classes:
                columns["validation_accuracy"] = np.where(np.isfinite(loss), accuracy, np.nan)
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
            f"model {model} with {LOSS_NAMES[self.model.loss]}",
            *dataset.notes,
        ]
        return "; ".join(parts) + "."

    def factor_for(self, rows: int) -> float:
        """What the reduction multiplies a sum over so many rows by."""
        half = 0.5 if self.reduction.startswith("half") else 1.0
        return half / rows if self.reduction.endswith("mean") else half

    @functools.cached_property
    def penalty(self) -> Array:
        return self.l2 * self.model.penalized(self.design.intercept)

    @functools.cached_property
    def fits_float32(self) -> bool:
        largest = max(max(values.max(), -values.min()) for values in (self.design.x, self.y))
        return bool(largest < np.finfo(np.float32).max.item())

    def start(self, init: str | tuple[float, ...], seed: int) -> Array:
        if init == "random":
            return self.model.random_weights(seed, self.design.intercept)
        return np.zeros(self.size) if init == "zeros" else np.array(init)

    @functools.cached_property
    def optimum(self) -> Optimum:
        factor = self.factor_for(self.rows)
        ridge = self.penalty / (2 * factor)
        if not self.model.convex:
            return Optimum(math.nan)
        if self.model.least_squares:
            found = least_squares(self.design.factor, ridge)
        else:
            found = newton.cross_entropy(self.design.x, self.y, ridge.reshape(self.model.widths))
        return found._replace(loss=float(found.loss * factor))

    @functools.cached_property
    def optimum_loss(self) -> float:
        return self.optimum.loss

    @functools.cached_property
    def constant_loss(self) -> float:
        if self.model.loss == SQUARED:
            per_row = Design.moments(self.y[:, None])[1][0] ** 2
        else:
            shares = np.unique(self.y, return_counts=True)[1] / self.rows
            per_row = -shares @ np.log(shares)
        return float(per_row * self.rows * self.factor_for(self.rows))

    def weight_errors(self, weights: Array) -> Array:
        """Each row's distance from the nearest optimum, relative to that of the origin."""
        _, best, flat = self.optimum
        if best is None:
            return np.full(len(weights), np.nan)
        apart = np.vstack([weights - best, best])
        if flat is not None:
            apart -= apart @ flat @ flat.T
        distances: Array = np.linalg.norm(apart, axis=1)
        return distances[:-1] / (distances[-1] or 1)

    def output_spread(self, weights: Array) -> Array:
        """For each row of `weights`, the outputs' largest standard deviation over their size."""
        sample = self.design.x[:: math.ceil(self.rows / _SAMPLE_ROWS)]
        spreads = []
        for some in np.array_split(weights, math.ceil(len(weights) / LANES)):
            outputs = self.model.forward(some, sample)[-1]
            size = abs(outputs).max(axis=(1, 2), keepdims=True)
            spreads.append((outputs / np.where(size == 0, 1, size)).std(axis=1).max(axis=1))
        return np.concatenate(spreads)

    def data(self, part: str) -> Rows:
        """`all` the training rows, the `held_out` ones, or the `fewest` with the same loss."""
        design = self.design
        if part == "held_out":
            return Rows(design.held_out_x, self._targets[design.held_out])
        if part == "fewest" and self.model.least_squares and self.rows > self.size:
            return design.compressed
        return Rows(design.x, self.y)

    def laid_out(self, part: str, dtype: str, spread: int = 1) -> tuple[Array, Array]:
        """`x` and `y` for a kernel: shared by the lanes, or dealt out to them if `spread`."""
        if (part, dtype, spread) not in self._layouts:
            x, y, _ = self.data(part)
            if spread == LANES:
                padding = np.full(-len(y) % LANES, np.nan)
                arrays = pack(x, dtype), pack(np.append(y, padding)[:, None], dtype)
            else:
                x, y = np.ascontiguousarray(x, dtype), np.array(y, dtype)
                arrays = x[:, :, None], y[:, None, None]
            self._layouts[part, dtype, spread] = arrays
        return self._layouts[part, dtype, spread]

    def evaluate(self, weights: Array, dtype: str, part: str = "fewest") -> tuple[Array, Array]:
        """The loss, and the share of right classes, for each row of `weights`.

        The held-out loss has no `l2` term.
        """
        from gdbench.models.kernel import model_kernel

        rows = self.data(part)
        packed = pack(weights, dtype)
        totals = aligned((len(packed), 2, LANES))
        shape = self.model.scratch(dtype), self.model.description(rows.triangular)
        x, y = self.laid_out(part, dtype)
        model_kernel(self.model, dtype)(x, y, len(y), packed, packed, totals, *shape, 0.0)
        sums = unpack(totals, len(weights))
        count = len(y) if part == "held_out" else self.rows
        loss = sums[:, LOSS_SUM].astype(dtype).astype(float) * self.factor_for(count)
        if self.l2 and part != "held_out":
            loss += (np.square(weights, dtype=float) * self.penalty).sum(axis=1) / 2
        return loss, sums[:, HITS] / count
