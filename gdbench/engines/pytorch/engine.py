"""Says which trials PyTorch runs."""

from collections.abc import Sequence

from gdbench.engines.engine import Block, Cohort, Engine, Runner
from gdbench.engines.python.runner import StepRunner
from gdbench.engines.pytorch.learners import TorchLearner, TorchRuleLearner
from gdbench.kernels.layout import Array
from gdbench.optimizers.catalog import TorchClass
from gdbench.trials import Setup

# About what PyTorch spends on a step of the smallest model, in a block's units.
_STEP_WORK = 1e6


class TorchEngine(Engine):
    """Runs a PyTorch module under a rule or a class of torch.optim's kind."""

    def knows(self, setup: Setup) -> bool:
        return setup.problem.torch_form is not None

    def refusal(self, setup: Setup) -> str | None:
        return None

    def blocks(self, cohorts: Sequence[Cohort], workers: int) -> list[Block]:
        return [Block(self, [t], _STEP_WORK) for cohort in cohorts for t in cohort.trajectories]

    def start(self, block: Block, checkpoints: Array | None) -> Runner:
        setup, problem = block.setup, block.setup.problem.torch_form
        assert problem
        in_torch = isinstance(setup.optimizer, TorchClass) or setup.optimizer.torch
        learner = (TorchLearner if in_torch else TorchRuleLearner)(
            problem, setup, block.leaders[0].lr
        )
        return StepRunner(block, checkpoints, learner)
