"""Runs one trial again, a step at a time, so that chosen steps can be watched."""

import abc
import contextlib
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from gdbench.engines.python.learners import FunctionLearner
from gdbench.kernels.layout import Array
from gdbench.trials import Trial

if TYPE_CHECKING:
    from gdbench.engines.pytorch.learner import Learner


class Replay(abc.ABC):
    """A trial on its way. A step is an update, and then the loss and the gradient.

    Attributes:
        step: the last that was begun; step 0 has no update.
        gradient_norm: NaN where it cannot be seen.
        is_updating: true during an update that gdbench makes.
    """

    def __init__(self) -> None:
        self.step, self.loss, self.gradient_norm = -1, math.nan, math.nan
        self.is_updating = False

    def advance(self) -> None:
        """Take the next step."""
        self.step += 1
        if self.step:
            self.is_updating = True
            self._update()
            self.is_updating = False
        self.loss, self.gradient_norm = self._measure()

    def advance_to(self, step: int) -> None:
        """Take every step up to this one."""
        while self.step < step:
            self.advance()

    def _update(self) -> None:  # noqa: B027
        """Change the weights."""

    @abc.abstractmethod
    def _measure(self) -> tuple[float, float]:
        """The next loss, and the norm of its gradient."""

    def has_failed(self) -> bool:
        """Whether this step met a value that is not finite."""
        return not math.isfinite(self.loss)

    def evaluate(self) -> float:
        """The loss that the verdict rests on."""
        return self.loss

    @property
    def learner(self) -> "Learner | None":
        """The module and its batch, for a TorchModel."""
        return None


class _FunctionReplay(Replay):
    def __init__(self, trial: Trial) -> None:
        super().__init__()
        assert trial.setup.problem.function_form
        self._trial = trial
        self._learner = FunctionLearner(trial.setup.problem.function_form, trial.setup)

    def _update(self) -> None:
        trial = self._trial
        (factor,) = trial.setup.schedule.factors(self.step, self.step, trial.iterations)
        self._learner.update(trial.lr * float(factor), self.step)

    def _measure(self) -> tuple[float, float]:
        return self._learner.take_gradient(), self._learner.gradient_norm

    def has_failed(self) -> bool:
        return super().has_failed() or not np.isfinite(self._learner.weights()).all()


class _LoopReplay(Replay):
    def __init__(self, losses: Iterator[float]) -> None:
        super().__init__()
        self._losses = losses

    def _measure(self) -> tuple[float, float]:
        return next(self._losses, self.loss), math.nan


class _TorchReplay(Replay):
    def __init__(self, learner: "Learner") -> None:
        super().__init__()
        self._learner, self._has_bad_weights = learner, False

    def _update(self) -> None:
        self._learner.update()

    def _measure(self) -> tuple[float, float]:
        loss, norm, largest = self._learner.read()
        self._has_bad_weights = largest is not None and not math.isfinite(largest)
        return float(loss), float(norm)

    def has_failed(self) -> bool:
        return super().has_failed() or self._has_bad_weights

    def evaluate(self) -> float:
        return self._learner.evaluate()

    @property
    def learner(self) -> "Learner":
        return self._learner


@contextlib.contextmanager
def replay(trial: Trial) -> Iterator[Replay]:
    """A trial of the user's own code, before its first step."""
    problem, seed = trial.setup.problem, trial.setup.seed
    with problem.surroundings(), np.errstate(all="ignore"):
        if function := problem.function_form:
            with function.chance(seed).active():
                yield _FunctionReplay(trial)
        elif loop := problem.loop_form:
            with contextlib.closing(loop.losses(trial.lr, seed, trial.iterations)) as losses:
                yield _LoopReplay(losses)
        else:
            from gdbench.engines.pytorch.learner import by_hand

            with by_hand(trial) as learner:
                yield _TorchReplay(learner)


def may_use_torch(trial: Trial) -> bool:
    """Whether there may be PyTorch operations to watch. Code that has any has imported it."""
    return trial.setup.problem.is_users_code and "torch" in sys.modules


def batch_rows(run: Replay) -> Array | None:
    """The numbers, in the user's `x`, of the latest batch's rows; None if they have none."""
    if run.learner is None:
        return None
    return run.learner.problem.row_numbers if run.learner.rows is None else run.learner.rows
