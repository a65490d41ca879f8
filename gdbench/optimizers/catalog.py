"""Finds an optimizer by its name."""

import dataclasses
import functools
import importlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gdbench import usercode
from gdbench.errors import InputError, unknown
from gdbench.hashing import fingerprint
from gdbench.optimizers.rule import Rule, rule

_USER_FOLDERS = (Path(), Path("optimizers"))


@dataclass(frozen=True)
class TorchClass:
    """A class of torch.optim's kind. It runs on PyTorch problems only."""

    cls: Any

    @property
    def name(self) -> str:
        return str(self.cls.__name__)

    @property
    def source(self) -> str:
        return usercode.source_of(self.cls)

    def identity(self, hyperparameters: Mapping[str, Any]) -> str:
        """A hash of the class's code and its settings."""
        return fingerprint(
            (self.name, self.source, {k: str(v) for k, v in hyperparameters.items()})
        )

    @functools.cached_property
    def defaults(self) -> dict[str, Any]:
        parameters = inspect.signature(self.cls).parameters.items()
        return {k: p.default for k, p in parameters if k != "lr" and p.default is not p.empty}


Optimizer = Rule | TorchClass


@functools.cache
def built_in_names() -> list[str]:
    return sorted(path.stem for path in (Path(__file__).parent / "rules").glob("[a-z]*.py"))


def user_file(name: str) -> Path | None:
    candidates = [folder / f"{name.removesuffix('.py')}.py" for folder in _USER_FOLDERS]
    return next((path for path in candidates if path.is_file()), None)


def names() -> list[str]:
    return sorted({*built_in_names(), *(path.stem for path in Path("optimizers").glob("[!_]*.py"))})


@functools.cache
def _from_file(path: Path, source: bytes) -> Optimizer:
    found, _ = usercode.load(path)
    rules = [value for value in found.values() if isinstance(value, Rule)]
    named = found.get(path.stem)
    if isinstance(named, Rule) or len(rules) == 1:
        chosen = named if isinstance(named, Rule) else rules[0]
        return dataclasses.replace(chosen, source=source.hex())
    if isinstance(found.get("optimizer"), type):
        return TorchClass(found["optimizer"])
    raise InputError(f"{path} must define one function marked @gdbench.rule.")


def find(name: Any) -> Optimizer:
    """By name, file or `torch.optim.Name`; or the rule, function or class itself."""
    if isinstance(name, Rule):
        return name
    if isinstance(name, type):
        return TorchClass(name)
    if callable(name):
        return rule(name)
    name = str(name)
    if name in built_in_names():
        found: Rule = getattr(importlib.import_module(f"gdbench.optimizers.rules.{name}"), name)
        return found
    if name.startswith("torch.optim."):
        optim = usercode.import_torch().optim
        classes = {f"torch.optim.{k}": v for k, v in vars(optim).items() if isinstance(v, type)}
        if name not in classes:
            raise unknown("optimizer", name, classes)
        return TorchClass(classes[name])
    path = user_file(name)
    if path is None:
        raise unknown("optimizer", name, names())
    return _from_file(path.absolute(), path.read_bytes())
