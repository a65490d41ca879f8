"""Checks a request and counts its trials, without loading any data."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Glob

from gdbench import machine
from gdbench.errors import InputError, unknown
from gdbench.optimizers import catalog
from gdbench.plan import interpolation, overrides, schema
from gdbench.plan.compose import Composer, composer_for
from gdbench.plan.grid import BUDGETS, BUILT_IN_ONLY, Grid, make_grid
from gdbench.plan.request import GROUPS, OPTIONS, READING, Axes, Request, Settings, Spaced, length

_BYTES_A_TRIAL = 12_000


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
    overrides = [*(f"+experiment={name}" for _, name in chosen), *request.hydra]
    if request.hydra:
        composer.with_hydra(overrides)
    return [] if launcher == "basic" else overrides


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
        grid, unused = make_grid(
            composer, chosen, dict(zip(groups, combination, strict=True)), axes
        )
        grids.append(grid)
        stray |= unused
    # An experiment's keys for one option lapse when the user picks another.
    stray -= {key for key in stray if experiment and key.split(".")[0] in asked}
    _refuse_unused(stray - set(asked) - {key for g in grids for key in g.axes}, grids, composer)
    return iter(grids)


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
