"""What a loss provides."""

import abc
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from gdbench.kernels.jit import Kernel
from gdbench.kernels.layout import Array
from gdbench.models.matrix import Matrix
from gdbench.models.solvers import newton
from gdbench.models.solvers.optimum import Optimum


@dataclass(frozen=True)
class Loss(abc.ABC):
    """The loss of one row: convex in the model's outputs, and never below 0.

    Its formula is written once, in `kernel(outputs, targets, scale, delta)`, which serves the
    trials and the reference solver alike. `outputs` is a tile of shape (rows, outputs, LANES), and
    a row whose target is NaN is padding. The kernel returns the summed loss and the count of right
    classes, and replaces the outputs by `scale` times the loss's derivative.

    In the methods, `y` has a number for each row, and the other arrays are (rows, outputs).

    Attributes:
        delta: the setting `model.delta`, for a loss that has a width.
        name: the value of `model` that chooses it.
        title: its name in a sentence.
        has_classes: whether the targets are class numbers.
        is_quadratic: whether its Hessian is the same everywhere, which makes limits exact.
        bend_is_bound: whether `bend` holds for all outputs, which gives gd a safe rate.
    """

    delta: float = 1.0
    name: ClassVar[str]
    title: ClassVar[str]
    kernel: ClassVar[Kernel]
    has_classes: ClassVar[bool] = False
    is_quadratic: ClassVar[bool] = False
    bend_is_bound: ClassVar[bool] = True

    @abc.abstractmethod
    def bend(self, y: Array) -> float:
        """The largest second derivative in the outputs, or a typical one if it has no bound."""

    @abc.abstractmethod
    def constant_loss(self, y: Array) -> float:
        """The mean loss of the best prediction that ignores the inputs."""

    @abc.abstractmethod
    def curvature(self, outputs: Array, y: Array, slopes: Array, damping: float) -> Array:
        """The second derivative in each output, where the first is `slopes`.

        Where that is 0, a loss may add to it. `damping` falls from 1 as Newton's steps succeed.
        """

    def outputs(self, classes: int) -> int:
        """How many outputs the model needs."""
        return 1

    def prediction(self, outputs: Array) -> Array:
        """The target that a single output predicts."""
        return outputs

    def refusal(self, y: Array) -> str | None:
        """What the loss needs of its targets, if these are unfit."""
        return None

    def optimum(self, x: Matrix, y: Array, ridge: Array) -> Optimum:
        """The optimum of a linear model. `ridge` has the shape of its weights."""
        return newton.minimize(self, x, y, ridge)

    def hessian_times(self, curvature: Array, y: Array, slopes: Array, change: Array) -> Array:
        """How the slopes follow a change in the outputs."""
        product: Array = curvature * change
        return product

    def separates(self, slopes: Array) -> bool:
        """Whether larger multiples of the weights take the loss to 0."""
        return False

    def runs_off(self, change: Array) -> bool:
        """Whether outputs that still change so much when the loss has settled go on for ever."""
        return False

    def flat_outputs(self, outputs: int) -> Array:
        """Orthonormal columns that can be added to a row's outputs without changing its loss."""
        return np.empty((outputs, 0))


class ClassLoss(Loss):
    """Cross-entropy. A slope is the chance given to a class, less 1 for the right class."""

    has_classes = True

    def constant_loss(self, y: Array) -> float:
        shares = np.unique(y, return_counts=True)[1] / len(y)
        return float(-shares @ np.log(shares))

    def curvature(self, outputs: Array, y: Array, slopes: Array, damping: float) -> Array:
        errors = abs(slopes)
        product: Array = errors * (1 - errors)
        return product

    def separates(self, slopes: Array) -> bool:
        return bool(max(slopes.max(), -slopes.min()) < 0.499)

    def runs_off(self, change: Array) -> bool:
        return bool(abs(change).max() > 0.1)
