"""MLflow, set to contact no other host and to print no address while gdbench uses it."""

import contextlib
import logging
import os
import threading
from collections.abc import Iterator
from typing import Any

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
# Its warnings quote the address.
_LOGGER, _SILENT = logging.getLogger("mlflow"), logging.CRITICAL + 1


class _Caller:
    """The caller's variables and logging level, kept until the last user of `hushed` is done."""

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.variables: dict[str, str] = {}
        self.level = logging.NOTSET

    def set_aside(self) -> None:
        if not self.users:
            self.variables = {key: os.environ[key] for key in QUIET if key in os.environ}
            os.environ.update(QUIET)
        if _LOGGER.level != _SILENT:
            self.level = _LOGGER.level
            _LOGGER.setLevel(_SILENT)

    def restore(self) -> None:
        for key in QUIET.keys() - self.variables:
            os.environ.pop(key, None)
        os.environ.update(self.variables)
        if _LOGGER.level == _SILENT:
            _LOGGER.setLevel(self.level)


_caller = _Caller()


@contextlib.contextmanager
def hushed() -> Iterator[None]:
    """Turn MLflow's telemetry and messages off, and then put the caller's settings back."""
    with _caller.lock:
        _caller.set_aside()
        _caller.users += 1
    try:
        yield
    finally:
        with _caller.lock:
            _caller.users -= 1
            if not _caller.users:
                _caller.restore()


def import_mlflow() -> Any:
    """The module `mlflow`. Use it inside `hushed`, or in a job of a `Connection`."""
    with hushed():
        import mlflow

        with _caller.lock:
            _caller.set_aside()  # The first import sets the logging level anew.
    return mlflow
