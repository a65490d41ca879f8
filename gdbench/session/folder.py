"""The `out` folder. No sweep's files in it are ever overwritten by another's."""

import contextlib
import itertools
import os
import platform
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from gdbench import words
from gdbench.errors import InputError
from gdbench.report.files import NAMES, RECORD

_OUTPUTS = Path("outputs")
# A draft is named after the machine and the process that write it.
_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_DRAFT = re.compile(r"\.draft-(?P<host>\w+)-(?P<pid>\d+)-\w+")
_DAY = 24 * 3600


def new_name() -> str:
    """A name for a sweep. Names sort by time."""
    return f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}"


def choose(out: str | None, name: str) -> Path:
    """The folder for a sweep's files. One that could not take them is refused before any work."""
    folder = Path(out).expanduser() if out else _OUTPUTS / name
    nearest = next(path for path in [folder, *folder.absolute().parents] if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(
            f"{nearest} is not a folder that can be written to. Name another with out=."
        )
    in_the_way = [name for name in NAMES if (folder / name).exists()]
    if in_the_way and RECORD not in in_the_way:
        raise InputError(
            f"{folder} holds {words.some(in_the_way)}, which this sweep would overwrite, and no "
            f"{RECORD} to show that they are an earlier sweep's. Name another folder with out=."
        )
    if not out:
        _remove_abandoned(_OUTPUTS.glob("*/.draft-*"))
    return folder


def _remove_abandoned(drafts: Iterable[Path]) -> None:
    """Remove the drafts that killed processes have left."""
    for draft in list(drafts):
        # Another sweep may have removed it first, or it may be another user's.
        with contextlib.suppress(OSError):
            if not _may_be_in_use(draft):
                shutil.rmtree(draft)


def _may_be_in_use(draft: Path) -> bool:
    import psutil

    writer = _DRAFT.fullmatch(draft.name)
    if not writer or time.time() - draft.stat().st_mtime > _DAY:
        return False
    return writer["host"] != _HOST or psutil.pid_exists(int(writer["pid"]))


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden place in a folder, for files that are not whole yet."""
    _remove_abandoned(folder.glob(".draft-*"))
    draft = folder / f".draft-{_HOST}-{os.getpid()}-{secrets.token_hex(2)}"
    try:
        draft.mkdir(parents=True)
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def set_earlier_aside(folder: Path) -> None:
    """Move an earlier sweep's files to earlier/1, earlier/2 and so on."""
    if not (folder / RECORD).exists():
        return
    places = (folder / "earlier" / str(number) for number in itertools.count(1))
    earlier = next(place for place in places if not place.exists())
    earlier.mkdir(parents=True)
    for name in reversed(_sweep_files(folder)):
        (folder / name).replace(earlier / name)


def install(draft: Path, folder: Path) -> None:
    """Move finished files into place."""
    for name in _sweep_files(draft):
        (draft / name).replace(folder / name)


def _sweep_files(folder: Path) -> list[str]:
    """The record comes first and leaves last, so a folder is known as a sweep's at any moment."""
    return [name for name in dict.fromkeys([RECORD, *NAMES]) if (folder / name).exists()]
