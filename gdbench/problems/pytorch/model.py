"""`TorchModel`: what a user tells gdbench about their PyTorch training. It imports no torch."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from gdbench import usercode

if TYPE_CHECKING:
    from gdbench.problems.pytorch.problem import TorchProblem

# A function of the module and a batch that gives one number.
OfBatch = Callable[[Any, Any], Any]


@dataclass(frozen=True, eq=False)
class TorchModel:
    """A PyTorch module with its loss and data. gdbench trains copies, and leaves them as they are.

        TorchModel(module, loss, x, y)
        TorchModel(module, loss, data=loader)
        TorchModel(module, step=lambda model, batch: model(**batch).loss, data=loader)

    Attributes:
        module: a module, or a function that builds one under each seed.
        loss: called as `loss(module(x), y)`.
        x, y: all the inputs and targets, with rows along the first axis.
        name: what the results call the problem.
        data: in place of `x` and `y`, batches that can be iterated again, such as a DataLoader.
        step: in place of `loss`, a function of the module and a batch that returns the loss.
        validation: held-out batches like `data`, or `(x, y)`.
        metrics: functions of the module and a batch, by name, averaged over `validation`.
        groups: a function of the module that returns parameter groups as torch.optim takes them,
            with `lr_scale` in place of `lr`.
    """

    module: Any
    loss: Callable[[Any, Any], Any] | None = None
    x: Any = None
    y: Any = None
    name: str = ""
    _: KW_ONLY
    data: Iterable[Any] | None = None
    step: OfBatch | None = None
    validation: Any = None
    metrics: Mapping[str, OfBatch] | None = None
    groups: Callable[[Any], Iterable[dict[str, Any]]] | None = None

    def as_problem(self, source: str, device: str, validation: float) -> "TorchProblem":
        """Check and measure the model. `source` is a fingerprint of the file that made it."""
        usercode.import_torch()
        from gdbench.problems.pytorch.problem import TorchProblem

        return TorchProblem(self, source, device, validation)
