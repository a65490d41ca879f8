"""When a trial on tensors can afford its loss on all the rows."""

from typing import TYPE_CHECKING

from gdbench.problems.pytorch.data import Rows

if TYPE_CHECKING:
    from gdbench.problems.pytorch.problem import TorchProblem

# A pass of more batches and more floating-point operations than these is too costly to repeat,
# or to make even once.
_COSTLY, _PROHIBITIVE = (4, 2e8), (16, 1e10)
# The loss of fewer rows than this says little of the others.
TINY_BATCH = 8


def _exceeds(problem: "TorchProblem", batch: int | None, batches: int, flops: float) -> bool:
    """Whether a pass is larger than both, and a batch's own loss could stand for it."""
    is_long = batch is not None and problem.rows > batches * batch and not problem.habits.growth
    return is_long and problem.rows * problem.habits.flops_per_row > flops


def at_the_end(problem: "TorchProblem", batch: int | None) -> bool:
    """Whether a trial ends with a pass over the rows."""
    return isinstance(problem.data, Rows) and not _exceeds(problem, batch, *_PROHIBITIVE)


def at_checkpoints(problem: "TorchProblem", batch: int | None) -> bool:
    """Whether it makes one at every checkpoint too."""
    is_costly = _exceeds(problem, batch, *_COSTLY) and (batch or 0) >= TINY_BATCH
    return at_the_end(problem, batch) and not is_costly
