"""Makes the datasets and problems that settings name, each once."""

import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from gdbench import machine
from gdbench.data import bundled, generated
from gdbench.data.dataset import Dataset
from gdbench.plan.request import Settings
from gdbench.plan.users_code import Labels, UsersCode, identity
from gdbench.problems.builtin.design import Design
from gdbench.problems.builtin.supervised import Supervised
from gdbench.problems.custom import SelfTraining, define, require_cpu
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


class Inputs:
    """The problems of one sweep."""

    def __init__(self, code: UsersCode) -> None:
        self._code, self._labels = code, Labels()
        self._known: dict[Hashable, tuple[Any, Any]] = {}

    def _once(self, make: Callable[..., T], *arguments: Any) -> T:
        key = make, identity(arguments)
        if key not in self._known:
            # The arguments are kept, so that their ids stay theirs.
            self._known[key] = arguments, make(*arguments)
        made: T = self._known[key][1]
        return made

    def problem(self, settings: Settings) -> tuple[str, Problem]:
        """The name that results give the problem, and the problem."""
        if (given := settings["problem"]) is None:
            return self._built_in(settings)
        own = keys_of("optimizer", settings) if self._code.own_optimizer(given) else {}
        where = settings["device"], settings["validation"]
        problem = self._once(self._users, given, *where, tuple(own.items()))
        return self._labels.of(problem.name, given), problem

    def _users(
        self, given: Any, device: str, validation: float, arguments: tuple[tuple[str, Any], ...]
    ) -> Problem:
        definition, source = self._code.problem(given)
        if isinstance(definition, SelfTraining):
            definition = definition.with_arguments(dict(arguments))
        return define(definition, source, device, validation)

    def _built_in(self, settings: Settings) -> tuple[str, Problem]:
        require_cpu(settings["device"])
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
            *([settings["model.delta"]] if "model.delta" in settings else []),
        )
        machine.require_memory(
            problem.size * 4096.0, f"A model of {problem.size:,} weights", "Use a smaller one."
        )
        if settings["dataset"] != "file":
            return self._labels.of(settings["dataset"], None), problem
        table = own["path"]
        name = Path(table).name if isinstance(table, str | os.PathLike) else "data"
        return self._labels.of(name, table), problem


def _dataset(name: str, own: tuple[tuple[str, Any], ...]) -> Dataset:
    if isinstance(made := dict(own).get("path"), Dataset):
        return made
    if name in _BUILT_IN:
        return _BUILT_IN[name](**dict(own))
    from gdbench.data import sources

    return sources.pair(**dict(own)) if name == "pair" else sources.read(**dict(own))
