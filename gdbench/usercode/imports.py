"""Reads compiled code for the names that it uses and the modules that it may import."""

import dis
import functools
import importlib.util
import re
import sys
import types
import warnings
from collections import defaultdict
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import NamedTuple

import xxhash

from gdbench.usercode import libraries

_WRITER = re.compile(r"save\w*|write_\w+|to_(csv|json|parquet|pickle)|dump|makedirs|mkdir")
_READER = re.compile(r"(load|read|from|genfrom)\w*")


class Uses(NamedTuple):
    """What some code refers to, its inner functions and classes included.

    Attributes:
        globals: the names that it looks up in its module.
        names: those, and every attribute's name.
        texts: its string constants.
        imports: dotted names, with a leading dot for each level of a relative import.
        outputs: the constants and variables that it uses only on lines which write a file.
    """

    globals: frozenset[str]
    names: frozenset[str]
    texts: frozenset[str]
    imports: frozenset[str]
    outputs: frozenset[str]


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _texts(constants: tuple[object, ...] | frozenset[object]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _texts(constant)


@functools.lru_cache(maxsize=4096)
def uses(code: types.CodeType) -> Uses:
    """What this code refers to."""
    looked_up, imports = set(), set()
    for part in _nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for index, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                looked_up.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                level, members = steps[index - 2].argval, steps[index - 1].argval
                module = "." * level + step.argval
                imports.add(module)
                imports.update(f"{module}{'.' if step.argval else ''}{m}" for m in members or ())
    names = frozenset(name for part in _nested(code) for name in part.co_names)
    texts = frozenset(text for part in _nested(code) for text in _texts(part.co_consts))
    if names & {"import_module", "__import__"}:
        imports.update(text for text in texts if text.replace(".", "_").isidentifier())
    return Uses(frozenset(looked_up), names, texts, frozenset(imports), _outputs(code))


def _outputs(code: types.CodeType) -> frozenset[str]:
    lines: dict[object, set[str]] = defaultdict(set)
    for part in _nested(code):
        for step in dis.get_instructions(part):
            if step.opname.startswith("LOAD") and isinstance(step.argval, str) and step.positions:
                lines[step.positions.lineno].add(step.argval)

    def only_writes(words: set[str]) -> bool:
        is_opened = "open" in words and not words.isdisjoint(("w", "wb", "a", "ab"))
        writes = is_opened or any(map(_WRITER.fullmatch, words))
        is_read = "open" in words and not is_opened
        return writes and not (is_read or any(map(_READER.fullmatch, words)))

    written = {word for words in lines.values() if only_writes(words) for word in words}
    return frozenset(written.difference(*(w for w in lines.values() if not only_writes(w))))


def absolute(imports: frozenset[str], package: str | None) -> list[str]:
    """The imports' full names, in order. A relative one outside any package could never run."""
    depth = package.count(".") + 1 if package else 0
    possible = (name for name in imports if len(name) - len(name.lstrip(".")) <= depth)
    return sorted(importlib.util.resolve_name(name, package) for name in possible)


@functools.lru_cache(maxsize=1024)
def _imports_in(text: bytes) -> frozenset[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return uses(compile(text, "", "exec", dont_inherit=True)).imports
    except (SyntaxError, ValueError):  # It cannot run either, or it is a compiled module.
        return frozenset()


class Imported:
    """The user's files that some imports lead to, however indirectly, and the libraries.

    Attributes:
        found: a hash of each file's text, and each library's version.
    """

    def __init__(self) -> None:
        self.found: set[str] = set()
        self._files: set[str] = set()
        self._specs: dict[str, ModuleSpec | None] = {}

    def add_file(self, file: str, package: str | None) -> None:
        """Add a module's file, and all that it imports."""
        if file in self._files or not Path(file).is_file():
            return
        self._files.add(file)
        text = Path(file).read_bytes()
        self.found.add(f"{Path(file).name} {xxhash.xxh3_128_hexdigest(text)}")
        for name in absolute(_imports_in(text), package):
            self.add_module(name)

    def add_module(self, name: str) -> ModuleSpec | None:
        """Add a module and the packages above it. Returns where it is, if it is the user's."""
        if name in self._specs:
            return self._specs[name]
        spec = self._specs[name] = self._users_spec(name)
        if spec and spec.has_location and spec.origin:
            is_package = spec.submodule_search_locations is not None
            self.add_file(spec.origin, name if is_package else name.rpartition(".")[0])
        return spec

    def _users_spec(self, name: str) -> ModuleSpec | None:
        parent = name.rpartition(".")[0]
        if parent:
            package = self.add_module(parent)
            folders = package.submodule_search_locations if package else None
            return libraries.find(name, list(folders)) if folders else None
        if not name or name == "__main__":
            return None
        spec = getattr(sys.modules.get(name), "__spec__", None) or libraries.find(name)
        if spec and libraries.is_users_spec(spec):
            return spec
        if spec:
            self.found.add(f"{name} {libraries.version(name)}")
        return None
