"""The settings of one combination of group options."""

import inspect
import math
import os
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gdbench.errors import InputError, unknown
from gdbench.optimizers import catalog
from gdbench.optimizers.rule import Amount, Decay, Rule
from gdbench.plan import interpolation, schema
from gdbench.plan.compose import Composer, built_in_options, own_keys
from gdbench.plan.request import GROUPS, Axes, Listed, Settings, Spaced, length
from gdbench.plan.users_code import UsersCode

BUDGETS = ("iterations", "epochs")
_AUTO_RATES = 25
# The option that is composed in the place of a table, or of an optimizer that Hydra does not know.
_STAND_INS = {"dataset": "file", "optimizer": "gd"}


@dataclass
class Grid:
    """One combination of group options. `axes` has every setting, most with a single value."""

    axes: Axes
    kinds: dict[str, schema.Kind]
    optimizer: catalog.Optimizer

    @property
    def size(self) -> int:
        """About how many trials it has."""
        rates = self.axes["lr"]
        auto = _AUTO_RATES if isinstance(rates, list) and rates == ["auto"] else 1
        return auto * math.prod(map(length, self.axes.values()))

    def check(self, key: str, value: Any) -> Any:
        """The value in its one spelling. A template is checked once it has been resolved."""
        if value is inspect.Parameter.empty:
            raise InputError(f"Give {key}=VALUE: that argument of the loop has no default.")
        is_later = interpolation.is_template(value) or key not in self.kinds
        return value if is_later else self.kinds[key].check(key, value)


def make_grid(
    composer: Composer, code: UsersCode, chosen: list[tuple[str, str]], picks: Settings, axes: Axes
) -> tuple[Grid, set[str]]:
    """The grid of these `picks` from the groups, and the keys that it has no use for.

    `chosen` names the experiment, if there is one.
    """
    settings, optimizer = _compose(composer, code, chosen, picks)
    own = {f"optimizer.{key}": value for key, value in optimizer.defaults.items()}
    kinds = {key: _hyperparameter_kind(optimizer, key) for key in own}
    for group in ("dataset", "model", "schedule"):
        name = settings[f"{group}.name"]
        if name not in built_in_options(group):
            raise unknown(f"{group}.name", name, built_in_options(group))
        own |= own_keys(group, name)
    for key, kind in schema.SCHEMA.items():
        if key in own or key == "schedule.warmup" or key.partition(".")[0] not in GROUPS:
            kinds[key] = schema.BY_OPTION.get((settings["dataset.name"], key), kind)

    fixed = {*GROUPS, *picks, *(f"{group}.name" for group in GROUPS)}
    if clashes := sorted(fixed.intersection(axes)):
        key = clashes[0]
        raise InputError(f"Choose it with {key.removesuffix('.name')}=NAME, not with {key}.")
    everything: Axes = {key: [value] for key, value in (own | settings).items()}
    everything |= {key: _meant(axis, own.get(key)) for key, axis in axes.items()}
    wanted = fixed.union(kinds, *(references(key, axis) for key, axis in everything.items()))
    kept = {key: axis for key, axis in everything.items() if key in wanted}
    return Grid(kept, kinds, optimizer), set(everything) - wanted


def _meant(axis: Sequence[Any] | Spaced, default: Any) -> Sequence[Any] | Spaced:
    """A flat list from Python is one value, where the setting's default is a list too."""
    if isinstance(axis, Listed) and isinstance(default, list | tuple) and axis.is_flat:
        return [list(axis)]
    return axis


def _compose(
    composer: Composer, code: UsersCode, chosen: list[tuple[str, str]], picks: Settings
) -> tuple[Settings, catalog.Optimizer]:
    named = {k: v for k, v in picks.items() if isinstance(v, str) and v in composer.options(k)}
    outside = {key: value for key, value in picks.items() if key not in named}
    stand_ins = {key: _STAND_INS[key] for key in outside}
    composed, choices, _ = composer.compose(*chosen, *(named | stand_ins).items())
    settings = {key: value for key, value in composed.items() if not key.startswith("hydra.")}
    settings |= {group: choices[group] for group in GROUPS} | named
    if "dataset" in outside:
        settings["dataset.path"] = outside["dataset"]
    if "optimizer" in outside:  # The stand-in's own keys are not this optimizer's.
        of_stand_in = composer.compose(("optimizer", _STAND_INS["optimizer"])).settings
        own = [key for key in of_stand_in if key.startswith("optimizer.")]
        settings = {key: value for key, value in settings.items() if key not in own}
    if "dataset.path" in settings:
        settings.setdefault("dataset.name", "file")
    for group in GROUPS:
        settings.setdefault(f"{group}.name", settings[group])
    given = outside.get("optimizer", settings["optimizer.name"])
    optimizer = given if isinstance(given, catalog.OwnOptimizer) else code.optimizer(given)
    if "optimizer" in outside:
        # Results show the short name, and a command needs what was given.
        settings["optimizer"] = code.optimizer_labels.of(optimizer.name, given)
        settings["optimizer.name"] = str(given) if isinstance(given, os.PathLike) else given
        if optimizer is given and isinstance(given, catalog.OwnOptimizer):
            settings["optimizer"] = settings["optimizer.name"] = given.name
    return settings, optimizer


def references(key: str, axis: Sequence[Any] | Spaced) -> set[str]:
    """`key` and the keys that it mentions, if any of its values is a template."""
    if isinstance(axis, Spaced | range) or not any(map(interpolation.is_template, axis)):
        return set()
    return {key} | interpolation.mentioned(key, axis)


def _hyperparameter_kind(optimizer: catalog.Optimizer, key: str) -> schema.Kind:
    name = key.removeprefix("optimizer.")
    if not isinstance(optimizer, Rule):
        return schema.like(optimizer.defaults[name])
    annotation = optimizer.hyperparameters[name].annotation
    ranges: dict[Any, schema.Kind] = {Decay: schema.FRACTION, Amount: schema.AMOUNT}
    return ranges.get(annotation, schema.NUMBER) if typing.get_origin(annotation) else schema.NUMBER
