"""A built-in model as a PyTorch module, so that torch.optim classes can run on it."""

import weakref
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from gdbench.problems.builtin.supervised import Supervised
from gdbench.problems.problem import Init
from gdbench.problems.pytorch.model import TorchModel
from gdbench.problems.pytorch.problem import TorchProblem
from gdbench.trials import Setup

# Each built-in loss, summed over the rows, from the outputs, the targets and `model.delta`.
LOSSES: dict[str, Callable[[torch.Tensor, torch.Tensor, float], torch.Tensor]] = {
    "linear": lambda z, y, _: (z[:, 0] - y).square().sum(),
    "logistic": lambda z, y, _: functional.binary_cross_entropy_with_logits(
        z[:, 0], y, reduction="sum"
    ),
    "softmax": lambda z, y, _: functional.cross_entropy(z, y.long(), reduction="sum"),
    "huber": lambda z, y, delta: functional.huber_loss(z[:, 0], y, "sum", delta),
    "poisson": lambda z, y, _: (z[:, 0].exp() - y * z[:, 0] + torch.xlogy(y, y) - y).sum(),
}
_MADE: "weakref.WeakKeyDictionary[Supervised, TorchProblem]" = weakref.WeakKeyDictionary()


class TableModule(nn.Module):  # type: ignore[misc]
    """One matrix of inputs by outputs for each layer, so that the weights keep their order."""

    def __init__(self, table: Supervised) -> None:
        super().__init__()
        model = table.model
        self.layers = nn.ParameterList(
            torch.tensor(matrix) for matrix in model.matrices(table.start("random", 0))
        )
        self._activate, self._loss = getattr(torch, model.activation), model.loss
        self._factor = table.factor_for(1)
        self._is_mean = table.factor_for(2) < self._factor
        self.register_buffer("penalty", torch.tensor(table.penalty) if table.l2 else None)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """The outputs. A later layer's bias is its matrix's last row."""
        first, *later = self.layers
        values = x @ first
        for layer in later:
            values = self._activate(values) @ layer[:-1] + layer[-1]
        return values

    def loss(self, batch: tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
        """A batch's loss, with the `l2` term."""
        x, y = batch
        loss = LOSSES[self._loss.name](self(x), y, self._loss.delta)
        loss = loss * (self._factor / len(y) if self._is_mean else self._factor)
        if self.penalty is None:
            return loss
        weights = torch.cat([layer.flatten() for layer in self.layers])
        return loss + (self.penalty * weights.square()).sum() / 2


def torch_problem(setup: Setup) -> TorchProblem:
    """The setup's problem in the form that PyTorch runs. Its facts remain those of the setup."""
    table = setup.problem.table_form
    if table is None:
        assert setup.problem.torch_form
        return setup.problem.torch_form
    if table not in _MADE:
        x, y = table.design.x, table.y.astype(float)
        with torch.inference_mode(False):
            given = TorchModel(TableModule(table), step=TableModule.loss, x=x, y=y)
            made = _MADE[table] = TorchProblem(given, "", "cpu", 0)
        # With `l2` the loss is no plain sum or mean, and it takes little memory to do it whole.
        made.habits = made.habits._replace(growth=float(table.factor_for(1) == table.factor_for(2)))
        made.evaluates_in_parts = False
    return _MADE[table]


def start_of(setup: Setup) -> Init:
    """How the module's weights start. A built-in model starts as it does in its own engine."""
    table = setup.problem.table_form
    return tuple(table.start(setup.init, setup.seed).tolist()) if table else setup.init
