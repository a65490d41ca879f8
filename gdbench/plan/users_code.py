"""Loads the user's optimizers and problem definitions, each once for a sweep."""

import os
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gdbench import usercode
from gdbench.errors import InputError
from gdbench.optimizers import catalog

if TYPE_CHECKING:
    from gdbench.problems.custom import Definition

_LONGEST_SETTING = 16


class Defined(NamedTuple):
    """A user's definition of a problem, and where it came from."""

    definition: "Definition"
    source: usercode.Source


def identity(value: Any) -> Hashable:
    """Equal for equal settings. Users' tables and models are told apart as objects."""
    if isinstance(value, tuple) or _is_short_list(value):
        return tuple(map(identity, value))
    if isinstance(value, os.PathLike):
        return str(value)
    return value if isinstance(value, str | int | float | None) else id(value)


def _is_short_list(value: Any) -> bool:
    """Whether it is a setting such as [32, 16], and no table."""
    return isinstance(value, list) and len(value) <= _LONGEST_SETTING


class Labels:
    """Gives things the names that results show, so that two never share one."""

    def __init__(self) -> None:
        self._labels: dict[tuple[str, Hashable], str] = {}

    def of(self, name: str, given: Any) -> str:
        """`name`; or for a second thing of that name, its path or the name with a number."""
        key = name, identity(given)
        if key not in self._labels:
            taken = set(self._labels.values())
            paths = [str(given)] if isinstance(given, str | os.PathLike) else []
            spare = [name, *paths, f"{name} {sum(n == name for n, _ in self._labels) + 1}"]
            self._labels[key] = next(label for label in spare if label not in taken)
        return self._labels[key]


class UsersCode:
    """What one sweep has loaded. The next sweep reads the files again."""

    def __init__(self) -> None:
        # What was given is kept too, so that its id stays its own.
        self._optimizers: dict[Hashable, tuple[Any, catalog.Optimizer]] = {}
        self._problems: dict[Hashable, Defined] = {}
        self.optimizer_labels = Labels()

    def optimizer(self, given: Any) -> catalog.Optimizer:
        """The optimizer for a name, a file, an import path or an object."""
        if identity(given) not in self._optimizers:
            self._optimizers[identity(given)] = given, catalog.find(given)
        return self._optimizers[identity(given)][1]

    def problem(self, given: Any) -> Defined:
        """The definition itself, or the one that a file assigns to `problem`."""
        if identity(given) not in self._problems:
            self._problems[identity(given)] = _load(given)
        return self._problems[identity(given)]

    def own_optimizer(self, problem: Any) -> catalog.OwnOptimizer | None:
        """What takes the optimizer's place, if this `problem` updates its own weights."""
        if problem is None:
            return None
        from gdbench.problems.custom import SelfTraining

        definition = self.problem(problem).definition
        return definition.own_optimizer if isinstance(definition, SelfTraining) else None


def _load(given: Any) -> Defined:
    from gdbench.problems.custom import Definition

    source = usercode.Source()
    if isinstance(given, str | os.PathLike):
        names, source = usercode.load(Path(given))
        given = names.get("problem")
    if isinstance(given, type) or not isinstance(given, Definition):
        raise InputError(
            "problem must be a gdbench.Function, a gdbench.TorchModel or a gdbench.Loop, or a "
            "Python file that assigns one to the name `problem`."
        )
    return Defined(given, source)
