"""Says which trials PyTorch runs. It imports torch only once it has one."""

from collections.abc import Sequence

from gdbench.engines.engine import Block, Cohort, Engine, Runner
from gdbench.kernels.layout import Array
from gdbench.optimizers.rule import Rule
from gdbench.trials import Setup

# About what PyTorch spends on a step of the smallest model, in a block's units.
_STEP_WORK = 1e6


class TorchEngine(Engine):
    """Runs a PyTorch module under a rule or a class of torch.optim's kind."""

    def knows(self, setup: Setup) -> bool:
        return setup.problem.torch_form is not None

    def refusal(self, setup: Setup) -> str | None:
        problem, optimizer = setup.problem.torch_form, setup.optimizer
        if problem and isinstance(optimizer, Rule) and not optimizer.torch:
            for settings in problem.group_settings:
                for key, value in settings.items():
                    if key not in optimizer.defaults and (key, value) != ("weight_decay", 0):
                        return (
                            f"A parameter group sets {key}, which {optimizer.name} does not have."
                        )
        if setup.autocast != "none" and setup.dtype != "float32":
            return f"autocast works on float32 weights, and these are {setup.dtype}."
        return None

    def blocks(self, cohorts: Sequence[Cohort], workers: int) -> list[Block]:
        return [Block(self, [t], _STEP_WORK) for cohort in cohorts for t in cohort.trajectories]

    def start(self, block: Block, checkpoints: Array | None) -> Runner:
        from gdbench.engines.pytorch.learner import Learner
        from gdbench.engines.pytorch.runner import TorchRunner

        return TorchRunner(block, checkpoints, Learner(block.leaders[0], block.budgets[-1]))
