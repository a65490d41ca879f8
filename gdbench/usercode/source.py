"""Runs users' code as its own script would, and leaves the process as it was."""

import contextlib
import copy
import importlib
import os
import sys
import types
import weakref
from collections.abc import Iterator, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from gdbench.usercode import files, libraries
from gdbench.usercode.contents import fingerprint
from gdbench.usercode.imports import Imported

_SOURCES: "weakref.WeakSet[Source]" = weakref.WeakSet()


class _FreshLoader(SourceFileLoader):
    """Ignores cached bytecode, which misses an edit of the same length within a second."""

    def get_code(self, fullname: str) -> types.CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class _FreshFinder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and type(spec.loader) is SourceFileLoader and libraries.is_users_spec(spec):
            spec.loader = _FreshLoader(name, spec.loader.path)
        return spec


class Source:
    """Where some code came from: a file, or with no `path` the calling program.

    The code can import the modules beside its file, or in `folder`.

    The user's modules that the code imports are its own. They are in `sys.modules` only inside
    `surroundings`, so two files can each have a `config.py`, the next sweep reads an edited
    helper again, and the calling program keeps the modules that it imported itself.

    Attributes:
        modules: those modules, by name.
    """

    def __init__(self, path: Path | None = None, folder: Path | None = None) -> None:
        self.file = path.absolute() if path else None
        self._directory = self._first_directory = Path.cwd()
        folder = self.file.parent if self.file else folder
        self._folders = [str(folder)] if folder else []
        self._arguments = [str(self.file or folder)] if folder else None
        self.modules: dict[str, types.ModuleType] = {}
        # The calling program's modules that have a namesake beside the file.
        self._shadowed: list[str] = []
        self._is_entered = False
        self._read: set[str] = set()
        _SOURCES.add(self)

    def run(self) -> dict[str, Any]:
        """Run the file, and return its names."""
        assert self.file
        importlib.invalidate_caches()
        beside = {path.name.partition(".")[0] for path in self.file.parent.iterdir()}
        self._shadowed = _replaceable([n for n in list(sys.modules) if _top(n) in beside])
        self._shadowed = [name for name in self._shadowed if self._has_module(_top(name))]
        name = self.file.stem
        if not name.isidentifier() or (name in sys.modules and name not in self._shadowed):
            name = f"gdbench_user_{name.replace('.', '_')}"
        module = self.modules[name] = types.ModuleType(name)
        module.__file__ = str(self.file)
        with self.surroundings():
            code = compile(self.file.read_bytes(), self.file, "exec", dont_inherit=True)
            exec(code, vars(module))
            self._directory = Path.cwd()
        return vars(module)

    def _has_module(self, name: str) -> bool:
        return PathFinder.find_spec(name, self._folders) is not None

    @contextlib.contextmanager
    def surroundings(self) -> Iterator[None]:
        """Give the code its own modules, import path, arguments and working directory."""
        if self._is_entered:
            yield
            return
        directory, path, streams = Path.cwd(), sys.path[:], (sys.argv, sys.stdout, sys.stderr)
        os.chdir(self._directory)
        hidden = {
            n: sys.modules.pop(n) for n in {*self._shadowed, *self.modules} & set(sys.modules)
        }
        others = set(sys.modules)
        sys.modules.update(self.modules)
        sys.path[:0] = self._folders
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _FreshFinder)
        sys.argv = self._arguments or sys.argv
        self._is_entered = True
        try:
            yield
        finally:
            self._is_entered = False
            sys.meta_path.remove(_FreshFinder)
            new = [name for name in sys.modules.keys() - others if _top(name) not in others]
            self.modules = {name: sys.modules.pop(name) for name in _replaceable(new)}
            sys.modules.update(hidden)
            self._keep_folders(path)
            sys.argv, sys.stdout, sys.stderr = streams
            os.chdir(directory)

    def _keep_folders(self, path: list[str]) -> None:
        """Take what the code added to the import path as its own, and put `path` back."""
        added = [folder for folder in sys.path if folder not in path or folder in self._folders]
        # A library that extends the path as it is imported will not do so again.
        own = [folder for folder in added if libraries.is_users_file(str(folder))]
        self._folders = list(dict.fromkeys(str(Path(folder).absolute()) for folder in own))
        sys.path[:] = [*path, *(folder for folder in added if folder not in own)]

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """The surroundings, in which `digest` also learns of the files that the code reads."""
        with self.surroundings(), files.watching(self._read):
            yield

    def digest(self) -> str:
        """A hash of the file, the modules that it has imported or may, and the files it read."""
        imported = Imported()
        with self.surroundings():
            for module in self.modules.values():
                imported.add_file(getattr(module, "__file__", None) or "", module.__package__)
            read = {Path(name) for name in self._read if _is_data(name)}
            # Data in a folder of its own is read a file at a time, so the others count too.
            homes = [self._directory, *map(Path, self._folders)]
            folders = {p.parent for p in read if any(map(p.parent.parent.is_relative_to, homes))}
            folders = {f for f in folders if not any(h.is_relative_to(f) for h in homes)}
            return fingerprint(sorted(imported.found), sorted(read | folders))

    def without_modules(self) -> "Source":
        """A copy that has imported nothing yet, as at the start."""
        fresh = copy.copy(self)
        fresh.modules, fresh._directory = {}, self._first_directory
        return fresh

    def __getstate__(self) -> dict[str, Any]:
        """The file's own module stays behind: what is needed of it travels with the problem."""
        helpers = {name: module for name, module in self.modules.items() if module.__spec__}
        return vars(self) | {"modules": helpers, "_is_entered": False}


def every_source() -> list[Source]:
    """The sources that are in use."""
    return list(_SOURCES)


def _is_data(name: str) -> bool:
    is_system = name.startswith(("/proc/", "/sys/", "/dev/", "/etc/", "/usr/", sys.prefix + os.sep))
    is_code = name.endswith((".py", ".pyc"))
    return not (is_system or is_code) and libraries.is_users_file(name) and Path(name).is_file()


def _top(name: str) -> str:
    return name.partition(".")[0]


def _replaceable(names: list[str]) -> list[str]:
    """Those of these loaded modules that are the user's, and can be imported a second time."""
    tops = {name for name in names if "." not in name and not name.startswith("__")}
    own = {
        name
        for name in tops
        if type(module := sys.modules.get(name)) is types.ModuleType
        and (module.__spec__ or "__file__" in vars(module))
        and libraries.is_users_namespace(vars(module))
    }
    compiled = {
        _top(name)
        for name in names
        if _top(name) in own
        and isinstance(getattr(sys.modules.get(name), "__loader__", None), ExtensionFileLoader)
    }
    return [name for name in names if _top(name) in own - compiled]
