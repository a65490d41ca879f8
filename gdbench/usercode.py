"""Loads users' Python files, and words their exceptions."""

import contextlib
import inspect
import sys
import traceback
import types
from pathlib import Path
from typing import Any

from gdbench.errors import InputError

# The folders of the files loaded so far, from which a cluster's workers import helpers too.
folders: set[str] = set()


def load(path: Path) -> dict[str, Any]:
    """Run a file afresh and return its names. It can import the files beside it."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    module = types.ModuleType(f"gdbench_user_{path.stem}")
    module.__file__ = str(path.absolute())
    folders.add(str(path.absolute().parent))
    sys.path.insert(0, str(path.absolute().parent))
    sys.modules[module.__name__] = module
    try:
        exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be loaded. {explain(error)}") from None
    finally:
        # Unregistered, its functions travel to a cluster by value.
        del sys.modules[module.__name__]
        sys.path.pop(0)
    return vars(module)


def explain(error: BaseException) -> str:
    """The exception, and the last line outside the installed libraries that it passed."""
    libraries = (str(Path(__file__).parent), str(Path(traceback.__file__).parent), "<")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(libraries) and "site-packages" not in frame.filename
    ]
    message = f"{type(error).__name__}: {error}"[:1000]
    if not frames:
        return message
    return f"{message} ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"


def source_of(thing: Any) -> str:
    """The text that defines a function, a class or an instance's class, where Python has it."""
    with contextlib.suppress(OSError, TypeError):
        return inspect.getsource(thing if hasattr(thing, "__qualname__") else type(thing))
    return ""


def import_torch() -> Any:
    try:
        import torch
    except ImportError:
        raise InputError(
            'This needs PyTorch: run pip install ".[torch]" in the checkout.'
        ) from None
    return torch
