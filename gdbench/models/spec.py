"""What a model's kernel is told, and the shape of its weights."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gdbench.kernels.layout import LANES, Array, aligned
from gdbench.models.losses.loss import Loss

# Rows go through a model in tiles that stay in the first-level cache.
TILE_ROWS = 72
TILE_PACKS = 4
ACTIVATIONS = ("tanh", "relu", "sigmoid")
_ACTIVATE: dict[str, Callable[[Array], Array]] = {
    "tanh": np.tanh,
    "relu": lambda z: np.maximum(z, 0),
    "sigmoid": lambda z: (1 + np.tanh(z / 2)) / 2,
}
TANH, RELU, SIGMOID = range(3)
# Places in the array that describes a model to its kernel; the layers' widths follow.
TRIANGULAR, ACTIVATION, WIDTHS = range(3)


@dataclass(frozen=True)
class Model:
    """Dense layers and a loss. `widths` runs from the design matrix's columns to the outputs."""

    loss: Loss
    widths: tuple[int, ...]
    activation: str = "tanh"

    @property
    def convex(self) -> bool:
        """Whether it has no hidden layer."""
        return len(self.widths) == 2

    @property
    def least_squares(self) -> bool:
        """Whether its loss is a quadratic function of the weights."""
        return self.convex and self.loss.is_quadratic

    @property
    def is_single_output(self) -> bool:
        """Whether it is one linear function of the columns."""
        return self.widths[1:] == (1,)

    @property
    def layers(self) -> list[tuple[int, int]]:
        """Each layer's inputs and outputs. A hidden layer's bias is its last input."""
        pairs = enumerate(itertools.pairwise(self.widths))
        return [(inputs + bool(depth), outputs) for depth, (inputs, outputs) in pairs]

    @property
    def size(self) -> int:
        """The number of weights."""
        return sum(inputs * outputs for inputs, outputs in self.layers)

    def description(self, triangular: bool = False) -> Array:
        """The array that describes it to its kernel."""
        header = [triangular, ACTIVATIONS.index(self.activation)]
        return np.array([*header, *self.widths], np.int64)

    def scratch(self, dtype: str) -> Array:
        """Room for a kernel's work on one tile of rows."""
        width = max(TILE_PACKS, max(self.widths[1:]) + 1)
        return aligned((len(self.widths), TILE_ROWS * width, LANES), dtype, clear=False)

    def penalized(self, intercept: bool) -> Array:
        """1 for each weight that `l2` acts on, 0 for intercepts and biases."""
        masks = [np.ones(shape) for shape in self.layers]
        for mask in masks[0 if intercept else 1 :]:
            mask[-1] = 0
        return np.concatenate([mask.ravel() for mask in masks])

    def random_weights(self, seed: int, intercept: bool) -> Array:
        """Weights drawn uniformly within 1 / sqrt(inputs), as torch.nn.Linear starts."""
        fans = [max(1, self.widths[0] - intercept), *self.widths[1:-1]]
        bounds = np.repeat(np.power(fans, -0.5), [i * o for i, o in self.layers])
        return np.random.default_rng(seed).uniform(-bounds, bounds)

    def matrices(self, weights: Array) -> list[Array]:
        """Each layer's (inputs, outputs) matrix. `weights` may have leading axes."""
        ends = np.cumsum([inputs * outputs for inputs, outputs in self.layers])
        parts = zip(np.split(weights, ends[:-1], axis=-1), self.layers, strict=True)
        return [part.reshape(*weights.shape[:-1], *shape) for part, shape in parts]

    def forward(self, weights: Array, x: Array) -> list[Array]:
        """Each hidden layer's activations on the rows of `x`, and then the outputs."""
        first, *later = self.matrices(weights)
        values = [x @ first]
        for layer in later:
            values[-1] = _ACTIVATE[self.activation](values[-1])
            values.append(values[-1] @ layer[..., :-1, :] + layer[..., -1:, :])
        return values

    def output_spread(self, weights: Array, x: Array) -> Array:
        """For each row of `weights`, the outputs' largest standard deviation over their size."""
        spreads = []
        for start in range(0, len(weights), LANES):
            outputs = self.forward(weights[start : start + LANES], x)[-1]
            size = abs(outputs).max(axis=(1, 2), keepdims=True)
            spreads.append((outputs / np.where(size == 0, 1, size)).std(axis=1).max(axis=1))
        return np.concatenate(spreads)
