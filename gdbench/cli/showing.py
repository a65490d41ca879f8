"""Commands that show the configuration instead of running it."""

import argparse
import textwrap
from typing import Any

import yaml

from gdbench.errors import InputError
from gdbench.plan import interpolation, source
from gdbench.plan.compose import composer_for, nest
from gdbench.plan.outline import outline
from gdbench.plan.request import GROUPS, Request
from gdbench.tracking.address import redact


def show_help(parser: argparse.ArgumentParser, request: Request) -> None:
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
    """The first trial's settings, under a comment that lists what is swept."""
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


def ask_hydra(arguments: argparse.Namespace, request: Request) -> None:
    from hydra._internal.hydra import Hydra
    from hydra.errors import HydraException

    try:
        hydra = Hydra("gdbench", composer_for(request.config_dir).loader)
        if arguments.shell_completion:
            hydra.shell_completion(source.PRIMARY, arguments.words)
        elif arguments.info:
            hydra.show_info(arguments.info, source.PRIMARY, request.hydra)
        else:
            hydra.show_cfg(
                source.PRIMARY, request.hydra, "hydra", arguments.package, arguments.resolve
            )
    except (HydraException, ValueError) as error:
        raise InputError(str(error)) from None
