"""Users' own code: loads it, keeps it from disturbing the process, and tells when it changed."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gdbench.errors import InputError
from gdbench.usercode.contents import fingerprint, generators
from gdbench.usercode.libraries import is_users_file
from gdbench.usercode.source import Source

__all__ = [
    "FAILURES",
    "Source",
    "explain",
    "fingerprint",
    "generators",
    "gradients_on",
    "import_torch",
    "is_users_file",
    "load",
]

# What users' code may raise without ending the program. It may call `sys.exit()`.
FAILURES = (Exception, SystemExit)


def load(path: Path) -> tuple[dict[str, Any], Source]:
    """Run a file afresh. Returns its names, and the source in which its code is to be called."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    source = Source(path)
    try:
        return source.run(), source
    except InputError:
        raise
    except FAILURES as error:
        raise InputError(f"{path} cannot be loaded. {explain(error)}") from None


def explain(error: BaseException) -> str:
    """The exception, and the last line of the user's code that it passed."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users_file(f.filename)]
    message = f"{type(error).__name__}: {error}"[:1000]
    if isinstance(error, SystemExit):
        message = f"SystemExit: the code called sys.exit({error.code!r})"[:1000]
    if not frames:
        return message
    return f"{message} ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"


@contextlib.contextmanager
def gradients_on() -> Iterator[None]:
    """Lets users' PyTorch code train, though the caller is under `no_grad` or `inference_mode`."""
    with contextlib.ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
        yield


def import_torch() -> Any:
    """The torch module, or an error that says how to install it."""
    try:
        import torch
    except ImportError:
        raise InputError(
            'This needs PyTorch: run pip install ".[torch]" in the checkout.'
        ) from None
    return torch
