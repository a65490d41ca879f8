"""Loads the datasets and problems that settings name, each once."""

import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from gdbench import machine, usercode
from gdbench.data import bundled, generated
from gdbench.data.dataset import Dataset
from gdbench.errors import InputError
from gdbench.plan.request import Settings
from gdbench.problems.builtin.design import Design
from gdbench.problems.builtin.supervised import Supervised
from gdbench.problems.custom import Definition, define
from gdbench.problems.problem import Problem

T = TypeVar("T")
_BUILT_IN: dict[str, Callable[..., Dataset]] = {
    "line": generated.line,
    "noisy_line": generated.noisy_line,
    "synthetic": generated.synthetic,
    "xor": generated.xor,
    "diabetes": bundled.diabetes,
    "breast_cancer": bundled.breast_cancer,
    "digits": bundled.digits,
}


def keys_of(group: str, settings: Settings) -> Settings:
    """A group's own keys, without the group's name in front."""
    prefix = f"{group}."
    own = {key[len(prefix) :]: value for key, value in settings.items() if key.startswith(prefix)}
    return {key: value for key, value in own.items() if key != "name"}


def identity(value: Any) -> Hashable:
    """Users' tables and models are told apart as objects."""
    if isinstance(value, tuple):
        return tuple(map(identity, value))
    if isinstance(value, os.PathLike):
        return str(value)
    return value if isinstance(value, str | int | float | None) else id(value)


class Inputs:
    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Any, Any]] = {}
        self._labels: dict[tuple[str, Hashable], str] = {}

    def _once(self, make: Callable[..., T], *arguments: Any) -> T:
        key = make, identity(arguments)
        if key not in self._known:
            # The arguments are kept, so that their ids stay theirs.
            self._known[key] = arguments, make(*arguments)
        made: T = self._known[key][1]
        return made

    def problem(self, settings: Settings) -> tuple[str, Problem]:
        """The name that results give it, and the problem."""
        if settings["problem"] is not None:
            custom = self._once(
                _custom, settings["problem"], settings["device"], settings["validation"]
            )
            return self._label(custom.name, settings["problem"]), custom
        if settings["device"] != "cpu":
            raise InputError("device applies to PyTorch problems; the built-in models use the CPU.")
        own = keys_of("dataset", settings)
        dataset = self._once(_dataset, settings["dataset.name"], tuple(own.items()))
        preparation = (settings[key] for key in ("scale", "intercept", "validation"))
        problem = self._once(
            Supervised,
            self._once(Design, dataset, *preparation),
            settings["model.name"],
            settings.get("model.hidden", ()),
            settings.get("model.activation", "tanh"),
            settings["reduction"],
            settings["l2"],
        )
        machine.require_memory(
            problem.size * 4096.0, f"A model of {problem.size:,} weights", "Use a smaller one."
        )
        if settings["dataset"] != "file":
            return self._label(settings["dataset"], None), problem
        table = own["path"]
        name = Path(table).name if isinstance(table, str | os.PathLike) else "data"
        return self._label(name, table), problem

    def _label(self, name: str, source: Any) -> str:
        """A second source of the same name goes by its path, or by a number."""
        key = name, identity(source)
        if key not in self._labels:
            taken = set(self._labels.values())
            paths = [str(source)] if isinstance(source, str | os.PathLike) else []
            spare = [name, *paths, f"{name} {sum(n == name for n, _ in self._labels) + 1}"]
            self._labels[key] = next(label for label in spare if label not in taken)
        return self._labels[key]


def _dataset(name: str, own: tuple[tuple[str, Any], ...]) -> Dataset:
    if isinstance(made := dict(own).get("path"), Dataset):
        return made
    if name in _BUILT_IN:
        return _BUILT_IN[name](**dict(own))
    from gdbench.data import sources

    return sources.pair(**dict(own)) if name == "pair" else sources.read(**dict(own))


def _custom(given: Any, device: str, validation: float) -> Problem:
    source = usercode.Source()
    if isinstance(given, str | os.PathLike):
        names, source = usercode.load(Path(given))
        given = names.get("problem")
    if not isinstance(given, Definition):
        raise InputError(
            "problem must be a gdbench.Function, a gdbench.TorchModel or a gdbench.Loop, or a "
            "Python file that assigns one to the name `problem`."
        )
    return define(given, source, device, validation)
