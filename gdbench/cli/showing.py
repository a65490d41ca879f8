"""Commands that show the configuration instead of running it."""

import argparse
import os
import re
import textwrap
from typing import Any

import yaml

from gdbench.cli import arguments
from gdbench.errors import InputError
from gdbench.optimizers import catalog
from gdbench.plan import interpolation, source
from gdbench.plan.compose import built_in_options, composer_for, nest, own_keys
from gdbench.plan.outline import outline
from gdbench.plan.request import GROUPS, Request
from gdbench.tracking.address import redact


def show_help(parser: argparse.ArgumentParser, request: Request) -> None:
    """Print the flags, each group's options, and every default."""
    composer = composer_for(request.config_dir)
    print(parser.format_help())
    for group in (*GROUPS, "experiment"):
        name = f"+{group}" if group == "experiment" else group
        print(
            textwrap.fill(
                f"{name}: {', '.join(composer.options(group))}", 99, subsequent_indent="  "
            )
        )
    defaults = composer.compose().settings
    listed = [
        f"{key}={'null' if value is None else str(value).lower()}"
        for key, value in defaults.items()
        if not key.endswith(".name") and not key.startswith("hydra")
    ]
    print("\n" + textwrap.fill("defaults: " + " ".join(listed), 99, subsequent_indent="  "))
    print("\nAn option's own keys, such as optimizer.beta1: gdbench optimizer=adam --cfg job")


def show_job(request: Request, package: str | None, resolve: bool) -> None:
    """Print the first trial's settings, under a comment that lists what is swept."""
    from gdbench.plan.spelling import configuration, plain

    plan = outline(request)
    first = {key: plain(next(iter(axis))) for key, axis in plan.grids[0].axes.items()}
    if resolve:
        first |= interpolation.resolve(first)
    uri = plan.options["tracking.uri"]
    shown: Any = nest(first | dict(plan.options) | {"tracking.uri": uri and redact(uri)})
    for part in package.split(".") if package else ():
        if not isinstance(shown, dict) or part not in shown:
            raise InputError(f"The configuration has no {package}.")
        shown = shown[part]
    for key, values in configuration(plan).items():
        if (
            key in first
            and values != first[key]
            and not (resolve and interpolation.is_template(values))
        ):
            print(f"# {key} is swept over {values!r}")
    print(yaml.safe_dump(shown, sort_keys=False, allow_unicode=True).removesuffix("...\n"), end="")


def ask_hydra(given: argparse.Namespace, request: Request) -> None:
    """Print what Hydra has to say: completions, its search path, or its own configuration."""
    if any(word.startswith("query=") for word in given.words) and given.shell_completion:
        print(" ".join(completions(os.environ.get("COMP_LINE", ""), request)))
        return
    from hydra._internal.hydra import Hydra
    from hydra.core.hydra_config import HydraConfig
    from hydra.errors import HydraException

    before = HydraConfig.instance().cfg
    try:
        hydra = Hydra("gdbench", composer_for(request.config_dir).loader)
        if given.shell_completion:
            hydra.shell_completion(source.PRIMARY, given.words)
        elif given.info:
            hydra.show_info(given.info, source.PRIMARY, request.hydra)
        else:
            hydra.show_cfg(source.PRIMARY, request.hydra, "hydra", given.package, given.resolve)
    except (HydraException, ValueError) as error:
        raise InputError(str(error)) from None
    finally:
        HydraConfig.instance().cfg = before


def completions(line: str, request: Request) -> list[str]:
    """What the last word of a command line may become. Nothing, where the shell should offer files.

    Hydra's own completion takes every word for an override, and complains of the others.
    """
    *before, word = f"{line}.".split()[1:] or ["."]
    word, composer = word[:-1], composer_for(request.config_dir)
    if before and before[-1].startswith("-") and before[-1] not in ("-m", "--multirun"):
        return []
    key, equals, value = word.partition("=")
    if equals:
        group, done = key.lstrip("+"), value[: value.rfind(",") + 1]
        is_group = re.fullmatch(r"\w+(/\w+)*", group) and composer.is_group(group)
        offered = (
            [f"{key}={done}{option}" for option in composer.options(group)] if is_group else []
        )
    elif word.startswith("-"):
        offered = re.findall(r"--[\w-]+", arguments.parser().format_help())
    else:
        keys = {*GROUPS, "+experiment", "hydra/launcher", *composer.compose().settings}
        for group, _, options in (earlier.partition("=") for earlier in before):
            keys.update(key for option in options.split(",") for key in _keys_of(group, option))
        offered = [f"{key}=" for key in keys if not key.endswith(".name") and "hydra." not in key]
        offered += [] if before else arguments.COMMANDS
    return sorted({choice for choice in offered if choice.startswith(word)})


def _keys_of(group: str, option: str) -> list[str]:
    """A built-in option's own keys. The user's files are not run to complete a word."""
    if group == "optimizer":
        is_rule = option in catalog.built_in_names()
        return [f"optimizer.{key}" for key in catalog.built_in(option).defaults] if is_rule else []
    is_option = group in GROUPS and option in built_in_options(group)
    return list(own_keys(group, option)) if is_option else []
