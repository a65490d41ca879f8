"""Tells when the data files that users' code names or reads have changed."""

import contextlib
import functools
import itertools
import os
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import xxhash

from gdbench.usercode.imports import Uses

# A small file goes by its bytes, so that a copy counts as the same. Others go by size and time.
_MOST_BYTES_READ = 2**26
_MOST_FILES = 200_000
_LONGEST_PATH = 1024
_watchers: list[tuple[int, set[str]]] = []


class Named:
    """The texts in some code and its values, any of which may name a file that it reads.

    Attributes:
        homes: the folders that the code lies or runs in.
    """

    def __init__(self) -> None:
        self.texts: set[str] = set()
        self.homes = {Path.cwd()}
        self._inputs: set[str] = set()
        self._outputs: set[str] = set()

    def add_code(self, uses: Uses, variables: Mapping[str, object]) -> None:
        """Add a function's constants, and note the paths that it only writes to."""
        # A bare word is more likely a key than a folder.
        constants = {text: text for text in uses.texts if "." in text or os.sep in text}
        self.texts.update(constants)
        for word, value in (*constants.items(), *variables.items()):
            if isinstance(value, str | PurePath):
                (self._outputs if word in uses.outputs else self._inputs).add(str(value))

    def stamps(self) -> list[str]:
        """What tells a change in the files. A log or a checkpoint changes with every run."""
        return _stamps(self.texts - (self._outputs - self._inputs), self.homes)


def _stamps(paths: Iterable[str], homes: Iterable[Path]) -> list[str]:
    """What tells a change in each of these files and folders. Most texts name none.

    A relative path is tried in each of `homes`. A folder that holds one of those is a whole
    project with its outputs, and is passed over.
    """
    homes = sorted(set(homes))
    files: set[Path] = set()
    for text in paths:
        if not text or len(text) > _LONGEST_PATH or "\n" in text:
            continue
        # os.path takes any text, where pathlib raises on one that cannot be a path.
        for name in {os.path.join(home, os.path.expanduser(text)) for home in homes}:  # noqa: PTH111, PTH118
            if os.path.isfile(name):  # noqa: PTH113
                files.add(Path(name))
            elif os.path.isdir(name):  # noqa: PTH112
                folder = Path(name).resolve()
                if not any(home.resolve().is_relative_to(folder) for home in homes):
                    files.update(_files_in(folder))
    sizes = {file: file.stat() for file in files}
    if sum(status.st_size for status in sizes.values()) <= _MOST_BYTES_READ:
        return sorted({f"{f.name} {xxhash.xxh3_128_hexdigest(f.read_bytes())}" for f in files})
    return sorted({f"{f.name} {s.st_size} {s.st_mtime_ns}" for f, s in sizes.items()})


def _files_in(folder: Path) -> list[Path]:
    found = list(itertools.islice(folder.rglob("*"), _MOST_FILES))
    if len(found) == _MOST_FILES:
        raise OSError(f"{folder} has too many files to check")
    return [path for path in found if path.suffix != ".pyc" and path.is_file()]


@functools.cache
def _listen() -> None:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watchers:
            (thread, read), (path, _, flags) = _watchers[-1], arguments
            is_reading = not flags & (os.O_WRONLY | os.O_CREAT)
            if is_reading and thread == threading.get_ident() and not isinstance(path, int):
                read.add(os.path.abspath(os.fsdecode(path)))  # noqa: PTH100

    sys.addaudithook(hear)


@contextlib.contextmanager
def watching(read: set[str]) -> Iterator[None]:
    """Add to `read` each file that this thread opens for reading meanwhile."""
    _listen()
    _watchers.append((threading.get_ident(), read))
    try:
        yield
    finally:
        _watchers.pop()
