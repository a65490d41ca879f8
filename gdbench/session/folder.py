"""The `out` folder. Nothing in it is ever overwritten."""

import contextlib
import itertools
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from gdbench import words
from gdbench.errors import GdbenchError, InputError
from gdbench.report.files import NAMES, RECORD


def new_name() -> str:
    return f"{time.strftime('%Y-%m-%d_%H-%M-%S')}_{secrets.token_hex(2)}"


def choose(out: str | None, name: str) -> Path:
    """Refuses, before any work is done, a folder that could not take the results."""
    folder = Path(out).expanduser() if out else Path("outputs") / name
    nearest = next(path for path in [folder, *folder.absolute().parents] if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(
            f"{nearest} is not a folder that can be written to. Name another with out=."
        )
    in_the_way = [name for name in NAMES if (folder / name).exists()]
    if in_the_way and RECORD not in in_the_way:
        raise InputError(
            f"{folder} holds {words.some(in_the_way)}, which no sweep wrote and this one would "
            "overwrite. Name another folder with out=."
        )
    return folder


@contextlib.contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden place for files that are not whole yet."""
    draft = folder / f".draft-{secrets.token_hex(4)}"
    try:
        draft.mkdir(parents=True)
        yield draft
    except OSError as error:
        raise GdbenchError(f"Cannot write to {folder}: {error.strerror}.") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def install(draft: Path, folder: Path) -> None:
    """An earlier sweep's files go to earlier/1, earlier/2 and so on.

    The record leaves last and comes first, so the folder is known as a sweep's at any moment.
    """
    if (folder / RECORD).exists():
        places = (folder / "earlier" / str(number) for number in itertools.count(1))
        earlier = next(place for place in places if not place.exists())
        earlier.mkdir(parents=True)
        for name in reversed(NAMES):
            if (folder / name).exists():
                (folder / name).replace(earlier / name)
    for name in NAMES:
        (draft / name).replace(folder / name)
