"""Says which trials plain Python runs."""

from collections.abc import Sequence

from gdbench.engines.engine import Block, Cohort, Engine, Runner
from gdbench.engines.python.function_runner import FunctionRunner
from gdbench.engines.python.loop_runner import LoopRunner
from gdbench.kernels.layout import Array
from gdbench.optimizers.rule import Rule
from gdbench.trials import Setup

# About what the interpreter spends on a step, in a block's units.
_STEP_WORK = 1e5


class PythonEngine(Engine):
    """Runs a NumPy function under a rule, or the user's own loop, one trial at a time."""

    knows_its_pace = False

    def knows(self, setup: Setup) -> bool:
        is_function = isinstance(setup.optimizer, Rule) and setup.problem.function_form is not None
        return is_function or setup.problem.loop_form is not None

    def refusal(self, setup: Setup) -> str | None:
        if setup.autocast != "none" or setup.accumulate > 1:
            return "autocast and accumulate apply to PyTorch problems."
        return None

    def blocks(self, cohorts: Sequence[Cohort], workers: int) -> list[Block]:
        return [Block(self, [t], _STEP_WORK) for cohort in cohorts for t in cohort.trajectories]

    def start(self, block: Block, checkpoints: Array | None) -> Runner:
        runner = LoopRunner if block.setup.problem.loop_form else FunctionRunner
        return runner(block, checkpoints)
