"""One trial, run as the user's own loop would run it."""

import contextlib
import math
from collections.abc import Iterator

import torch

from gdbench.engines.pytorch.lanes import Final, Lanes, Reading
from gdbench.problems.pytorch import evaluation
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.updates import Updater
from gdbench.trials import Trial

# Loss scaling, with the defaults of torch.amp.GradScaler.
_FIRST_SCALE, _GROWTH_INTERVAL = 2.0**16, 2000


class Learner(Lanes):
    """A module and a torch.optim optimizer. `by_hand` gives one to step through.

    Attributes:
        loss_scale: what the loss is multiplied by under float16 autocast; otherwise 1.
    """

    def __init__(self, trial: Trial, budget: int) -> None:
        super().__init__([trial], budget)
        setup, habits = self.setup, self.problem.habits
        self._parameters = self.training.parameters
        self._inputs = self._parameters if habits.has_other_leaves else None
        self._device = self.problem.recipe.device.type
        may_fuse = habits.has_plain_gradients and self._device == "cpu"
        with self.surroundings():
            self.updater = Updater(
                self.training, setup.optimizer, setup.hyperparameters, trial.lr, may_fuse
            )
        self.looks_ahead = self.updater.looks_ahead
        self._scales_loss = setup.autocast == "float16"
        self.loss_scale, self._clean_updates = _FIRST_SCALE if self._scales_loss else 1.0, 0
        self._batches: list[Batch] = []
        self._was_finite = True

    def _backward(self, batch: Batch) -> torch.Tensor:
        loss, weight = self.training.loss_of(batch), self.loss_scale / self.setup.accumulate
        (loss if weight == 1 else loss * weight).backward(inputs=self._inputs)
        return loss.detach()

    def _gradient(self, batches: Iterator[Batch]) -> torch.Tensor:
        for parameter in self._parameters:
            parameter.grad = None
        losses = [self._backward(batch) for batch in batches]
        self._gradients = [p.grad for p in self._parameters if p.grad is not None]
        if self._scales_loss:
            torch._foreach_div_(self._gradients, self.loss_scale)
        self._norm = _norm(self._gradients, 2) if self._gradients else torch.zeros_like(losses[0])
        return losses[0] if len(losses) == 1 else torch.stack(losses).mean()

    def _new_batches(self) -> Iterator[Batch]:
        self._batches = []
        for _ in range(self.setup.accumulate):
            self._batches.append(self._next_batch())
            yield self.batch

    def _clip(self) -> None:
        if self.setup.clip:
            torch.nn.utils.clip_grads_with_norm_(self._parameters, self.setup.clip, self._norm)

    def _again(self) -> torch.Tensor:
        loss = self._gradient(iter(self._batches))
        self._clip()
        return loss

    def read(self) -> Reading:
        self._loss = self._gradient(self._new_batches())
        # Asking is free on the CPU, and saves a pass over the weights.
        is_finite = self._device == "cpu" and math.isfinite(self._loss.item() + self._norm.item())
        is_sound, self._was_finite = is_finite and self._was_finite, is_finite
        return Reading(self._loss, self._norm, None if is_sound else self.largest())

    def largest(self) -> torch.Tensor:
        """The size of the largest weight, or NaN."""
        return _norm([parameter.detach() for parameter in self._parameters], math.inf)

    def update(self) -> None:
        factor = self._next_factor()
        if self._scales_loss and not self._adjust_scale():
            return
        self._clip()
        self.updater.step(factor, self._loss, self._again)
        self.extra_gradients = self.updater.extra_gradients

    def _adjust_scale(self) -> bool:
        """Halve the scale after an overflow, and double it after many without. True if none."""
        is_clean = all(gradient.isfinite().all() for gradient in self._gradients)
        self._clean_updates = self._clean_updates + 1 if is_clean else 0
        if not is_clean:
            self.loss_scale /= 2
        elif self._clean_updates % _GROWTH_INTERVAL == 0:
            self.loss_scale *= 2
        return is_clean

    def whole_losses(self) -> torch.Tensor:
        with (
            self.updater.learnt_weights(),
            evaluation.measuring(self.training, self.problem.habits),
        ):
            return self._whole_loss()

    def finals(self) -> list[Final]:
        with (
            self.updater.learnt_weights(),
            evaluation.measuring(self.training, self.problem.habits),
        ):
            return [self._final()]

    def take_gradient(self) -> float:
        """Draw the next batches and return their loss. The gradient is not yet clipped."""
        return float(self.read().loss)

    def evaluate(self) -> float:
        """The loss in evaluation mode: on all of `x`, or on the latest of the user's batches."""
        return float(self.whole_losses())


def _norm(tensors: list[torch.Tensor], order: float) -> torch.Tensor:
    dense = [t.coalesce().values() if t.is_sparse else t for t in tensors if t.numel()]
    is_narrow = dense[0].dtype is torch.float16 and order == 2
    norms = torch._foreach_norm(dense, order, dtype=torch.float32 if is_narrow else None)
    return torch.linalg.vector_norm(torch.stack(norms), order)


@contextlib.contextmanager
def by_hand(trial: Trial) -> Iterator[Learner]:
    """A trial at its start, which gives the engine's numbers when it is stepped like this:

    with by_hand(trial) as run:
        for _ in range(trial.iterations):
            loss = run.take_gradient()  # run.module, run.batch and run.rows can now be examined
            run.update()
    """
    with trial.setup.problem.surroundings():
        learner = Learner(trial, trial.iterations)
    with learner.surroundings(), contextlib.closing(learner):
        yield learner
