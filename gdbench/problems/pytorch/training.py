"""One trial's module, and the loss of a batch under it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from gdbench.errors import InputError
from gdbench.kernels.layout import Array
from gdbench.problems.problem import Init
from gdbench.problems.pytorch.arguments import STEP_FORM
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.recipe import Recipe, trainable

_NOTHING = contextlib.nullcontext()


class _EntropyGuard(TorchFunctionMode):  # type: ignore[misc]
    """Has binary cross-entropy return NaN for NaN. On a GPU it would end all later trials."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is not nn.functional.binary_cross_entropy:
            return function(*args, **(kwargs or {}))
        return function(args[0].nan_to_num(), *args[1:], **(kwargs or {})) + 0 * args[0].sum()


class Training:
    """What `torch.manual_seed(seed); model = build()` leaves a user's loop with.

    Attributes:
        module: the trial's own, with each layer in the mode that the user gave it.
        original: the user's module that it was copied from; None if it was built afresh.
        parameters: those that train, in the module's order.
        isolation: the trial's random streams. Enter it to run the user's code.
    """

    def __init__(
        self, recipe: Recipe, example: Batch, init: Init, seed: int, dtype: str, autocast: str
    ) -> None:
        self.recipe, self.dtype, self.autocast = recipe, dtype, autocast
        self.isolation = recipe.isolation(seed)
        with self.isolation:
            self.module, self.loss, self.original = recipe.build(dtype)
            if any(map(nn.parameter.is_lazy, self.module.parameters())):
                with self.evaluating():
                    self.loss_of(self.place(example))
            self.groups = recipe.groups(self.module)
            self.parameters = trainable(self.module)
            if not self.parameters:
                raise InputError("The module has no weights to train: they are all frozen.")
            self._initialize(init)

    def _initialize(self, init: Init) -> None:
        if init == "random":
            for part in self.module.modules():
                is_frozen = not any(p.requires_grad for p in part.parameters())
                if hasattr(part, "reset_parameters") and not is_frozen:
                    part.reset_parameters()
        elif init == "zeros":
            self.load(torch.zeros(sum(p.numel() for p in self.parameters)))
        elif init != "given":
            self.load(torch.tensor(init, dtype=torch.float64))

    def place(self, batch: Batch) -> Batch:
        """A batch of the user's, ready for the module."""
        return self.recipe.place(batch, self.dtype)

    def precision(self) -> contextlib.AbstractContextManager[Any]:
        """The context of a forward pass: autocast, if it was asked for."""
        if self.autocast == "none":
            return _NOTHING
        kind = getattr(torch, self.autocast)
        context: contextlib.AbstractContextManager[Any] = torch.autocast(
            self.recipe.device.type, kind, cache_enabled=False
        )
        return context

    def loss_of(self, batch: Batch) -> torch.Tensor:
        """The user's loss on a placed batch."""
        step = self.recipe.given.step
        if step is None and not (isinstance(batch, tuple | list) and len(batch) == 2):
            raise InputError(
                f"With loss, a batch must be a pair (x, y). For this {type(batch).__name__}, "
                f"say how the loss is computed, as in {STEP_FORM}."
            )
        with self.precision(), _EntropyGuard() if self.recipe.guards_entropy else _NOTHING:
            loss = step(self.module, batch) if step else self.loss(self.module(batch[0]), batch[1])
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1:
            shape = f" of shape {tuple(loss.shape)}" if isinstance(loss, torch.Tensor) else ""
            raise InputError(
                f"The loss must be a tensor of one number, and is a {type(loss).__name__}{shape}. "
                "Return it as you would call .backward() on it."
            )
        return loss.reshape(()) if loss.ndim else loss

    @contextlib.contextmanager
    def evaluating(self, with_gradients: bool = False) -> Iterator[None]:
        """Put the module in evaluation mode, and each layer back in its own afterwards."""
        modes = [(part, part.training) for part in self.module.modules()]
        self.module.eval()
        try:
            with torch.set_grad_enabled(with_gradients):
                yield
        finally:
            # `train` may be overridden to undo more than the flag, as in layers that merge weights.
            self.module.train(modes[0][1])
            for part, mode in modes:
                if part.training != mode:
                    part.train(mode)

    def flat(self) -> torch.Tensor:
        """A copy of the weights that train, as one vector."""
        return torch.cat([parameter.detach().reshape(-1) for parameter in self.parameters])

    def load(self, flat: torch.Tensor) -> None:
        """Set the weights that train from one vector."""
        parts = flat.split([parameter.numel() for parameter in self.parameters])
        for parameter, part in zip(self.parameters, parts, strict=True):
            parameter.data.copy_(part.view(parameter.shape))


def as_array(values: torch.Tensor) -> Array:
    """A float64 copy. It moves before it widens, since some devices have no float64."""
    return np.array(values.detach().cpu().double().numpy())
