"""Finds an optimizer by its name, its file or its import path."""

import contextlib
import dataclasses
import functools
import importlib
import inspect
import logging
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gdbench import usercode
from gdbench.errors import InputError, unknown
from gdbench.optimizers.rule import Rule, rule

_USER_FOLDERS = (Path(), Path("optimizers"))
# A line that marks a rule, or that gives a class (and no instance) the name `optimizer`.
_DEFINITION = re.compile(
    rb"^(@|\w+ *= *)(\w+\.)*rule\b|^optimizer *= *((\w+\.)?partial\(|lambda|[\w.]+\s*(#|$))"
    rb"|^(class|def) optimizer\b|^from .*\bas optimizer\b",
    re.MULTILINE,
)
log = logging.getLogger("gdbench")


@dataclass(frozen=True)
class TorchClass:
    """A class of torch.optim's kind, or a function of `params` and `lr` that makes an instance."""

    cls: Any
    source: usercode.Source = field(default_factory=usercode.Source, compare=False)

    @property
    def name(self) -> str:
        """What results call it."""
        return str(getattr(getattr(self.cls, "func", self.cls), "__name__", "optimizer"))

    def surroundings(self) -> contextlib.AbstractContextManager[None]:
        """Entered whenever its code runs, so that it finds the modules beside its file."""
        return self.source.surroundings()

    @functools.cached_property
    def _code(self) -> str:
        with self.surroundings():
            return usercode.fingerprint(self.cls, self.source.digest())

    def identity(self, hyperparameters: Mapping[str, Any]) -> str:
        """A hash of the class's code and its settings."""
        return usercode.fingerprint(self._code, sorted(hyperparameters.items()))

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        """The keywords that become settings."""
        parameters = inspect.signature(self.cls).parameters.items()
        return {k: p.default for k, p in parameters if k != "lr" and p.default is not p.empty}


@dataclass(frozen=True, eq=False)
class OwnOptimizer:
    """Stands for the optimizer inside a problem that updates its own weights.

    Attributes:
        defaults: the problem's own arguments; `inspect.Parameter.empty` where one must be given.
    """

    defaults: dict[str, Any]
    name: str = "loop"

    def surroundings(self) -> contextlib.AbstractContextManager[None]:
        """It has no code apart from the problem's."""
        return contextlib.nullcontext()

    def identity(self, hyperparameters: Mapping[str, Any]) -> str:
        """A hash of the arguments."""
        return usercode.fingerprint(sorted(hyperparameters.items()))


Optimizer = Rule | TorchClass | OwnOptimizer


@functools.cache
def built_in_names() -> list[str]:
    """The rules that come with gdbench."""
    return sorted(path.stem for path in (Path(__file__).parent / "rules").glob("[a-z]*.py"))


def built_in(name: str) -> Rule:
    """gdbench's own rule of this name, whatever files the user has."""
    found: Rule = getattr(importlib.import_module(f"gdbench.optimizers.rules.{name}"), name)
    return found


def user_file(name: str) -> Path | None:
    """The user's file that this name stands for, if there is one."""
    candidates = [folder / f"{name.removesuffix('.py')}.py" for folder in _USER_FOLDERS]
    return next((path for path in candidates if path.is_file()), None)


def names() -> list[str]:
    """The built-in rules, and the files in the user's optimizers/."""
    return sorted({*built_in_names(), *(path.stem for path in Path("optimizers").glob("[!_]*.py"))})


def find(given: Any) -> Rule | TorchClass:
    """The optimizer for a name, a file, an import path, or the rule, function or class itself.

    The user's code is read afresh at each call.
    """
    if isinstance(given, Rule) or callable(given):
        return _from_object(given, usercode.Source())
    name = str(given)
    path = user_file(name)
    if name in built_in_names():
        # A script that only shares the name must not be run.
        if path and _DEFINITION.search(path.read_bytes()):
            log.info("optimizer=%s is your %s, and not the built-in rule.", name, path)
            return _from_file(path)
        if path:
            log.warning("optimizer=%s is the built-in rule: %s has no @gdbench.rule.", name, path)
        return built_in(name)
    if path:
        return _from_file(path)
    if name.endswith(".py"):
        raise InputError(f"There is no file {name}.")
    if re.fullmatch(r"\w+([.:]\w+)+", name):
        return _from_import_path(name)
    raise unknown("optimizer", name, names())


def _from_file(path: Path) -> Rule | TorchClass:
    found, source = usercode.load(path)
    rules = [value for value in found.values() if isinstance(value, Rule)]
    if isinstance(named := found.get(path.stem), Rule):
        return _from_object(named, source)
    if len(rules) == 1:
        return _from_object(rules[0], source)
    if callable(found.get("optimizer")):
        return _from_object(found["optimizer"], source)
    raise InputError(
        f"{path} must define one function marked @gdbench.rule, or give a torch.optim class "
        "the name `optimizer`."
    )


def _from_import_path(name: str) -> Rule | TorchClass:
    parent, _, last = name.replace(":", ".").rpartition(".")
    if name.startswith("torch."):
        usercode.import_torch()
    source = usercode.Source(folder=Path.cwd())
    try:
        with source.surroundings():
            owner = pkgutil.resolve_name(parent)
            found = getattr(owner, last, None)
    except usercode.FAILURES as error:
        reason = usercode.explain(error)
        raise InputError(f"optimizer={name} cannot be imported. {reason}") from None
    if not (isinstance(found, Rule) or callable(found)):
        members = vars(owner).items()
        offered = [key for key, value in members if isinstance(value, Rule) or _has_step(value)]
        raise unknown("optimizer", name, [f"{parent}.{key}" for key in offered])
    return _from_object(found, source)


def _has_step(value: object) -> bool:
    return isinstance(value, type) and hasattr(value, "step") and hasattr(value, "zero_grad")


def _from_object(given: Any, source: usercode.Source) -> Rule | TorchClass:
    if isinstance(given, Rule):
        if not given.is_users:
            return given
        # A copy is traced again, and so sees the constants and helpers as they are now.
        fresh = dataclasses.replace(given, source=source)
        _ = fresh.program
        return fresh
    if isinstance(given, type):
        if not _has_step(given):
            raise InputError(f"{given.__name__} is no optimizer of torch.optim's kind.")
        return TorchClass(given, source)
    try:
        first = next(iter(inspect.signature(given).parameters), None)
    except ValueError:
        raise InputError(f"{given!r} is neither a rule nor a torch.optim class.") from None
    if first in ("params", "parameters"):
        return TorchClass(given, source)
    return _from_object(rule(given), source)
