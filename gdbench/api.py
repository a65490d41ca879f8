"""From a request to results: the one path that the command line and Python share."""

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdbench import machine
from gdbench.errors import StoreError
from gdbench.plan import planner
from gdbench.plan.outline import Outline, advice_outline, outline
from gdbench.plan.request import Request
from gdbench.results import table
from gdbench.session.live import Session

if TYPE_CHECKING:
    from gdbench.report.digest import Digest


@dataclass(frozen=True)
class Advice:
    """What `advise` found. Printing it gives the command's output.

    Attributes:
        recommended: the settings to use on the first problem, as results columns; None if none.
        findings: each cause, as a dict with its `kind` and `text`.
        summary: the rows of summary.csv.
        table: the results table.
    """

    text: str
    recommended: dict[str, Any] | None
    findings: list[dict[str, str]]
    summary: pd.DataFrame
    table: pd.DataFrame

    def __repr__(self) -> str:
        return self.text


def sweep(**settings: Any) -> pd.DataFrame:
    """Run a sweep and return its results table. A list or an array of values is an axis.

    Nothing is written unless `tracking` names an MLflow store or `out` a folder.
    """
    plan = outline(Request.from_keywords(settings))
    if plan.options["out"] or plan.options["tracking.uri"] or plan.launching:
        return run(plan).table
    plans = planner.Planner(plan)
    session = Session(plans, None, None)
    session.include(plans.trials())
    return table.from_rows(session.rows)


def advise(**settings: Any) -> Advice:
    """Find each optimizer's edge, recommend a setting, and name the causes of trouble.

    It takes the settings of `sweep`.
    """
    from gdbench.report import terminal

    digest = run(advice_outline(Request.from_keywords(settings)), searching=True)
    answers = digest.record["answers"]
    findings = [finding for answer in answers for finding in answer["findings"]]
    return Advice(
        terminal.render(digest), answers[0]["recommended"], findings, digest.frame, digest.table
    )


def run(
    plan: Outline, searching: bool = False, show: Callable[["Digest", Path], None] = lambda *_: None
) -> "Digest":
    """A command records and saves without being asked to.

    `show` is called once the files are written, even if the store has failed.
    """
    from gdbench.session import folder, saving
    from gdbench.tracking.address import Address
    from gdbench.tracking.connect import Connection
    from gdbench.tracking.recorder import Recorder

    options, name = plan.options, folder.new_name()
    is_command = plan.request.words is not None
    keeps_files = bool(is_command or options["out"] or plan.launching)
    out = folder.choose(options["out"], name) if keeps_files else Path("outputs") / name
    with contextlib.ExitStack() as stack:
        recorder = None
        if is_command or options["tracking.uri"]:
            address = Address.of(options)
            recorder = Recorder(stack.enter_context(Connection(address)), name, options["rerun"])
        digest = _conclude(Session(planner.Planner(plan), recorder, out), searching, name)
        if keeps_files:
            try:
                saving.save(digest, out, recorder)
            except StoreError:
                show(digest, out)
                raise
            show(digest, out)
        elif recorder:
            try:
                saving.save(
                    digest, Path(stack.enter_context(tempfile.TemporaryDirectory())), recorder
                )
            except StoreError:  # Files that were not asked for are kept if nothing else is.
                saving.save(digest, out, recorder)
    return digest


def _conclude(session: Session, searching: bool, name: str) -> "Digest":
    from gdbench.advice import answers, pictures, search
    from gdbench.advice.lab import Lab
    from gdbench.report.digest import Digest
    from gdbench.report.summary import Summary
    from gdbench.session import record

    trials = session.planner.trials()
    given = {lr for grid in session.planner.outline.grids for lr in grid.axes["lr"]}
    asked = {trial for trial in trials if trial.lr in given}
    with np.errstate(all="ignore"):
        session.include([*trials, *search.grids(trials)] if searching else trials)
        with machine.serial_blas():
            edges = search.search(session) if searching else {}
            summary = Summary(table.from_rows(session.rows), edges)
            facts = record.describe(session, summary, name, "advise" if searching else "sweep")
            facts |= {
                "edges": edges,
                "answers": answers.answers(Lab(session), summary, asked),
                "pictures": pictures.pictures(session, summary),
            }
    return Digest(summary, facts)
