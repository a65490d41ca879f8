"""Hashes objects by all that they reach: values, the user's code, and the files that it names."""

import copyreg
import logging
import os
import sys
import types
import uuid
from pathlib import Path, PurePath
from typing import Any

import xxhash

from gdbench.usercode import files, imports, libraries, values

_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})
# Code that uses one of these names may read any name of its own module, or of another.
_READS_GLOBALS = frozenset({"globals", "eval", "exec"})
_READS_ATTRIBUTES = _READS_GLOBALS | {"getattr", "vars", "__dict__", "attrgetter", "getmembers"}
# What Python adds to a class, some of it only on first use.
_BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "__module__", "__doc__", "__slotnames__", "__firstlineno__"}
    | {"__annotations__", "__annotate_func__", "__annotations_cache__", "__dataclass_fields__"}
    | {"_abc_impl", "__orig_bases__", "__parameters__"}
)
log = logging.getLogger("gdbench")


def fingerprint(*objects: object) -> str:
    """A hash that changes whenever what these objects compute may have.

    It covers their values, the user's code that they reach with its globals and closures, the
    modules that this code imports, and the files that it names. Installed libraries count by
    name and version. If some part cannot be read, the hash is random, so that nothing is reused.
    """
    walk = _Walk()
    try:
        return walk.digest(objects)
    except Exception as error:
        log.info("Trials will not be reused, as a change could go unseen: %s", error)
        return uuid.uuid4().hex


def generators(*objects: object) -> list[Any]:
    """The generators of random numbers that these objects reach, but not the global ones."""
    walk = _Walk()
    try:
        walk.add_all(objects)
    except Exception as error:
        log.debug("The search for generators ended early: %s", error)
    return walk.generators


class _Walk:
    def __init__(self) -> None:
        self.generators: list[Any] = []
        self._hash = xxhash.xxh3_128()
        # Each object is kept with its number, so that its id stays its own.
        self._seen: dict[int, tuple[int, object]] = {}
        self._imported = imports.Imported()
        self._modules: list[tuple[types.ModuleType, set[str]]] = []
        self._names: set[str] = set()
        self._files = files.Named()

    def digest(self, objects: tuple[object, ...]) -> str:
        self.add_all(objects)
        self._write(
            sorted(self._imported.found), self._files.stamps(), libraries.changed_defaults()
        )
        return self._hash.hexdigest()

    def add_all(self, objects: tuple[object, ...]) -> None:
        """Add the objects, then those attributes of the user's modules that their code names."""
        self.add(objects)
        while wanted := [
            (module, added, name)
            for module, added in self._modules
            for name in sorted(vars(module).keys() - added)
            if not name.startswith("__")
            and (name in self._names or self._names & _READS_ATTRIBUTES)
        ]:
            for module, added, name in wanted:
                added.add(name)
                self._write(name)
                self.add(vars(module)[name])

    def _write(self, *atoms: object) -> None:
        self._hash.update(ascii(atoms).encode())

    def add(self, value: Any) -> None:
        kind = type(value)
        if kind is bytes or kind is bytearray:
            self._write(kind.__name__, xxhash.xxh3_128_hexdigest(value))
        elif kind in _ATOMS:
            self._write(value)
            if kind is str:
                self._files.texts.add(value)
        elif kind is tuple:
            self._add_items(value)
        elif id(value) in self._seen:
            self._write("again", self._seen[id(value)][0])
        else:
            self._seen[id(value)] = len(self._seen), value
            self._add_object(value)

    def _add_items(self, items: list[Any] | tuple[Any, ...]) -> None:
        self._write(type(items).__name__, len(items))
        if set(map(type, items)) <= {int, float}:
            self._write(items)
        else:
            for item in items:
                self.add(item)

    def _add_object(self, value: Any) -> None:
        kind = type(value)
        if kind is list:
            self._add_items(value)
        elif kind is dict:
            self._write("dict", len(value))
            for key, item in list(value.items()):
                (self._write if type(key) is str else self.add)(key)
                self.add(item)
        elif kind in (set, frozenset):
            self._write("set")
            self._add_items(sorted(value, key=_rank))
        elif isinstance(value, types.ModuleType):
            self._add_module(value)
        elif isinstance(value, type):
            self._add_class(value)
        elif kind is types.FunctionType:
            self._add_function(value)
        elif kind is types.CodeType:
            self._add_code(value)
        elif isinstance(value, PurePath):
            self.add(("path", str(value)))
        elif (chunks := values.array_bytes(value)) is not None:
            self.add(values.array_form(value))
            for chunk in chunks:
                self._hash.update(chunk)
        elif (parts := values.parts(value)) is not None:
            self.add((kind, parts))
        else:
            self._add_pickled(value)

    def _add_pickled(self, value: Any) -> None:
        kind = type(value)
        if values.is_generator(value):
            self.generators.append(value)
        reducer = copyreg.dispatch_table.get(kind)
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # It goes by its name, as a cached function does.
            self._add_name(getattr(value, "__module__", None) or kind.__module__, reduced)
            self.add(getattr(value, "__wrapped__", None))
        else:
            self.add((*reduced[:3], *(items and list(items) for items in reduced[3:5])))
        if not libraries.is_installed(kind):  # Its own way of pickling may leave something out.
            self.add((kind, getattr(value, "__dict__", None)))

    def _add_name(self, module: str, name: str) -> None:
        self._write(module, name)
        self._imported.add_module(module)

    def _add_module(self, module: types.ModuleType) -> None:
        if libraries.is_users_namespace(vars(module)):
            self._modules.append((module, set()))
            self._add_file_of(vars(module))
        else:
            self._add_name(module.__name__, "")

    def _add_file_of(self, names: dict[str, Any]) -> None:
        if isinstance(file := names.get("__file__"), str):
            self._files.homes.add(Path(file).absolute().parent)
            # The calling script also holds the sweep's settings, which may change freely.
            if names.get("__name__") != "__main__":
                self._imported.add_file(file, names.get("__package__"))

    def _add_class(self, kind: type) -> None:
        if libraries.is_installed(kind):
            self._add_name(str(kind.__module__), kind.__qualname__)
        else:
            own = {name: part for name, part in vars(kind).items() if name not in _BOOKKEEPING}
            self._write(kind.__name__)
            self.add((type(kind), kind.__bases__, own))

    def _add_code(self, code: types.CodeType) -> None:
        self._write(code.co_code, code.co_exceptiontable, code.co_names, code.co_varnames)
        self._write(code.co_argcount, code.co_kwonlyargcount, code.co_flags)
        for constant in code.co_consts:
            (self._write if type(constant) is str else self.add)(constant)

    def _add_function(self, function: types.FunctionType) -> None:
        names, code, cells = function.__globals__, function.__code__, _closure(function)
        if libraries.is_users_namespace(names):
            self._add_code(code)
            self._add_file_of(names)
            uses = imports.uses(code)
            self._add_uses(uses, names)
            self._files.add_code(uses, {n: names[n] for n in uses.globals & names.keys()} | cells)
        else:
            self._add_name(names["__name__"], code.co_qualname)
            if libraries.is_installed(function):
                return
        self.add((cells, function.__defaults__, function.__kwdefaults__, vars(function)))

    def _add_uses(self, uses: imports.Uses, names: dict[str, Any]) -> None:
        self._names |= uses.names | uses.texts
        public = {name for name in names if not name.startswith("__")}
        read = public if uses.globals & _READS_GLOBALS else uses.globals & names.keys()
        self.add({name: names[name] for name in sorted(read - {"__file__"})})
        if uses.names & {"environ", "getenv"}:
            self._write(sorted((name, os.environ[name]) for name in uses.texts & set(os.environ)))
        for name in imports.absolute(uses.imports, names.get("__package__")):
            is_users = self._imported.add_module(name) or name == "__main__"
            if is_users and name in sys.modules:
                self.add(sys.modules[name])


def _closure(function: types.FunctionType) -> dict[str, Any]:
    """The variables that it closes over, but for those that have no value yet."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}


def _rank(member: object) -> str:
    """Orders a set's members in the same way in every process."""
    return ascii(member) if type(member) in _ATOMS else _Walk().digest((member,))
