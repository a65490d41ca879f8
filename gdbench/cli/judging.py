"""`gdbench judge`: verdicts on runs that were made elsewhere."""

import argparse
import contextlib
import shlex
from collections.abc import Sequence
from pathlib import Path

from gdbench import words
from gdbench.cli.running import show_answer, show_files
from gdbench.cli.stored import store_options
from gdbench.errors import InputError
from gdbench.logs import files, sweep
from gdbench.logs.rows import Choices, read_rows
from gdbench.plan.request import Request
from gdbench.results.columns import Row, cells
from gdbench.session import folder, saving
from gdbench.tracking.address import Address, redact
from gdbench.tracking.histories import open_experiment

_MOST_LISTED = 30
_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".xlsx", ".gz", ".log")


def judge(request: Request, sources: Sequence[str], given: argparse.Namespace) -> int:
    """Judge an experiment or some files, and write a sweep's files."""
    options, name = store_options(request), folder.new_name()
    out = folder.choose(options["out"], name)
    choices = Choices(given.metric, given.lr, _grouping(given.by))
    command = shlex.join(["gdbench", *(redact(w) for w in request.words or () if w[:4] != "out=")])
    with contextlib.ExitStack() as stack:
        address = experiment = None
        if _are_files(sources):
            if given.tag:
                raise InputError("--tag is for the runs of an MLflow experiment, not for files.")
            log = files.Files([Path(source).expanduser() for source in sources])
            found = read_rows(log, sources[0] if len(sources) == 1 else "logs", choices)
        else:
            named = {"tracking.experiment": sources[0]} if sources else {}
            address = Address.of(options | named)
            experiment = stack.enter_context(open_experiment(address))
            found = read_rows(experiment, address.experiment, choices)
        digest = sweep.report_of(found, name, command, address)
        show_answer(digest)
        print(f"\n{_listing(found.rows)}", flush=True)
        saving.save(digest, out, None)
        show_files(digest, out)
        if experiment and given.tag:
            experiment.tag({str(row["run_id"]): sweep.verdict_tags(row) for row in found.rows})
            print(f"MLflow: {words.count(len(found.rows), 'run')} tagged with gdbench.outcome.")
    return 0


def _grouping(text: str | None) -> list[str] | None:
    if text is None:
        return None
    return [] if text == "none" else [key.strip() for key in text.split(",") if key.strip()]


def _are_files(sources: Sequence[str]) -> bool:
    """Whether the words name logs. A folder without any may share its name with an experiment."""
    if len(sources) != 1:
        return bool(sources)
    path = Path(sources[0]).expanduser()
    if path.is_dir():
        return bool(files.logs_in(path))
    return path.exists() or path.suffix.lower() in _FILE_SUFFIXES


def _listing(rows: list[Row]) -> str:
    """A line for each run."""
    header = ["run", "lr", "status", "outcome", "stable", "final loss", "spikes"]
    lines = [
        [
            cells(row)["run_name"],
            words.number(row["lr"]),
            cells(row)["run_status"],
            row["outcome"],
            "yes" if row["stable"] else "no",
            words.number(row["final_loss"]),
            words.number(row["spikes"]),
        ]
        for row in rows[:_MOST_LISTED]
    ]
    return words.columns([header, *lines], len(rows) - len(lines))
