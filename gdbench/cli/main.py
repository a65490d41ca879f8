"""Dispatches a command, and turns errors into a message and an exit status."""

import argparse
import gc
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from gdbench import words
from gdbench.cli import arguments
from gdbench.errors import GdbenchError, InputError


def _settings_and_names(given: Sequence[str]) -> tuple[list[str], list[str]]:
    """A word with `=` is a setting, unless it is a path, such as Hydra's folder `lr=0.1`."""
    settings = [word for word in given if "=" in word and not os.path.exists(word)]  # noqa: PTH110
    return settings, [word for word in given if word not in settings]


def _judge(parser: argparse.ArgumentParser, given: argparse.Namespace, argv: Sequence[str]) -> int:
    if given.help:
        parser.print_help()
        return 0
    from gdbench.cli import judging

    settings, sources = _settings_and_names(given.words)
    return judging.judge(arguments.request_of(given, settings, argv), sources, given)


def _dispatch(argv: Sequence[str]) -> int:
    command = argv[0] if argv and argv[0] in arguments.COMMANDS else ""
    parser = arguments.parser(command)
    given = parser.parse_intermixed_args(argv[bool(command) :])
    if given.version:
        from importlib import metadata

        print(f"gdbench {metadata.version('gdbench')}")
        return 0
    if command == "judge":
        return _judge(parser, given, argv)
    if command in ("report", "ui", "sync") and not given.help:
        from gdbench.cli import stored

        settings, names = _settings_and_names(given.words)
        if len(names) > 1:
            raise InputError(f"gdbench {command} takes one sweep, not {len(names)}.")
        request, name = arguments.request_of(given, settings, argv), next(iter(names), None)
        if command == "ui":
            return stored.ui(request, name, given.port, not given.no_browser)
        return (stored.report if command == "report" else stored.sync)(request, name)

    is_for_hydra = given.help or given.shell_completion
    request = arguments.request_of(given, [] if is_for_hydra else given.words, argv)
    if not (is_for_hydra or given.cfg or given.info):
        from gdbench.cli import running

        return (
            running.plan(request)
            if command == "plan"
            else running.run(request, command == "advise")
        )
    from gdbench.cli import showing

    if given.help:
        showing.show_help(parser, request)
        return 0
    if given.cfg != "job":
        showing.ask_hydra(given, request)
    if given.cfg in ("job", "all"):
        showing.show_job(request, given.package, given.resolve)
    return 0


def run(argv: Sequence[str]) -> int:
    """Run a command, and return its exit status."""
    try:
        return _dispatch(argv)
    except GdbenchError as error:
        print(f"gdbench: {words.printable(str(error))}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print(
            "\ngdbench: Stopped. The same command goes on from what was recorded.", file=sys.stderr
        )
    except MemoryError:
        print("gdbench: Out of memory. Split the sweep, or use less data.", file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1


def main() -> NoReturn:
    """The `gdbench` program."""
    log = logging.getLogger("gdbench")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Imports and rows make a great many objects that all stay alive: collecting finds nothing.
    gc.set_threshold(200_000, 50, 100)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
