"""One trial on a user's problem: its weights, and the means to change them."""

import abc
from typing import Any

import numpy as np

from gdbench.kernels.layout import Array
from gdbench.optimizers.program import GRADIENT_AT
from gdbench.optimizers.rule import Rule
from gdbench.problems.function import FunctionProblem
from gdbench.trials import Setup


class Learner(abc.ABC):
    @abc.abstractmethod
    def take_gradient(self, rows: Array | None) -> float:
        """Returns the loss at the point where the gradient is taken."""

    @abc.abstractmethod
    def update(self, lr: float, step: int) -> None: ...

    @abc.abstractmethod
    def loss(self) -> float:
        """At the weights, on all the data."""

    @abc.abstractmethod
    def weights(self) -> Array: ...

    def close(self) -> None:  # noqa: B027
        """Undo any change to global state."""


class RuleState:
    """A rule's program, run on one flat vector of NumPy's or torch's."""

    def __init__(self, setup: Setup, weights: Any, xp: Any) -> None:
        assert isinstance(setup.optimizer, Rule)
        self._program, self._own, self._xp = setup.optimizer.program, setup.hyperparameters, xp
        self._values = {"w": weights}

    @property
    def weights(self) -> Any:
        return self._values["w"]

    @property
    def point(self) -> Any:
        return self._values.get(GRADIENT_AT, self.weights)

    def update(self, gradient: Any, lr: float, step: int) -> None:
        inputs = {**self._values, **self._own, "g": gradient, "lr": lr, "t": step}
        values = self._program.step(inputs, self._xp)
        # NumPy would widen float32 vectors that meet float64 numbers.
        self._values = {
            key: self._xp.asarray(value, dtype=gradient.dtype) if value.ndim else value
            for key, value in values.items()
        }


class FunctionLearner(Learner):
    def __init__(self, problem: FunctionProblem, setup: Setup) -> None:
        self._problem, self._clip = problem, setup.clip
        self.gradient_norm = np.nan
        self._rule = RuleState(setup, problem.start(setup.init, setup.seed).astype(setup.dtype), np)

    def take_gradient(self, rows: Array | None = None) -> float:
        loss, self._gradient = self._problem.at(self._rule.point)
        self.gradient_norm = float(np.linalg.norm(self._gradient))
        return loss

    def update(self, lr: float, step: int) -> None:
        if self._clip:
            self._gradient *= min(self._clip / (self.gradient_norm + 1e-6), 1)
        self._rule.update(self._gradient, lr, step)

    def loss(self) -> float:
        return self._problem.at(self._rule.weights)[0]

    def weights(self) -> Array:
        return np.array(self._rule.weights, float)
