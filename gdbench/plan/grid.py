"""The settings of one combination of group options."""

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
from gdbench.plan.request import GROUPS, Axes, Settings, Spaced, length

BUDGETS = ("iterations", "epochs")
# A user's problem brings its own data, model and loss.
BUILT_IN_ONLY = ("dataset", "model", "reduction", "scale", "intercept", "l2", "validation")
_AUTO_RATES = 25


@dataclass
class Grid:
    """One combination of group options. `axes` has every setting, most with a single value."""

    axes: Axes
    kinds: dict[str, schema.Kind]
    optimizer: catalog.Optimizer

    @property
    def size(self) -> int:
        rates = self.axes["lr"]
        auto = _AUTO_RATES if isinstance(rates, list) and rates == ["auto"] else 1
        return auto * math.prod(map(length, self.axes.values()))

    def check(self, key: str, value: Any) -> Any:
        is_later = interpolation.is_template(value) or key not in self.kinds
        return value if is_later else self.kinds[key].check(key, value)


def make_grid(
    composer: Composer, chosen: list[tuple[str, str]], picks: Settings, axes: Axes
) -> tuple[Grid, set[str]]:
    """Also returns the keys that this combination has no use for."""
    settings, optimizer = _compose(composer, chosen, picks)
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
    for key in fixed.intersection(axes):
        raise InputError(f"Choose it with {key.removesuffix('.name')}=NAME, not with {key}.")
    everything: Axes = {key: [value] for key, value in (own | settings).items()}
    everything |= axes
    wanted = fixed.union(kinds, *(references(key, axis) for key, axis in everything.items()))
    kept = {key: axis for key, axis in everything.items() if key in wanted}
    return Grid(kept, kinds, optimizer), set(everything) - wanted


def _compose(
    composer: Composer, chosen: list[tuple[str, str]], picks: Settings
) -> tuple[Settings, catalog.Optimizer]:
    """A table or an optimizer that is no option of Hydra's takes the place of a stand-in."""
    named = {k: v for k, v in picks.items() if isinstance(v, str) and v in composer.options(k)}
    outside = {key: value for key, value in picks.items() if key not in named}
    stand_ins = {key: {"dataset": "file", "optimizer": "gd"}[key] for key in outside}
    composed, choices, _ = composer.compose(*chosen, *(named | stand_ins).items())
    settings = {key: value for key, value in composed.items() if not key.startswith("hydra.")}
    settings |= {group: choices[group] for group in GROUPS} | named
    if "dataset" in outside:
        settings["dataset.path"] = outside["dataset"]
    if "dataset.path" in settings:
        settings.setdefault("dataset.name", "file")
    for group in GROUPS:
        settings.setdefault(f"{group}.name", settings[group])
    given = outside.get("optimizer", settings["optimizer.name"])
    optimizer = catalog.find(given)
    if "optimizer" in outside:
        is_text = isinstance(given, str | os.PathLike)
        settings["optimizer"] = optimizer.name
        settings["optimizer.name"] = str(given) if is_text else optimizer.name
    return settings, optimizer


def references(key: str, axis: Sequence[Any] | Spaced) -> set[str]:
    """`key` and the keys that it mentions, if any of its values is a template."""
    if isinstance(axis, Spaced | range) or not any(map(interpolation.is_template, axis)):
        return set()
    return {key} | interpolation.mentioned(key, axis)


def _hyperparameter_kind(optimizer: catalog.Optimizer, key: str) -> schema.Kind:
    if not isinstance(optimizer, Rule):
        return schema.ANYTHING
    annotation = optimizer.hyperparameters[key.removeprefix("optimizer.")].annotation
    ranges: dict[Any, schema.Kind] = {Decay: schema.FRACTION, Amount: schema.AMOUNT}
    return ranges.get(annotation, schema.NUMBER) if typing.get_origin(annotation) else schema.NUMBER
