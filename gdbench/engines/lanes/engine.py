"""Says which trials the compiled loop runs, and deals them out to blocks."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from gdbench.engines.engine import Block, Cohort, Engine, Runner, Trajectory
from gdbench.engines.lanes.runner import LaneRunner, kernels_for
from gdbench.kernels.layout import LANES, Array
from gdbench.optimizers.rule import Rule
from gdbench.trials import Setup

_MOST_PACKS = 32
# In multiply-adds on packs: the most in one step, so that Ctrl-C is heard; the least that is worth
# a thread; and the most in a block, which an interruption loses.
_LONGEST_STEP, _SMALLEST_SHARE, _LARGEST_SHARE = 1e9, 2e6, 5e9
# With fewer trials than this and rows to spare, lanes are better spent on rows.
_FEW_TRIALS, _ENOUGH_ROWS = 3, 24


@dataclass(frozen=True)
class SpreadBlock(Block):
    """One trajectory that has all the lanes, each taking other rows."""


def _rows_per_step(setup: Setup) -> int:
    return setup.batch or (setup.problem.rows if setup.solo else setup.problem.rows_to_evaluate)


def _pack_work(trajectory: Trajectory) -> float:
    setup = next(iter(trajectory.values())).setup
    return (2 * _rows_per_step(setup) + 10) * setup.problem.size + 50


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

    def _block(self, trajectories: list[Trajectory]) -> Block:
        packs = math.ceil(len(trajectories) / LANES)
        return Block(self, trajectories, packs * _pack_work(trajectories[0]))

    def _split(self, whole: Block, share: float) -> list[Block]:
        """Packs are dealt out in turn, because those with the highest rates may leave early."""
        every = whole.trajectories
        packs = [every[start : start + LANES] for start in range(0, len(every), LANES)]
        parts = max(
            math.ceil(whole.work / share - 1e-9),
            math.ceil(len(packs) / _MOST_PACKS),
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
            if (setup.solo or asked < _FEW_TRIALS) and _rows_per_step(setup) >= _ENOUGH_ROWS:
                blocks += [SpreadBlock(self, [t], 2 / LANES * _pack_work(t)) for t in trajectories]
            elif setup.solo:
                blocks += [self._block([trajectory]) for trajectory in trajectories]
            else:
                together.append(whole)
        total = sum(block.work for block in [*blocks, *together])
        pieces = workers if len(together) % workers == 0 or len(together) == 1 else 2 * workers
        share = min(max(total / pieces, _SMALLEST_SHARE), _LARGEST_SHARE)
        return blocks + [part for whole in together for part in self._split(whole, share)]

    def prepare(self, block: Block) -> None:
        kernels_for(block.setup)

    def start(self, block: Block, checkpoints: Array | None) -> Runner:
        return LaneRunner(block, checkpoints, isinstance(block, SpreadBlock))
