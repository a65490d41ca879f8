"""From a request to results: the one path that the command line and Python share."""

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gdbench import machine, usercode
from gdbench.errors import InputError, StoreError
from gdbench.plan.outline import Outline, advice_outline, outline
from gdbench.plan.planner import Planner
from gdbench.plan.request import Request
from gdbench.results import table
from gdbench.results.columns import Cell
from gdbench.results.record import Cause
from gdbench.session.live import Session

if TYPE_CHECKING:
    from gdbench.report.contents import Report


@dataclass(frozen=True)
class Advice:
    """What `advise` found. Printing it gives the command's output, and a notebook shows its report.

    Attributes:
        recommended: the settings to use on the first problem as it was given, as results columns;
            None if nothing learns.
        findings: the causes, the likeliest first, each with `kind`, `text`, `where` and `cure`.
        summary: the rows of summary.csv.
        table: the results table.
    """

    text: str
    recommended: dict[str, Cell] | None
    findings: list[Cause]
    summary: pd.DataFrame
    table: pd.DataFrame
    _report: "Report" = field(compare=False)

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        from gdbench.report import html

        return html.embedded(self._report)


@usercode.gradients_on()
def sweep(**settings: Any) -> pd.DataFrame:
    """Run a sweep and return its results table. A list or an array of values is an axis.

    Nothing is written unless `tracking` names an MLflow store or `out` a folder.
    """
    plan = outline(Request.from_keywords(settings))
    if plan.options["out"] or plan.options["tracking.uri"] or plan.launching:
        return run(plan).table
    # With no report to write, there is no answer to work out.
    session = Session(Planner(plan), None, None)
    session.include(session.planned())
    return table.from_rows(session.rows)


@usercode.gradients_on()
def advise(**settings: Any) -> Advice:
    """Find each optimizer's edge, recommend a setting, and name the causes of trouble.

    It takes the settings of `sweep`, and `minutes`, a time budget.
    """
    from gdbench.report import terminal

    report = run(advice_outline(Request.from_keywords(settings)), searching=True)
    answers = report.record["answers"]
    findings = [finding for answer in answers for finding in answer["findings"]]
    text, recommended = terminal.render(report), answers[0]["recommended"]
    return Advice(text, recommended, findings, report.frame, report.table, report)


def run(
    plan: Outline,
    searching: bool = False,
    show: Callable[["Report"], None] = lambda _: None,
    saved: Callable[["Report", Path], None] = lambda *_: None,
) -> "Report":
    """Run a sweep, record it, and write its files. A command does all three unasked.

    `show` is called before anything is written, so that a full disk cannot lose the answer, and
    `saved` once the files are there, even if the store has failed.
    """
    from gdbench.session import folder, saving
    from gdbench.tracking.address import Address
    from gdbench.tracking.connect import Connection
    from gdbench.tracking.recorder import Recorder

    options, name = plan.options, folder.new_name()
    if options["minutes"] and not searching:
        raise InputError("A time budget is for gdbench advise: a sweep runs all of its trials.")
    is_command = plan.request.words is not None
    keeps_files = bool(is_command or options["out"] or plan.launching)
    out = folder.choose(options["out"], name) if keeps_files else Path("outputs") / name
    with contextlib.ExitStack() as stack:
        recorder = None
        if is_command or options["tracking.uri"]:
            address = Address.of(options)
            recorder = Recorder(stack.enter_context(Connection(address)), name, options["rerun"])
        report = _conclude(Session(Planner(plan), recorder, out), searching, name)
        show(report)
        if keeps_files:
            try:
                saving.save(report, out, recorder)
            except StoreError:
                saved(report, out)
                raise
            saved(report, out)
        elif recorder:
            try:
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                saving.save(report, scratch, recorder)
            except StoreError:  # Files that were not asked for are kept if nothing else is.
                saving.save(report, out, recorder)
    return report


def _conclude(session: Session, searching: bool, name: str) -> "Report":
    from gdbench.advice import answers, pictures
    from gdbench.advice.inquiry import Inquiry
    from gdbench.report.contents import Report
    from gdbench.session import record

    inquiry = Inquiry(session, searching)
    with np.errstate(all="ignore"):
        inquiry.run(session.planned())
        described = record.describe(session, inquiry.summary, name, searching)
        described["edges"], described["answers"] = inquiry.edges, answers.answers(inquiry)
        with machine.serial_blas():
            described["pictures"] = pictures.pictures(session, inquiry.summary)
    return Report(inquiry.summary, described)
