"""A text file's encoding, size and first lines."""

import gzip
import io
from pathlib import Path
from typing import IO, NamedTuple, cast

import charset_normalizer

from gdbench import machine
from gdbench.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "gb18030", "big5"]
_FIRST_LINES, _BLOCK = 300, 2**22


class Text(NamedTuple):
    """A text file's first lines, and the count of them all."""

    path: Path
    encoding: str
    first_lines: list[str]
    lines: int


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file for reading, unpacking it if its name ends in `.gz`."""
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def survey(path: Path, encoding: str | None) -> Text:
    """Count a file's lines and read the first ones, in `encoding` or the one that is detected."""
    content = _content(path)
    if not encoding:
        match = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()
        if match is None:
            raise InputError(
                "This is not text, xlsx, Parquet, npy or npz. If it is text, name its --encoding."
            )
        encoding = match.encoding.replace("_", "-")
    with io.TextIOWrapper(open_bytes(path), encoding) as text:
        start = text.read(_BLOCK)
    first = start.removeprefix("\ufeff").split("\n", _FIRST_LINES)
    whole_lines = first[: -1 if len(start) == _BLOCK else _FIRST_LINES]
    return Text(path, encoding, whole_lines, content.count(b"\n") + 1)


def _content(path: Path) -> bytes:
    """The file's bytes. They come in blocks, so that a file too large for memory is refused."""
    content = io.BytesIO()
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK):
            content.write(block)
            machine.require_memory(content.tell(), f"Reading {path.name}", "Use fewer rows.")
    return content.getvalue()
