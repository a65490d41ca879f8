"""The weights of one trial on a NumPy function, and the rule that changes them."""

from typing import Any

import numpy as np

from gdbench.kernels.layout import Array
from gdbench.optimizers.program import GRADIENT_AT
from gdbench.optimizers.rule import Rule
from gdbench.problems.function import FunctionProblem
from gdbench.trials import Setup


class FunctionLearner:
    """Takes gradients and updates in turn.

    Attributes:
        gradient_norm: of the last gradient, before clipping.
    """

    def __init__(self, problem: FunctionProblem, setup: Setup) -> None:
        assert isinstance(setup.optimizer, Rule)
        self._problem, self._setup, self._program = problem, setup, setup.optimizer.program
        start = problem.start(setup.init, setup.seed).astype(setup.dtype)
        self._state: dict[str, Any] = {"w": start}
        self._gradient, self.gradient_norm = np.zeros_like(start), np.nan

    def take_gradient(self) -> float:
        """Take the next gradient, and return the loss at the point where it was taken."""
        loss, self._gradient = self._problem.at(self._state.get(GRADIENT_AT, self._state["w"]))
        self.gradient_norm = float(np.linalg.norm(self._gradient))
        return loss

    def update(self, lr: float, step: int) -> None:
        """Make update number `step` with the last gradient."""
        gradient, clip = self._gradient, self._setup.clip
        if clip:
            gradient *= min(clip / (self.gradient_norm + 1e-6), 1)
        inputs = {**self._state, **self._setup.hyperparameters, "g": gradient, "lr": lr, "t": step}
        # NumPy would widen float32 vectors that meet float64 numbers.
        self._state = {
            key: np.asarray(value, gradient.dtype) if value.ndim else value
            for key, value in self._program.step(inputs, np).items()
        }

    def loss(self) -> float:
        """The loss at the weights, where the rule takes its gradient elsewhere."""
        return self._problem.at(self._state["w"])[0]

    def weights(self) -> Array:
        """A copy of the weights in float64."""
        return np.array(self._state["w"], float)
