"""Watches the operations of one forward pass, to learn what the user's loss is made of."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from gdbench.problems.pytorch import nested
from gdbench.problems.pytorch.bounds import Ranges
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.training import Training

_LOSSES = {
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "poisson_nll_loss", "kl_div"),
    *("cross_entropy", "nll_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits"),
}


class LossCall(NamedTuple):
    """A call of one of torch's loss functions. `score` repeats it on other outputs."""

    outputs: torch.Tensor
    score: Callable[[torch.Tensor], torch.Tensor]


class Watched(NamedTuple):
    """One forward pass.

    Attributes:
        returned: what the module returned, for each time that it was called.
        call: the call of one of torch's loss functions whose result is the loss itself.
        functions: the names of the torch functions that were called.
        lower_bound: a loss that the operations show cannot be undercut; NaN if they show none.
    """

    loss: torch.Tensor
    returned: list[Any]
    call: LossCall | None
    functions: set[str]
    lower_bound: float

    @property
    def outputs(self) -> torch.Tensor | None:
        """The module's predictions, with a row for each input, if they can be found."""
        if self.returned and isinstance(self.returned[0], torch.Tensor) and self.returned[0].ndim:
            return self.returned[0]
        logits = getattr(self.returned[0], "logits", None) if self.returned else None
        if isinstance(logits, torch.Tensor):
            return logits
        return self.call.outputs if self.call else None


class _Watcher(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.ranges, self.functions = Ranges(), set[str]()
        self.calls: list[tuple[torch.Tensor, LossCall]] = []

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        result = function(*args, **options)
        self.functions.add(name := getattr(function, "__name__", "").strip("_"))
        if isinstance(result, torch.Tensor):
            self.ranges.note(name, args, options, result)
            if name in _LOSSES and len(args) > 1 and not getattr(args[1], "requires_grad", True):
                call = LossCall(args[0], lambda outputs: function(outputs, *args[1:], **options))
                self.calls.append((result, call))
        return result


def watch(training: Training, batch: Batch) -> Watched:
    """Take the loss of a placed batch, and note how it comes about."""
    returned: list[Any] = []
    # A scripted module hides this method, though it calls the hook.
    hook = torch.nn.Module.register_forward_hook(
        training.module, lambda *call: returned.append(call[2])
    )
    try:
        with _Watcher() as watcher:
            loss = training.loss_of(batch)
    finally:
        hook.remove()
    call = next((call for result, call in watcher.calls if result is loss), None)
    least = watcher.ranges.of(loss).low
    return Watched(
        loss, returned, call, watcher.functions, float(least) if least > -math.inf else math.nan
    )


def outputs_of(training: Training, batch: Batch) -> torch.Tensor | None:
    """The module's predictions for a placed batch, if they can be found."""
    if training.recipe.given.step:
        return watch(training, batch).outputs
    with training.precision():
        return next(iter(nested.tensors(training.module(batch[0]))), None)
