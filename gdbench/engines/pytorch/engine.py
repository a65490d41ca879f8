"""Says which trials PyTorch runs, and how many at once. It imports torch only once it has one."""

import math
from collections.abc import Hashable, Iterator, Sequence

from gdbench.engines.engine import Block, Cohort, Engine, Runner
from gdbench.engines.pytorch.twins import missing_setting, twin_of
from gdbench.kernels.layout import Array
from gdbench.optimizers.catalog import TorchClass
from gdbench.optimizers.rule import Rule
from gdbench.trials import Setup

_WORK_A_SECOND = 2e9
# An interruption loses the block that is running.
_LONGEST_BLOCK = 10.0


class StackedBlock(Block):
    """A block that gdbench's own rule updates. Any other has one trial, under torch.optim."""


class TorchEngine(Engine):
    """Runs a PyTorch module under any optimizer, and a built-in model under a torch.optim class."""

    def knows(self, setup: Setup) -> bool:
        if isinstance(setup.optimizer, TorchClass) and setup.problem.table_form:
            return True
        return setup.problem.torch_form is not None

    def refusal(self, setup: Setup) -> str | None:
        problem, optimizer = setup.problem.torch_form, setup.optimizer
        if setup.autocast != "none" and setup.dtype != "float32":
            return f"autocast works on float32 weights, and these are {setup.dtype}."
        if not (problem and isinstance(optimizer, Rule)) or optimizer.torch:
            return None
        key = missing_setting(optimizer, problem.group_settings)
        return key and f"A parameter group sets {key}, which {optimizer.name} does not have."

    def together(self, setup: Setup) -> Hashable:
        twin = twin_of(setup)
        if twin is None or setup.solo:
            return setup
        return (
            (setup.problem, setup.optimizer, twin.rule, setup.schedule, setup.clip is None),
            (setup.batch, setup.sampling, setup.accumulate, setup.seed),
            (setup.init, setup.dtype, setup.autocast),
        )

    def shares_steps(self, setup: Setup) -> bool:
        from gdbench.engines.pytorch.pace import pace_of

        return pace_of(setup).is_mostly_calls(setup)

    def blocks(self, cohorts: Sequence[Cohort], workers: int) -> list[Block]:
        return [block for cohort in cohorts for block in self._divided(cohort)]

    def _divided(self, cohort: Cohort) -> Iterator[Block]:
        from gdbench.engines.pytorch.pace import pace_of

        trajectories = cohort.trajectories
        setup, budget = next(iter(trajectories[0].values())).setup, max(trajectories[0])
        pace = pace_of(setup)

        def seconds(lanes: int) -> float:
            step, once = pace.timing(lanes)
            return step * budget + once

        lanes = 1 if setup.solo else pace.choose(setup, cohort.asked)
        while lanes > 1 and seconds(lanes) > max(_LONGEST_BLOCK, 1.5 * seconds(1)):
            lanes -= 1
        lone = StackedBlock if pace.suits_flat_lane and not setup.solo else Block
        count = math.ceil(len(trajectories) / lanes)
        for place in range(count):
            first, stop = (len(trajectories) * end // count for end in (place, place + 1))
            own = trajectories[first:stop]
            # A part of what was asked for is priced as a part of a full stack.
            full = len(own) if len(trajectories) == cohort.asked else lanes
            if seconds(full) / full < seconds(1):
                work = seconds(full) * len(own) / full / budget * _WORK_A_SECOND
                yield (StackedBlock if len(own) > 1 else lone)(self, own, work)
            else:
                yield from (lone(self, [one], seconds(1) / budget * _WORK_A_SECOND) for one in own)

    def prepare(self, block: Block) -> None:
        from gdbench.engines.pytorch.packed_state import load_kernel

        _ = block.setup.facts, block.setup.problem.guide
        if isinstance(block, StackedBlock):
            load_kernel(block.setup)

    def start(self, block: Block, checkpoints: Array | None) -> Runner:
        from gdbench.engines.pytorch.fallback import StackRunner
        from gdbench.engines.pytorch.learner import Learner
        from gdbench.engines.pytorch.runner import TorchRunner

        if isinstance(block, StackedBlock):
            return StackRunner(block, checkpoints)
        return TorchRunner(block, checkpoints, Learner(block.leaders[0], block.budgets[-1]))
