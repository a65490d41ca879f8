"""Turns a request into validated grids, without loading any data."""

import itertools
import math
import os
import typing
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Glob

from gdbench import machine
from gdbench.errors import InputError, unknown
from gdbench.optimizers import catalog
from gdbench.optimizers.rule import Amount, Decay, Rule
from gdbench.plan import interpolation, overrides, schema
from gdbench.plan.compose import Composer, built_in_options, composer_for, own_keys
from gdbench.plan.request import GROUPS, OPTIONS, READING, Axes, Request, Settings, Spaced, length

BUDGETS = ("iterations", "epochs")
# A user's problem brings its own data, model and loss.
BUILT_IN_ONLY = ("dataset", "model", "reduction", "scale", "intercept", "l2", "validation")
_AUTO_RATES, _BYTES_A_TRIAL = 25, 10_000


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


@dataclass
class Outline:
    """A valid request: its grids, and the options that hold for all of them.

    `launching` has the overrides that configure a Hydra launcher; none if this process does it all.
    """

    request: Request
    grids: list[Grid]
    options: Settings
    launching: list[str]


def outline(request: Request) -> Outline:
    composer = composer_for(request.config_dir)
    asked = dict(request.axes)
    if not set(asked) - set(OPTIONS):
        asked["experiment"] = ["showcase"]
    if set(BUDGETS) <= set(asked) and list(asked["epochs"]) != [None]:
        raise InputError("Give the budget as iterations or as epochs, not both.")
    experiments = _choices(composer, "experiment", asked.pop("experiment", [None]))
    grids = [grid for name in experiments for grid in _grids(composer, name, asked)]
    _refuse_unused(set(asked) - {key for grid in grids for key in grid.axes}, grids, composer)

    options = _options(grids[0])
    for override in request.hydra:
        key, _, folder = override.partition("=")
        if key in ("hydra.sweep.dir", "hydra.run.dir") and not options["out"]:
            options["out"] = interpolation.resolve({"out": folder}).get("out", folder)
    for grid in grids:
        grid.axes = {key: axis for key, axis in grid.axes.items() if key not in OPTIONS}
    refuse_size(sum(grid.size for grid in grids), options["max_trials"])
    checked: dict[tuple[str, int, int], tuple[Any, list[Any]]] = {}
    for grid in grids:
        for key, axis in grid.axes.items():
            shared = key, id(axis), id(grid.kinds.get(key))
            if shared not in checked:
                checked[shared] = axis, [grid.check(key, value) for value in axis]
            grid.axes[key] = checked[shared][1]
    return Outline(request, grids, options, _launching(composer, request, experiments[0]))


def advice_outline(request: Request) -> Outline:
    """Several seeds, and the classic optimizers unless the user asks about a setting."""
    usual: Axes = {"seed": range(3)}
    if not any(key.split(".")[0] in ("experiment", "lr", "optimizer") for key in request.axes):
        usual["optimizer"] = ["gd", "momentum", "nesterov", "adagrad", "rmsprop", "adam"]
    return replace(outline(replace(request, axes=usual | request.axes)), request=request)


def _launching(composer: Composer, request: Request, experiment: str | None) -> list[str]:
    chosen = [("experiment", experiment)] if experiment else []
    named = [o.split("=")[-1] for o in request.hydra if o.startswith("hydra/launcher=")]
    launcher = named[-1] if named else composer.compose(*chosen).choices["hydra/launcher"]
    if launcher not in (installed := composer.options("hydra/launcher")):
        raise InputError(
            f"hydra/launcher={launcher} is not installed. These are: {', '.join(installed)}. "
            "gdbench's extras [joblib] and [slurm] add more."
        )
    return (
        []
        if launcher == "basic"
        else [*(f"+experiment={name}" for _, name in chosen), *request.hydra]
    )


def refuse_size(trials: int, most: int) -> None:
    if trials > most:
        raise InputError(
            f"This sweep has {trials:,} trials, and max_trials is {most:,}. "
            "Use fewer values, or raise max_trials."
        )
    machine.require_memory(trials * _BYTES_A_TRIAL, f"A sweep of {trials:,} trials", "Split it.")


def _options(grid: Grid) -> Settings:
    for key in OPTIONS:
        if length(grid.axes[key]) > 1:
            raise InputError(f"{key} holds for the whole sweep, and cannot be swept.")
    first = {key: next(iter(axis)) for key, axis in grid.axes.items()}
    options = {key: first[key] for key in OPTIONS}
    wanted = set().union(*(interpolation.mentioned(k, [v]) for k, v in options.items()))
    options |= interpolation.resolve({k: v for k, v in first.items() if k in wanted} | options)
    return {key: schema.SCHEMA[key].check(key, options[key]) for key in OPTIONS}


def _choices(composer: Composer, group: str, axis: Sequence[Any] | Spaced) -> list[Any]:
    options, values = composer.options(group), list(itertools.islice(axis, 10_000))
    if isinstance(values[0], Glob):
        # `pair` and `file` cannot run without paths.
        values = values[0].filter([name for name in options if name not in ("pair", "file")])
        if not values:
            raise InputError(f"No {group} matches that glob. There are: {', '.join(options)}")
    for value in values:
        if group == "dataset" and isinstance(value, str):
            known = value in options or Path(value).exists()
            if not known and Path(value).suffix:
                raise InputError(f"There is no file {value}.")
        elif group == "optimizer" and isinstance(value, str):
            known = value in options or "." in value or catalog.user_file(value) is not None
        else:
            is_object = group in ("dataset", "optimizer") and not isinstance(
                value, int | float | None
            )
            known = is_object or value in options or (group == "experiment" and value is None)
        if not known:
            raise unknown(group, value, options)
    return values


def _grids(composer: Composer, experiment: str | None, asked: Axes) -> Iterator[Grid]:
    chosen = [("experiment", experiment)] if experiment else []
    axes = overrides.parse(composer.compose(*chosen).sweep).axes | asked
    for key, other in (BUDGETS, BUDGETS[::-1]):
        if key in asked and other not in asked:
            axes[other] = [composer.compose().settings[other]]
    if any(value is not None for value in axes.get("problem", ())):
        for key in (key for key in asked if key.split(".")[0] in BUILT_IN_ONLY):
            raise InputError(f"{key} does not apply to your own problem, which defines its loss.")
    groups = {
        key: _choices(composer, key, axes.pop(key)) for key in list(axes) if composer.is_group(key)
    }
    grids, stray = [], set()
    for combination in itertools.product(*groups.values()):
        grid, unused = _grid(composer, chosen, dict(zip(groups, combination, strict=True)), axes)
        grids.append(grid)
        stray |= unused
    # An experiment's keys for one option lapse when the user picks another.
    stray -= {key for key in stray if experiment and key.split(".")[0] in asked}
    _refuse_unused(stray - set(asked) - {key for g in grids for key in g.axes}, grids, composer)
    return iter(grids)


def _grid(
    composer: Composer, chosen: list[tuple[str, str]], picks: Settings, axes: Axes
) -> tuple[Grid, set[str]]:
    """Also returns the keys that this combination has no use for."""
    named = {k: v for k, v in picks.items() if isinstance(v, str) and v in composer.options(k)}
    outside = {key: value for key, value in picks.items() if key not in named}
    stand_ins = {key: {"dataset": "file", "optimizer": "gd"}[key] for key in outside}
    composed, choices, _ = composer.compose(*chosen, *(named | stand_ins).items())
    settings = {key: value for key, value in composed.items() if not key.startswith("hydra.")}
    settings |= {group: choices[group] for group in GROUPS} | named
    if "dataset" in outside:
        settings["dataset.path"] = outside["dataset"]
    for group in GROUPS:
        settings.setdefault(
            f"{group}.name",
            "file" if "dataset.path" in settings and group == "dataset" else settings[group],
        )
    optimizer = catalog.find(outside.get("optimizer", settings["optimizer.name"]))
    if "optimizer" in outside:
        settings["optimizer"] = optimizer.name
        is_text = isinstance(outside["optimizer"], str | os.PathLike)
        settings["optimizer.name"] = str(outside["optimizer"]) if is_text else optimizer.name

    own = {f"optimizer.{key}": value for key, value in optimizer.defaults.items()}
    kinds = {key: _hyperparameter_kind(optimizer, key) for key in own}
    for group in ("dataset", "model", "schedule"):
        name = settings[f"{group}.name"]
        if name not in built_in_options(group):
            raise unknown(f"{group}.name", name, built_in_options(group))
        own |= own_keys(group, name)
    for key in [*composer.compose().settings, *own]:
        if kind := schema.BY_OPTION.get((settings["dataset.name"], key), schema.SCHEMA.get(key)):
            if "." not in key or key in own or key.startswith(("tracking.", "schedule.warmup")):
                kinds[key] = kind

    fixed = {*GROUPS, *named, *(f"{group}.name" for group in GROUPS)}
    everything: Axes = {key: [value] for key, value in (own | settings).items()}
    everything |= {key: axis for key, axis in axes.items() if key not in fixed}
    referred = set().union(*(references(key, axis) for key, axis in everything.items()))
    kept = {k: axis for k, axis in everything.items() if k in kinds or k in fixed or k in referred}
    for key in (key for key in axes if key in fixed):
        raise InputError(f"Choose it with {key.removesuffix('.name')}=NAME, not with {key}.")
    return Grid(kept, kinds, optimizer), set(everything) - set(kept)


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


def _refuse_unused(keys: set[str], grids: list[Grid], composer: Composer) -> None:
    for key in sorted(key for key in keys if not composer.is_group(key)):
        group, _, name = key.partition(".")
        valid = sorted({*GROUPS, *(key for grid in grids for key in grid.kinds)})
        if group == "dataset" and name in READING:
            raise InputError(f"--{name} applies to a table. Give one with --data FILE.")
        if group not in GROUPS:
            raise unknown("setting", key, valid)
        options = ", ".join(dict.fromkeys(str(*grid.axes[group]) for grid in grids))
        own = [key for key in valid if key.startswith(f"{group}.")]
        if not own:
            raise InputError(f"Unknown setting {key!r}: {group}={options} has no keys of its own.")
        raise unknown(f"setting for {group}={options}:", key, own)
