"""Places in the user's code."""

import inspect
import itertools
import linecache
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

from gdbench import usercode
from gdbench.results.finding import Finding

_LONGEST_CODE = 70


class Place(NamedTuple):
    """A line of the user's code, and the expression on it that was running."""

    file: str
    line: int
    code: str

    @property
    def where(self) -> str:
        """`FILE:LINE`."""
        return f"{Path(self.file).name}:{self.line}"


def place_of_line(file: str, line: int) -> Place:
    """A whole line."""
    return Place(file, line, _shortened(linecache.getline(file, line)))


def _shortened(code: str) -> str:
    code = code.split("  #")[0].strip()
    return code if len(code) <= _LONGEST_CODE else code[:_LONGEST_CODE] + "..."


def _place(code: CodeType, offset: int, line: int) -> Place:
    # Each instruction takes two bytes.
    first, last, left, right = next(itertools.islice(code.co_positions(), offset // 2, None))
    if first != last or left is None:
        return place_of_line(code.co_filename, line)
    text = linecache.getline(code.co_filename, line).encode()[left:right].decode(errors="replace")
    return Place(code.co_filename, line, _shortened(text))


def users_frames() -> Iterator[FrameType]:
    """The running calls of the user's code, from the innermost out to the replay that made them."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") != f"{__package__}.replay":
        if usercode.is_users_file(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def current_place() -> Place | None:
    """The innermost call in the user's code."""
    frame = next(users_frames(), None)
    return _place(frame.f_code, frame.f_lasti, frame.f_lineno) if frame else None


def place_of_error(error: BaseException) -> Place | None:
    """The last place in the user's code that an exception passed."""
    place, link = None, error.__traceback__
    while link:
        if usercode.is_users_file(link.tb_frame.f_code.co_filename):
            place = _place(link.tb_frame.f_code, link.tb_lasti, link.tb_lineno)
        link = link.tb_next
    return place


def finding_at(place: Place | None, kind: str, evidence: str, remedy: str = "") -> Finding:
    """A finding that opens with the code at fault, where it is the user's."""
    if place is None or not place.code:
        sentence = evidence[0].upper() + evidence[1:]
        return Finding(kind, sentence, place.where if place else None, remedy=remedy)
    return Finding(kind, f"{place.code}: {evidence}", place.where, remedy=remedy)
