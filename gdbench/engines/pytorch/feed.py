"""The batches of one run, in order."""

import itertools
from collections.abc import Generator

import torch

from gdbench.engines.lanes import sampler
from gdbench.kernels.layout import Array
from gdbench.problems.pytorch.data import Loader
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.problem import TorchProblem
from gdbench.trials import Setup


def feed(problem: TorchProblem, setup: Setup) -> Generator[tuple[Batch, Array | None], None, None]:
    """Each batch, with the numbers of its rows in the user's `x` where there is one."""
    if isinstance(problem.data, Loader):
        yield from zip(problem.data.endless(), itertools.repeat(None))
        return
    data = problem.placed_rows(setup.dtype)
    if not setup.batch:
        yield from itertools.repeat(((data.x, data.y), problem.row_numbers))
        return
    for rows in sampler.batches(len(data), setup.batch, setup.sampling, setup.seed):
        chosen = torch.from_numpy(rows).to(data.x.device, non_blocking=True)
        batch = data.x.index_select(0, chosen), data.y.index_select(0, chosen)
        yield batch, problem.row_numbers[rows]
