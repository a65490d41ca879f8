"""Chooses the engine for a setup."""

from gdbench.engines.engine import Engine
from gdbench.engines.lanes.engine import LaneEngine
from gdbench.engines.python.engine import PythonEngine
from gdbench.engines.pytorch.engine import TorchEngine
from gdbench.errors import InputError
from gdbench.trials import Setup

# The quickest first.
ENGINES = (LaneEngine(), PythonEngine(), TorchEngine())


def engine_for(setup: Setup) -> Engine:
    """The first engine that can run a setup. If none can, the first reason is raised."""
    reasons = []
    for engine in ENGINES:
        if engine.knows(setup):
            if not (reason := engine.refusal(setup)):
                return engine
            reasons.append(reason)
    name = setup.optimizer.name
    raise InputError(
        reasons[0] if reasons else f"{name} is a torch.optim class: it needs a PyTorch problem."
    )
