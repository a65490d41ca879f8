"""Checks a request and counts its trials, without reading any table."""

from dataclasses import dataclass
from typing import Any, cast

from gdbench import machine
from gdbench.errors import InputError
from gdbench.plan import interpolation, schema
from gdbench.plan.compose import Composer, composer_for
from gdbench.plan.grid import BUDGETS, Grid
from gdbench.plan.grids import GridMaker, choices
from gdbench.plan.request import OPTIONS, Axes, Options, Request, length
from gdbench.plan.users_code import UsersCode

_BYTES_A_TRIAL = 12_000
_CLASSIC_OPTIMIZERS = ["gd", "momentum", "nesterov", "adagrad", "rmsprop", "adam"]


@dataclass
class Outline:
    """A valid request: its grids, and the options that hold for all of them.

    Attributes:
        launching: the overrides that configure a Hydra launcher; none if this process does it all.
        code: the user's optimizers and problems that the grids name.
        names_seeds: whether the user chose the seeds, in the request or in an experiment.
    """

    request: Request
    grids: list[Grid]
    options: Options
    launching: list[str]
    code: UsersCode
    names_seeds: bool


def outline(request: Request, usual: Axes | None = None) -> Outline:
    """Check a request. `usual` axes hold where they apply and the request has no others."""
    composer, code = composer_for(request.config_dir), UsersCode()
    asked, usual = dict(request.axes), usual or {}
    if not usual and not set(asked) - set(OPTIONS):
        asked["experiment"] = ["showcase"]
    experiments = choices(composer, "experiment", asked.pop("experiment", [None]))
    names_seeds = "seed" in asked or any(_has_seeds(composer, name) for name in experiments)
    usual = {key: axis for key, axis in usual.items() if not (key == "seed" and names_seeds)}
    grids = GridMaker(composer, code, asked, usual).grids(experiments)
    if set(BUDGETS) <= set(asked) and any(list(g.axes["epochs"]) != [None] for g in grids):
        raise InputError("Give the budget as iterations or as epochs, not both.")

    options = _options(grids[0])
    for override in request.hydra:
        key, _, folder = override.partition("=")
        if key in ("hydra.sweep.dir", "hydra.run.dir") and not options["out"]:
            options["out"] = interpolation.resolve({"out": folder}).get("out", folder)
    for grid in grids:
        grid.axes = {key: axis for key, axis in grid.axes.items() if key not in OPTIONS}
    refuse_size(sum(grid.size for grid in grids), options["max_trials"])
    _check_values(grids)
    launching = _launching(composer, request, experiments[0])
    return Outline(request, grids, options, launching, code, names_seeds)


def advice_outline(request: Request) -> Outline:
    """As `outline`, with three seeds, and the classic optimizers if no rate or rule is named."""
    usual: Axes = {"seed": range(3)}
    if not any(key.split(".")[0] in ("experiment", "lr", "optimizer") for key in request.axes):
        usual["optimizer"] = _CLASSIC_OPTIMIZERS
    return outline(request, usual)


def refuse_size(trials: int, most: int) -> None:
    """Refuse a sweep of more trials than are allowed, or than memory holds."""
    if trials > most:
        raise InputError(
            f"This sweep has {trials:,} trials, and max_trials is {most:,}. "
            "Use fewer values, or raise max_trials."
        )
    machine.require_memory(trials * _BYTES_A_TRIAL, f"A sweep of {trials:,} trials", "Split it.")


def _has_seeds(composer: Composer, experiment: str | None) -> bool:
    if not experiment:
        return False
    own = composer.compose(("experiment", experiment))
    is_swept = any(override.startswith("seed=") for override in own.sweep)
    return is_swept or own.settings["seed"] != composer.compose().settings["seed"]


def _check_values(grids: list[Grid]) -> None:
    """Give every value its one spelling. An axis that grids share is checked once."""
    checked: dict[tuple[str, int, int], tuple[Any, list[Any]]] = {}
    for grid in grids:
        for key, axis in grid.axes.items():
            shared = key, id(axis), id(grid.kinds.get(key))
            if shared not in checked:
                checked[shared] = axis, [grid.check(key, value) for value in axis]
            grid.axes[key] = checked[shared][1]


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


def _options(grid: Grid) -> Options:
    for key in OPTIONS:
        if length(grid.axes[key]) > 1:
            raise InputError(f"{key} holds for the whole sweep, and cannot be swept.")
    first = {key: next(iter(axis)) for key, axis in grid.axes.items()}
    options = {key: first[key] for key in OPTIONS}
    wanted = set().union(*(interpolation.mentioned(k, [v]) for k, v in options.items()))
    options |= interpolation.resolve({k: v for k, v in first.items() if k in wanted} | options)
    return cast(Options, {key: schema.SCHEMA[key].check(key, options[key]) for key in OPTIONS})
