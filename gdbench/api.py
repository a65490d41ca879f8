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
from gdbench.report import table
from gdbench.session.live import Session
from gdbench.trials import Trial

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
    plan: Outline, searching: bool = False, show: Callable[["Digest", Path], None] | None = None
) -> "Digest":
    """`show` is the command line's: it records by default, and is told before a store's error."""
    from gdbench.session import folder, saving
    from gdbench.tracking.address import Address
    from gdbench.tracking.connect import Connection
    from gdbench.tracking.recorder import Recorder

    options, name = plan.options, folder.new_name()
    is_recorded = bool(show or options["tracking.uri"])
    address = (
        Address.of(options["tracking.uri"], options["tracking.experiment"]) if is_recorded else None
    )
    keeps_files = bool(show or options["out"] or plan.launching)
    out = folder.choose(options["out"], name) if keeps_files else Path("outputs") / name
    plans = planner.Planner(plan)
    trials = plans.trials()
    with contextlib.ExitStack() as stack:
        recorder = (
            Recorder(stack.enter_context(Connection(address)), name, options["rerun"])
            if address
            else None
        )
        session = Session(plans, recorder, out)
        digest = _conclude(session, trials, searching, name, address)
        if not (keeps_files or recorder):
            return digest
        # Files that were not asked for are kept only if the store fails.
        place = out if keeps_files else Path(stack.enter_context(tempfile.TemporaryDirectory()))
        try:
            saving.save(digest, place, recorder)
        except StoreError:
            if not keeps_files:
                saving.save(digest, out, recorder)
            raise
        finally:
            if show and (out / "sweep.json").exists():
                show(digest, out)
    return digest


def _conclude(
    session: Session, trials: list[Trial], searching: bool, name: str, address: Any
) -> "Digest":
    from gdbench.advice import answers, pictures, search
    from gdbench.advice.lab import Lab
    from gdbench.report.digest import Digest
    from gdbench.report.summary import Summary
    from gdbench.session import record

    given = {lr for grid in session.planner.outline.grids for lr in grid.axes["lr"]}
    asked = {trial for trial in trials if trial.lr in given}
    if searching:
        with machine.serial_blas(), np.errstate(all="ignore"):
            setups = dict.fromkeys((trial.setup, trial.iterations) for trial in trials)
            trials += [s.trial(lr, budget) for s, budget in setups for lr in planner.rates(s)]
    session.include(trials)
    with machine.serial_blas(), np.errstate(all="ignore"):
        edges = search.search(session) if searching else {}
        summary = Summary(table.from_rows(session.rows), edges)
        facts = record.describe(session, summary, name, address, "advise" if searching else "sweep")
        facts |= {
            "edges": edges,
            "answers": answers.answers(Lab(session), summary, asked),
            "pictures": pictures.pictures(session, summary),
        }
    return Digest(summary, facts)
