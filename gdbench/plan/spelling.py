"""Writes settings back as the command, or the Python call, that would ask for them."""

import keyword
import os
import re
import shlex
from typing import Any

from gdbench.optimizers.catalog import OwnOptimizer
from gdbench.plan import scope
from gdbench.plan.compose import composer_for
from gdbench.plan.grid import make_grid
from gdbench.plan.outline import Outline
from gdbench.plan.request import GROUPS, READING, Settings, Spaced
from gdbench.plan.users_code import identity
from gdbench.trials import Trial

# Text that Hydra reads back as the same text, without quotes.
_BARE = re.compile(
    r"(?!(null|true|false|[+-]?(inf|nan|[\d_.]+(e[+-]?\d+)?))$)[\w./+-]+", re.A | re.I
)


class _Code(str):
    """Text that a Python call shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def plain(value: Any) -> Any:
    """A value that YAML and JSON can hold. Data in memory is named, never copied."""
    if isinstance(value, Spaced):
        return value.text
    if isinstance(value, list | tuple | range) and all(
        isinstance(item, str | int | float | None) for item in value
    ):
        return list(map(plain, value))
    if isinstance(value, str | os.PathLike):
        return str(value)
    if isinstance(value, float):
        return float(value)
    return value if isinstance(value, int | None) else "..."


def _override(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_override, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value).lower()
    return value if _BARE.fullmatch(value) else "'" + value.replace("'", r"\'") + "'"


def as_command(settings: Settings) -> str:
    """The shell command that gives each of these plain settings its one value."""
    words = []
    for key, value in settings.items():
        flag = "data" if key == "dataset.path" else key.removeprefix("dataset.")
        if "dataset.path" in settings and key.startswith("dataset.") and flag in ("data", *READING):
            text = ",".join(value) if isinstance(value, list) else str(value)
            words += [f"--{flag}={text}"] if text.startswith("-") else [f"--{flag}", text]
        else:
            words.append(f"{key}={_override(value)}")
    return shlex.join(["gdbench", *words])


def as_call(function: str, settings: Settings) -> str:
    """The call of `gdbench.sweep` or `gdbench.advise` with these plain settings."""
    names = {"dataset.path": "dataset"} | {f"dataset.{key}": key for key in READING}
    table = "dataset.path" in settings or "dataset.target" in settings
    given = {names.get(key, key) if table else key: value for key, value in settings.items()}
    simple = [key for key in given if key.isidentifier() and not keyword.iskeyword(key)]
    arguments = [f"{key}={given[key]!r}" for key in simple]
    dotted = {key: value for key, value in given.items() if key not in simple}
    text = ", ".join([*arguments, *([f"**{dotted}"] if dotted else [])])
    return f"gdbench.{function}({text})".replace("'...'", "...")


def _place(key: str) -> tuple[int, bool]:
    """Each group's option, then its keys; then the other settings."""
    group, dot, _ = key.partition(".")
    return (*GROUPS, group).index(group), bool(dot)


def trial_settings(trial: Trial, outline: Outline) -> Settings:
    """The fewest settings that ask for this trial alone. They name its optimizer and rate."""
    given, optimizer = trial.setup.given, trial.setup.optimizer
    loop = optimizer if isinstance(optimizer, OwnOptimizer) else None
    composer = composer_for(outline.request.config_dir)

    def defaults_under(picks: Settings) -> Settings:
        grid = make_grid(composer, outline.code, [], picks, {})[0]
        return {key: next(iter(axis)) for key, axis in grid.axes.items()}

    picks = {g: given[g] for g in GROUPS if given[g] in composer.options(g)}
    # A file or a class may have the name of a built-in option.
    if loop or identity(defaults_under(picks)["optimizer.name"]) != identity(
        given["optimizer.name"]
    ):
        picks["optimizer"] = loop or given["optimizer.name"]
    defaults = defaults_under(picks) | composer.compose().choices
    settings = {
        key: value
        for key, value in given.items()
        if key in defaults
        and identity(value) != identity(defaults[key])
        and not key.endswith(".name")
        and scope.applies(key, given["problem"] is not None, loop)
    }
    if given["problem"] is None:
        settings["dataset"] = given["dataset"]
    if settings.get("dataset") == "file":
        del settings["dataset"]
    settings["optimizer"] = loop.name if loop else picks["optimizer"]
    ordered = {key: settings[key] for key in sorted(settings, key=_place)}
    return ordered | {"lr": trial.lr, "iterations": trial.iterations}


def repeat(trial: Trial, outline: Outline) -> str:
    """The shortest command that runs this trial alone; or the call, if Python asked."""
    settings = trial_settings(trial, outline)
    if outline.request.words is None:
        return as_call("sweep", {key: _argument(key, value) for key, value in settings.items()})
    command = as_command({key: plain(value) for key, value in settings.items()})
    folder = outline.request.config_dir
    return command + (f" --config-dir {shlex.quote(str(folder))}" if folder else "")


def _argument(key: str, value: Any) -> Any:
    """A value as a Python call gives it. A function or a class goes by its name."""
    named = getattr(value, "function", value)
    if key.startswith("optimizer") and str(getattr(named, "__name__", "")).isidentifier():
        is_torch = str(getattr(named, "__module__", "")).startswith("torch.optim")
        return _Code(f"torch.optim.{named.__name__}" if is_torch else named.__name__)
    shown = plain(value)
    # A bare list could be taken for an axis.
    return [shown] if isinstance(shown, list) and key.startswith("optimizer.") else shown


def configuration(outline: Outline) -> Settings:
    """Every setting with its value, or with all its values where it is swept."""
    values: dict[str, dict[str, Any]] = {}
    for grid in outline.grids:
        for key, axis in grid.axes.items():
            asked = outline.request.axes.get(key)
            shown = [asked.text] if isinstance(asked, Spaced) else list(map(plain, axis))
            values.setdefault(key, {}).update(zip(map(repr, shown), shown, strict=True))
    listed = {key: list(seen.values()) for key, seen in values.items() if not key.endswith(".name")}
    return {key: seen[0] if len(seen) == 1 else seen for key, seen in listed.items()}
