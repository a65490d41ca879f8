"""A built-in model as a PyTorch module, so that torch.optim classes can run on it."""

from gdbench.problems.problem import Init
from gdbench.problems.pytorch.problem import TorchProblem
from gdbench.trials import Setup


def torch_problem(setup: Setup) -> TorchProblem:
    """The setup's problem in the form that PyTorch runs."""
    assert setup.problem.torch_form
    return setup.problem.torch_form


def start_of(setup: Setup) -> Init:
    """How the module's weights start. A built-in model starts as it does in its own engine."""
    table = setup.problem.table_form
    return tuple(table.start(setup.init, setup.seed).tolist()) if table else setup.init
