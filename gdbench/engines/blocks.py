"""Groups trials that can advance together."""

import math
from collections import defaultdict
from collections.abc import Container, Hashable, Iterable
from dataclasses import dataclass

from gdbench.kernels.layout import LANES
from gdbench.problems.builtin.supervised import Supervised
from gdbench.trials import Setup, Trial

_MOST_PACKS = 32
# In multiply-adds on packs: the most in one step, so that Ctrl-C is heard, and the least that is
# worth a thread.
_LONGEST_STEP, _SMALLEST_SHARE = 1e9, 2e6
# With fewer trials than this and rows to spare, lanes are better spent on rows.
_FEW_TRIALS, _ENOUGH_ROWS = 3, 24

# One trajectory's trials, by budget.
Lane = dict[int, Trial]


@dataclass(frozen=True)
class Block:
    """If `alone`, its one trajectory has all the lanes, each taking other rows."""

    lanes: list[Lane]
    alone: bool = False

    @property
    def leaders(self) -> list[Trial]:
        return [next(iter(lane.values())) for lane in self.lanes]

    @property
    def setup(self) -> Setup:
        return next(iter(self.lanes[0].values())).setup

    @property
    def budgets(self) -> list[int]:
        return sorted(self.lanes[0])

    @property
    def step_work(self) -> float:
        packs = 2 / LANES if self.alone else math.ceil(len(self.lanes) / LANES)
        return packs * ((2 * rows_per_step(self.setup) + 10) * self.setup.problem.size + 50)

    @property
    def work(self) -> float:
        return self.step_work * self.budgets[-1]


def rows_per_step(setup: Setup) -> int:
    problem = setup.problem
    compressed = isinstance(problem, Supervised) and problem.model.least_squares and not setup.solo
    return setup.batch or (min(problem.rows, problem.size + 1) if compressed else problem.rows)


def _shared(setup: Setup) -> Hashable:
    """What all the lanes of a block have in common."""
    batches = setup.batch and (setup.batch, setup.replace, setup.seed)
    assumed = setup.target_loss is None
    return setup.problem, setup.optimizer, batches, setup.schedule, setup.dtype, setup.solo, assumed


def _split(lanes: list[Lane], share: float) -> list[Block]:
    """Packs are dealt out in turn, because those with the highest rates may leave early."""
    whole = Block(lanes)
    packs = [lanes[start : start + LANES] for start in range(0, len(lanes), LANES)]
    parts = max(
        math.ceil(whole.work / share - 1e-9),
        math.ceil(len(packs) / _MOST_PACKS),
        math.ceil(whole.step_work / _LONGEST_STEP),
    )
    parts = min(parts, len(packs))
    return [Block([lane for pack in packs[k::parts] for lane in pack]) for k in range(parts)]


def make_blocks(trials: Iterable[Trial], workers: int, skip: Container[str] = ()) -> list[Block]:
    """The longest first. Skipping trials does not change how the others are computed."""
    trajectories: dict[Hashable, Lane] = defaultdict(dict)
    for trial in {trial.id: trial for trial in trials}.values():
        horizon = trial.setup.schedule.needs_budget and trial.iterations
        trajectories[trial.setup, trial.lr, horizon][trial.iterations] = trial
    groups: dict[Hashable, list[Lane]] = defaultdict(list)
    for lane in sorted(trajectories.values(), key=lambda lane: next(iter(lane.values())).lr):
        groups[_shared(next(iter(lane.values())).setup), frozenset(lane)].append(lane)

    blocks: list[Block] = []
    together: list[list[Lane]] = []
    for lanes in groups.values():
        setup = Block(lanes).setup
        alone = (setup.solo or len(lanes) < _FEW_TRIALS) and rows_per_step(setup) >= _ENOUGH_ROWS
        by_budgets = defaultdict(list)
        for lane in lanes:
            if missing := {budget: t for budget, t in lane.items() if t.id not in skip}:
                by_budgets[frozenset(missing)].append(missing)
        if alone or setup.solo or not isinstance(setup.problem, Supervised):
            blocks += [Block([lane], alone) for same in by_budgets.values() for lane in same]
        else:
            together += by_budgets.values()
    total = sum(block.work for block in [*blocks, *map(Block, together)])
    pieces = workers if len(together) % workers == 0 or len(together) == 1 else 2 * workers
    for lanes in together:
        blocks += _split(lanes, max(total / pieces, _SMALLEST_SHARE))
    return sorted(blocks, key=lambda block: -block.work)
