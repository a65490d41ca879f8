"""Writes settings back as the command, or the Python call, that would ask for them."""

import os
import re
import shlex
from typing import Any

from gdbench.plan.compose import composer_for, own_keys
from gdbench.plan.grid import BUILT_IN_ONLY
from gdbench.plan.outline import Outline
from gdbench.plan.request import GROUPS, READING, Settings, Spaced
from gdbench.trials import Trial

_PLAIN = re.compile(r"[\w./+-]+", re.ASCII)


def plain(value: Any) -> Any:
    """A value that YAML and JSON can hold. Data in memory is named, never copied."""
    if isinstance(value, Spaced):
        return value.text
    if isinstance(value, list | tuple | range) and all(
        isinstance(v, str | int | float) for v in value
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
    return value if _PLAIN.fullmatch(value) else "'" + value.replace("'", r"\'") + "'"


def as_command(settings: Settings) -> str:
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
    names = {"dataset.path": "dataset"} | {f"dataset.{key}": key for key in READING}
    table = "dataset.path" in settings or "dataset.target" in settings
    given = {names.get(key, key) if table else key: value for key, value in settings.items()}
    arguments = [f"{key}={value!r}" for key, value in given.items() if "." not in key]
    dotted = {key: value for key, value in given.items() if "." in key}
    text = ", ".join([*arguments, *([f"**{dotted}"] if dotted else [])])
    return f"gdbench.{function}({text})".replace("'...'", "...")


def _place(item: tuple[str, Any]) -> tuple[int, bool]:
    """Each group's option, then its keys; then the other settings."""
    group, dot, _ = item[0].partition(".")
    return (*GROUPS, group).index(group), bool(dot)


def repeat(trial: Trial, outline: Outline) -> str:
    """The shortest way to run this trial alone."""
    setup, composer = trial.setup, composer_for(outline.request.config_dir)
    given = {key: plain(value) for key, value in setup.given.items()}
    named = [(group, given[group]) for group in GROUPS if given[group] in composer.options(group)]
    defaults = {f"optimizer.{key}": plain(value) for key, value in setup.optimizer.defaults.items()}
    for group in ("dataset", "model", "schedule"):
        defaults |= own_keys(group, given[f"{group}.name"])
    defaults |= composer.compose(*named).settings | composer.compose().choices
    if ("optimizer", given["optimizer"]) not in named:
        given["optimizer"] = given["optimizer.name"]
    if given["dataset"] == "file":
        del given["dataset"]
    always = ("dataset", "optimizer")
    settings = {
        key: value
        for key, value in sorted(given.items(), key=_place)
        if (
            key in always
            or (key in defaults and value != defaults[key] and not key.endswith(".name"))
        )
        and not (given["problem"] and key.split(".")[0] in BUILT_IN_ONLY)
    }
    settings |= {"lr": trial.lr, "iterations": trial.iterations}
    if outline.request.words is None:
        return as_call("sweep", settings)
    folder = outline.request.config_dir
    return as_command(settings) + (f" --config-dir {shlex.quote(str(folder))}" if folder else "")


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
