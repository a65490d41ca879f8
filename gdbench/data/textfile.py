"""A text file's encoding, size and first lines."""

import gzip
import io
import re
from pathlib import Path
from typing import IO, NamedTuple, cast

import chardet

from gdbench import machine
from gdbench.errors import InputError

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030", "big5")
_BETWEEN_WORDS = re.compile(rb"[\s,;\"]+")
_FIRST_LINES, _BLOCK = 300, 2**20


class Text(NamedTuple):
    """A text file's first lines, and the count of them all."""

    path: Path
    encoding: str
    first_lines: list[str]
    lines: int


def open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if path.suffix.lower() == ".gz" else path.open("rb")


def survey(path: Path, encoding: str | None) -> Text:
    """The detector gets the file's unusual words, each once: numbers and repeats mislead it."""
    unusual: dict[bytes, None] = {}
    lines, size = 1, 0
    with open_bytes(path) as stream:
        while block := stream.read(_BLOCK):
            block += stream.readline(_BLOCK)
            if len(unusual) < 1000 and not block.isascii():
                unusual |= dict.fromkeys(w for w in _BETWEEN_WORDS.split(block) if not w.isascii())
            if not size and b"\0" in block:  # UTF-16 has no words in single bytes.
                unusual = {block: None}
            lines, size = lines + block.count(b"\n"), size + len(block)
            machine.require_memory(size / 3, f"Reading {path.name}", "Use fewer rows.")
    found = chardet.detect(b" ".join(unusual), include_encodings=_ENCODINGS)
    if not (encoding := encoding or found["encoding"]):
        raise InputError("This is not text, xlsx, Parquet, npy or npz.")
    with io.TextIOWrapper(open_bytes(path), encoding) as text:
        start = text.read(4 * _BLOCK).removeprefix("\ufeff")
    first = start.split("\n", _FIRST_LINES)
    return Text(path, encoding, first[: -1 if len(start) == 4 * _BLOCK else _FIRST_LINES], lines)
