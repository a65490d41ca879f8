"""Which optimizer settings are stable, which is fastest, and why the others blow up."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gdbench.api import advise, sweep
    from gdbench.errors import GdbenchError, InputError, StoreError
    from gdbench.optimizers.rule import rule
    from gdbench.problems.function import Function
    from gdbench.problems.loop import Loop
    from gdbench.problems.pytorch.model import TorchModel
    from gdbench.verdict.curve import judge

__all__ = [
    "Function",
    "GdbenchError",
    "InputError",
    "Loop",
    "StoreError",
    "TorchModel",
    "advise",
    "judge",
    "rule",
    "sweep",
]
# Imported on first use, so that `gdbench --help` loads no numerical library.
_HOMES = {
    "advise": "api",
    "sweep": "api",
    "judge": "verdict.curve",
    "rule": "optimizers.rule",
    "Function": "problems.function",
    "Loop": "problems.loop",
    "TorchModel": "problems.pytorch.model",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'gdbench' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gdbench.{_HOMES.get(name, 'errors')}"), name)
