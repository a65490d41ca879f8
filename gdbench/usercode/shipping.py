"""Pickles work that holds users' code, for a worker in another process."""

import importlib
import io
import pickle
import threading
import types
from collections.abc import Iterable
from typing import Any

import cloudpickle

from gdbench.errors import InputError
from gdbench.usercode.source import Source, every_source

_UNPICKLABLE = (pickle.PicklingError, TypeError, ValueError, RuntimeError)


def dumps(work: object) -> bytes:
    """The work as bytes, which `pickle.loads` reads.

    The user's modules travel by value, so a worker sees them as they stand. If they hold something
    that cannot travel, such as an open file, the worker runs the user's files again instead.
    """
    try:
        return _Pickler(by_name=()).pack(work)
    except _UNPICKLABLE:
        try:
            return _Pickler(by_name=every_source()).pack(work)
        except _UNPICKLABLE as error:
            raise InputError(
                f"Your code cannot be sent to the launcher's jobs: {error}. "
                "Make that object inside a function, or run without a launcher."
            ) from None


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, by_name: Iterable[Source]) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._named: dict[int, tuple[Source, str, str]] = {}
        self._emptied = set(by_name)
        for source in self._emptied:
            for name, module in source.modules.items():
                self._named[id(module)] = source, name, ""
                for key, value in vars(module).items():
                    if isinstance(value, type | types.FunctionType) and value.__module__ == name:
                        self._named[id(value)] = source, name, key

    def pack(self, work: object) -> bytes:
        self.dump(work)
        return self._file.getvalue()

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._named:
            return _look_up, self._named[id(value)]
        if isinstance(value, Source) and value in self._emptied:
            return _run_again, (value.without_modules(),)
        if type(value) is type(threading.Lock()):
            return threading.Lock, ()
        return super().reducer_override(value)


def _run_again(source: Source) -> Source:
    if source.file:
        source.run()
    return source


def _look_up(source: Source, name: str, attribute: str) -> Any:
    with source.surroundings():
        module = importlib.import_module(name)
    return getattr(module, attribute) if attribute else module
