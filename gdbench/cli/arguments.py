"""The command line's words, and its help."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from gdbench.errors import InputError
from gdbench.plan.request import READING, Request

COMMANDS = ("plan", "advise", "judge", "report", "ui", "sync")
_USAGE = """\
gdbench [SETTINGS]                run a sweep, record it in MLflow, write its report
       gdbench advise [SETTINGS]         find each edge, recommend a rate, name the causes
       gdbench plan [SETTINGS]           list the trials, and run nothing
       gdbench judge EXPERIMENT|FILE...  judge runs that were made elsewhere, from their logs
       gdbench report [SWEEP] [--out DIR]    rebuild a sweep's files from MLflow
       gdbench ui [SWEEP] [--port PORT]      open MLflow's UI on a sweep's runs
       gdbench sync DIR                  record a sweep whose store was unreachable"""
_EXAMPLES = """\
Which optimizer settings are stable, which is fastest, and why the others blow up.

  gdbench advise --data houses.csv --target price
  gdbench optimizer=gd,adam 'lr=logspace(1e-4,1,25)' iterations=100,1000 dataset=line,diabetes
  gdbench +experiment=adagrad_vs_gd

Settings are Hydra overrides: key=value, or several values as a,b or range(), logspace(), glob()."""

_JUDGING = """\
Judge runs that were made elsewhere, and write a sweep's tables and report for them.

  gdbench judge my-experiment tracking.uri=http://localhost:5000
  gdbench judge lightning_logs
  gdbench judge runs/*/trainer_state.json

The loss, the rate and the params to group by are found under their usual names."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from gdbench.tracking.address import redact

        raise InputError(f"{redact(message)}\nSee gdbench --help.")


def _add_judging(made: argparse.ArgumentParser) -> None:
    made.usage = "gdbench judge EXPERIMENT|FILE... [tracking.uri=URI] [options]"
    made.description = _JUDGING
    made.add_argument("--metric", metavar="NAME", help="the training loss")
    made.add_argument("--lr", metavar="PARAM", help="the learning rate")
    made.add_argument(
        "--by", metavar="PARAMS", help="the params to group by (a comma list), or none"
    )
    made.add_argument("--tag", action="store_true", help="tag each MLflow run with its verdict")


def parser(command: str = "") -> argparse.ArgumentParser:
    """The parser of a command's words; with no command, of a sweep's."""
    made = _Parser(
        "gdbench",
        _USAGE,
        _EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
        allow_abbrev=False,
    )
    made.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    made.add_argument("--help", "-h", action="store_true", help="show this, with every setting")
    made.add_argument("--version", action="store_true", help="show the version")
    made.add_argument(
        "--config-dir", "-cd", type=Path, metavar="DIR", help="more options, besides ./conf"
    )
    if command == "ui":
        made.add_argument("--port", type=int, help="by default 5000, or a free one")
        made.add_argument("--no-browser", action="store_true", help="only print the link")
    elif command != "sync":
        made.add_argument("--out", metavar="DIR", help="the same as out=DIR")
    if command == "judge":
        _add_judging(made)
    if command in ("judge", "report", "ui", "sync"):
        return made
    made.add_argument(
        "--minutes", type=float, metavar="N", help="the same as minutes=N: a time budget for advise"
    )
    data = made.add_argument_group("your data")
    data.add_argument(
        "--data",
        action="append",
        metavar="FILE",
        help="text, xlsx, Parquet, npy, npz or LIBSVM; repeatable",
    )
    for name, meaning in READING.items():
        data.add_argument(f"--{name}", metavar="X", help=meaning)
    hydra = made.add_argument_group("Hydra")
    hydra.add_argument("--multirun", "-m", action="store_true", help="accepted, and not needed")
    hydra.add_argument(
        "--cfg", "-c", choices=["job", "hydra", "all"], help="show the configuration"
    )
    hydra.add_argument("--package", "-p", metavar="KEY", help="with --cfg: only this part")
    hydra.add_argument("--resolve", action="store_true", help="with --cfg: resolve ${...}")
    hydra.add_argument(
        "--info",
        "-i",
        nargs="?",
        const="searchpath",
        choices=["searchpath", "defaults", "defaults-tree", "plugins"],
        help="show where the configuration comes from",
    )
    hydra.add_argument(
        "--shell-completion", "-sc", action="store_true", help="with install=bash: tab completion"
    )
    return made


def request_of(
    arguments: argparse.Namespace, overrides: Sequence[str], words: Sequence[str]
) -> Request:
    """What the flags and Hydra overrides ask for. `words` is the whole command, to be recorded."""
    from gdbench.plan.overrides import parse

    request = parse(overrides)
    request.config_dir, request.words = arguments.config_dir, list(words)
    flags = vars(arguments)
    if flags.get("out"):
        request.axes["out"] = [flags["out"]]
    if flags.get("minutes") is not None:
        request.axes["minutes"] = [flags["minutes"]]
    if flags.get("data"):
        files = {os.path.realpath(name): Path(name) for name in flags["data"]}
        request.axes["dataset"] = [*request.axes.get("dataset", ()), *files.values()]
    for key in READING:
        if flags.get(key) is not None:
            request.read_with(key, flags[key])
    return request
