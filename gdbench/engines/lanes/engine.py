"""Says which trials the compiled loop runs, and deals them out to blocks."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from gdbench.engines.engine import Block, Cohort, Engine, Runner, Trajectory
from gdbench.engines.lanes.method import (
    Method,
    count_rows,
    lanes_for_one,
    steps_on_sparse,
    updates_only_touched,
)
from gdbench.engines.lanes.runner import LaneRunner
from gdbench.kernels.layout import LANES, Array
from gdbench.optimizers.rule import Rule
from gdbench.problems.builtin.rows import Lanes
from gdbench.trials import Setup

_MOST_PACKS = 32
# In multiply-adds on packs: the most in one step, so that Ctrl-C is heard; the least that is worth
# a thread; and the most in a block, which an interruption loses.
_LONGEST_STEP, _SMALLEST_SHARE, _LARGEST_SHARE = 1e9, 3e7, 5e9
# With fewer trials than this, each is quicker with all the lanes to itself.
_FEW_TRIALS = 3
# A block's packs keep at most this many weights, so that a wide model stays in the cache.
_MOST_WEIGHTS = 2**16


@dataclass(frozen=True)
class LaneBlock(Block):
    """A block that says what differs between its lanes."""

    lanes: Lanes = Lanes.TRIALS


def _pack_work(trajectory: Trajectory) -> float:
    """The multiply-adds of one step of one pack."""
    setup = next(iter(trajectory.values())).setup
    table = setup.problem.table_form
    assert table
    # A sparse value's weight is somewhere in memory, and takes several times as long.
    x = table.design.matrix
    share = 4 * x.stored / math.prod(x.shape) if steps_on_sparse(setup) else 1
    reading = 2 * count_rows(setup) * share * table.size
    is_lazy = setup.clip is None and updates_only_touched(setup)
    return reading + (2 * reading if is_lazy else 10 * table.size) + 50


class LaneEngine(Engine):
    """Runs the built-in models under a rule, eight trials to a vector."""

    is_compiled = True

    def knows(self, setup: Setup) -> bool:
        return isinstance(setup.optimizer, Rule) and setup.problem.table_form is not None

    def refusal(self, setup: Setup) -> str | None:
        if setup.autocast != "none" or setup.accumulate > 1:
            return "autocast and accumulate apply to PyTorch problems."
        return None

    def together(self, setup: Setup) -> Hashable:
        batches = setup.batch and (setup.batch, setup.sampling, setup.seed)
        return setup.problem, setup.optimizer, batches, setup.schedule, setup.dtype, setup.solo

    def _block(self, trajectories: list[Trajectory]) -> LaneBlock:
        packs = math.ceil(len(trajectories) / LANES)
        return LaneBlock(self, trajectories, packs * _pack_work(trajectories[0]))

    def _lone_block(self, trajectory: Trajectory) -> LaneBlock:
        lanes = lanes_for_one(next(iter(trajectory.values())).setup)
        share = 1 if lanes is Lanes.TRIALS else 2 / LANES
        return LaneBlock(self, [trajectory], share * _pack_work(trajectory), lanes)

    def _split(self, whole: Block, share: float) -> list[Block]:
        """Divide a block. Packs are dealt in turn, since the highest rates may leave early."""
        every = whole.trajectories
        packs = [every[start : start + LANES] for start in range(0, len(every), LANES)]
        parts = max(
            math.ceil(whole.work / share - 1e-9),
            math.ceil(len(packs) / _MOST_PACKS),
            math.ceil(len(packs) * whole.setup.problem.size / _MOST_WEIGHTS),
            math.ceil(whole.step_work / _LONGEST_STEP),
        )
        parts = min(parts, len(packs))
        return [self._block([t for pack in packs[k::parts] for t in pack]) for k in range(parts)]

    def blocks(self, cohorts: Sequence[Cohort], workers: int) -> list[Block]:
        blocks: list[Block] = []
        together: list[Block] = []
        for trajectories, asked in cohorts:
            whole = self._block(trajectories)
            setup = whole.setup
            alone = [self._lone_block(t) for t in trajectories if setup.solo or asked < _FEW_TRIALS]
            if setup.solo or any(block.lanes is not Lanes.TRIALS for block in alone):
                blocks += alone
            else:
                together.append(whole)
        total = sum(block.work for block in [*blocks, *together])
        pieces = workers if len(together) % workers == 0 or len(together) == 1 else 2 * workers
        share = min(max(total / pieces, _SMALLEST_SHARE), _LARGEST_SHARE)
        return blocks + [part for whole in together for part in self._split(whole, share)]

    def prepare(self, block: Block) -> None:
        assert isinstance(block, LaneBlock)
        Method(block.setup, block.lanes).kernels(block.budgets[-1])

    def start(self, block: Block, checkpoints: Array | None) -> Runner:
        assert isinstance(block, LaneBlock)
        return LaneRunner(block, checkpoints, block.lanes)
