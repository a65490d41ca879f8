"""One trial on the CPU, whose weights are one vector that a compiled rule updates."""

import contextlib
from collections.abc import Iterator

import torch

from gdbench.engines.pytorch.lanes import Final, Lanes
from gdbench.engines.pytorch.stack import Stack
from gdbench.problems.pytorch import evaluation
from gdbench.problems.pytorch.nested import Batch


class FlatLane(Stack):
    """A stack of one, without vmap: the module's parameters are views of the rule's vector.

    It is for a small module that runs alone, where torch.optim takes a third of a step.
    """

    def _arrange(self) -> None:
        super()._arrange()
        self._parameters = [parameter for group in self._groups for parameter in group.parameters]
        self._gradients = [gradient[0] for gradient in self._gradients]
        self._hold(self._points)

    def _hold(self, views: list[torch.Tensor]) -> None:
        for parameter, view in zip(self._parameters, views, strict=True):
            parameter.data = view.detach()[0]
        self._addresses = [parameter.data_ptr() for parameter in self._parameters]

    def surroundings(self) -> contextlib.AbstractContextManager[None]:  # type: ignore[override]
        return Lanes.surroundings(self)

    def _backward(self, batch: Batch, is_first: bool) -> torch.Tensor:
        loss, count = self.training.loss_of(batch), self.setup.accumulate
        gradients = torch.autograd.grad(loss if count == 1 else loss / count, self._parameters)
        if self._addresses != [parameter.data_ptr() for parameter in self._parameters]:
            raise RuntimeError("The module has replaced its weights.")
        (torch._foreach_copy_ if is_first else torch._foreach_add_)(self._gradients, gradients)
        return loss.detach()[None]

    def whole_losses(self) -> torch.Tensor:
        with self._measuring():
            return self._whole_loss()

    def finals(self) -> list[Final]:
        with self._measuring():
            return [self._final()]

    @contextlib.contextmanager
    def _measuring(self) -> Iterator[None]:
        self._hold(self._weights)
        with evaluation.measuring(self.training, self.problem.habits):
            yield
        self._hold(self._points)
