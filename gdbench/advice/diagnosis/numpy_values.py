"""Follows values that are not finite through NumPy code, a statement at a time.

NumPy's warnings name the operation that failed, but many do no harm: an overflow inside a sigmoid
gives a clean 0. So each bad array is traced to the statement that made it, and only the one that
the code returns is blamed.
"""

import ast
import contextlib
import functools
import itertools
import linecache
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from gdbench import usercode
from gdbench.advice.diagnosis.origin import HAZARDS, Hazard, Origin, likeliest
from gdbench.advice.diagnosis.places import current_place, place_of_line
from gdbench.advice.diagnosis.replay import Replay

_DEEPEST, _MOST_ITEMS = 3, 64
# A loop over rows in Python is traced no further than this, to keep the replay short.
_MOST_STATEMENTS = 200_000


class _Statement(NamedTuple):
    """`reads` and `writes` are paths such as ("self", "w")."""

    line: int
    reads: frozenset[tuple[str, ...]]
    writes: frozenset[tuple[str, ...]]


def _paths(node: ast.AST) -> Iterator[tuple[tuple[str, ...], bool]]:
    """The variables that a statement mentions, and whether each is assigned to."""
    is_written = isinstance(getattr(node, "ctx", None), ast.Store)
    path: list[str] = []
    base = node.value if is_written and isinstance(node, ast.Subscript) else node
    while isinstance(base, ast.Attribute):
        path, base = [base.attr, *path], base.value
    if isinstance(base, ast.Name):
        yield (base.id, *path), is_written
        return
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from _paths(child)


@functools.lru_cache(16)
def _statements(source: str) -> dict[int, _Statement]:
    """The innermost statement on each line."""
    found: dict[int, _Statement] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.stmt):
            paths = list(_paths(node))
            writes = frozenset(path for path, is_written in paths if is_written)
            reads = frozenset(path for path, is_written in paths if not is_written)
            if isinstance(node, ast.AugAssign):
                reads |= writes
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            found |= dict.fromkeys(lines, _Statement(node.lineno, reads, writes))
    return found


def _bad_values(value: Any, depth: int = 0) -> Iterator[Any]:
    """The numbers and arrays in a value that are not finite."""
    if isinstance(value, np.ndarray | np.floating | float):
        if np.asarray(value).dtype.kind == "f" and not np.isfinite(value).all():
            yield value
    elif depth < _DEEPEST and isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else reversed(value)
        for item in itertools.islice(items, _MOST_ITEMS):
            yield from _bad_values(item, depth + 1)


def _look_up(frame: FrameType, paths: frozenset[tuple[str, ...]]) -> Iterator[tuple[str, Any]]:
    """The bad values that these variables hold. No property of the user's is run."""
    for path in sorted(paths):
        value = frame.f_locals.get(path[0], frame.f_globals.get(path[0]))
        if isinstance(value, ModuleType):
            continue
        name = path[0]
        for attribute in path[1:]:
            if attribute in getattr(value, "__dict__", ()):
                name, value = f"{name}.{attribute}", vars(value)[attribute]
        yield from ((name, bad) for bad in _bad_values(value))


@dataclass
class _Running:
    """A statement on its way: the bad values that it has read, and its warnings.

    `is_muted` says that the user's code has turned the warnings off.
    """

    statement: _Statement
    inputs: list[Origin]
    is_muted: bool
    warnings: list[Origin] = field(default_factory=list)


class NumpyValues:
    """Watches the user's code while `watching()` is entered.

    Attributes:
        blamed: the origin of the first bad value that the user's code handed back.
    """

    def __init__(self, run: Replay) -> None:
        self._run = run
        self.blamed: Origin | None = None
        # By id. The value is kept too, so that its id is not used again.
        self._origins: dict[int, tuple[Any, Origin]] = {}
        self._stack: list[_Running | None] = []
        self._files: dict[str, dict[int, _Statement]] = {}
        self._clock = itertools.count()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Trace the code that runs inside."""
        earlier = sys.gettrace()
        with np.errstate(all="log", under="ignore", call=self):
            sys.settrace(self._on_call)
            try:
                yield
            finally:
                sys.settrace(earlier)

    def write(self, message: str) -> None:
        """Takes NumPy's warning, such as "Warning: divide by zero encountered in log"."""
        if not self._stack or not (running := self._stack[-1]):
            return
        operation = message.split()[-1]
        hazard = HAZARDS.get(operation, Hazard.OTHER)
        if "overflow" in message and hazard is not Hazard.EXP:
            hazard = Hazard.OVERFLOW
        elif operation == "power":
            hazard = Hazard.ROOT if "invalid" in message else Hazard.DIVISION
        origin = Origin(hazard, next(self._clock), operation, current_place(), step=self._run.step)
        origin.value = 0.0 if "by zero" in message else None
        running.warnings.append(origin)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        file = frame.f_code.co_filename
        if file not in self._files:
            is_users = usercode.is_users_file(file)
            self._files[file] = _statements("".join(linecache.getlines(file))) if is_users else {}
        if not self._files[file]:
            return None
        self._stack.append(None)
        self._begin(frame)
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        # A generator keeps this function between two steps, whichever watcher is tracing then.
        if not self._stack:
            return None
        running = self._stack[-1]
        if event == "return":
            origin = self._finish(frame, list(_bad_values(argument)))
            self._stack.pop()
            if origin and not self._stack:
                self.blamed = self.blamed or origin
            elif origin and (caller := self._stack[-1]):
                caller.inputs.append(origin)
        elif event == "line":
            statement = self._files[frame.f_code.co_filename].get(frame.f_lineno)
            if not running or statement is not running.statement:
                self._finish(frame, [])
                self._begin(frame)
        return self._on_event

    def _begin(self, frame: FrameType) -> None:
        statement = self._files[frame.f_code.co_filename].get(frame.f_lineno)
        if statement is None or next(self._clock) > _MOST_STATEMENTS:
            self._stack[-1] = None
            return
        inputs = [self._origin_of(*found) for found in _look_up(frame, statement.reads)]
        self._stack[-1] = _Running(statement, inputs, np.geterr()["invalid"] != "log")

    def _origin_of(self, name: str, value: Any) -> Origin:
        if id(value) not in self._origins:
            array = np.atleast_1d(value)
            bad = ~np.isfinite(array)
            origin = Origin(Hazard.DATA, next(self._clock), "", array=name, step=self._run.step)
            origin.value = float(array[bad][0])
            origin.rows = tuple(np.unique(np.nonzero(bad)[0]).tolist()) if np.ndim(value) else ()
            origin.may_be_mask = not np.ndim(value) or bool(np.isneginf(array[bad]).all())
            self._origins[id(value)] = value, origin
        return self._origins[id(value)][1]

    def _finish(self, frame: FrameType, returned: list[Any]) -> Origin | None:
        """Give an origin to what the statement made. Returns that of `returned`."""
        if not (running := self._stack[-1]):
            return None
        # A call such as losses.append(loss) writes to what it reads.
        paths = running.statement.writes or running.statement.reads
        made = [*returned, *(value for _, value in _look_up(frame, paths))]
        for value in made:
            if id(value) not in self._origins:
                self._origins[id(value)] = value, self._cause(frame, running, value)
        return likeliest(self._origins[id(value)][1] for value in returned)

    def _cause(self, frame: FrameType, running: _Running, value: Any) -> Origin:
        inherited = likeliest(running.inputs)
        if inherited and not inherited.may_be_mask:
            return inherited
        # An overflow on the way to a log of 0 is a sigmoid's, and does no harm by itself.
        failed = min(running.warnings, key=lambda w: w.hazard is not Hazard.LOG, default=None)
        if inherited and (not failed or failed.hazard is Hazard.OTHER):
            if not failed or (inherited.hazard is Hazard.DATA and failed.operation != "subtract"):
                return inherited
            failed.hazard = Hazard.MASK_IN_SUM
        if failed:
            failed.rows = failed.rows or _some_rows(value)
            return failed
        place = place_of_line(frame.f_code.co_filename, running.statement.line)
        origin = Origin(Hazard.UNSEEN, next(self._clock), "", place, step=self._run.step)
        if re.search(r"\binf\b", linecache.getline(place.file, place.line)):
            origin.hazard, origin.may_be_mask = Hazard.MASK, True
        elif running.is_muted:
            origin.hazard = Hazard.OTHER
        return origin


def _some_rows(value: Any) -> tuple[int, ...]:
    """The bad places along an array's first axis, unless all are."""
    bad = np.atleast_1d(~np.isfinite(value))
    rows = np.unique(np.nonzero(bad)[0])
    return tuple(rows.tolist()) if len(rows) < len(bad) else ()
