"""Commands that take settings: a sweep, `advise` and `plan`."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from gdbench import words
from gdbench.errors import StoreError
from gdbench.plan.outline import Outline, advice_outline, outline
from gdbench.plan.request import Request
from gdbench.results.columns import Outcome

if TYPE_CHECKING:
    from gdbench.report.contents import Report
    from gdbench.trials import Trial

_MOST_LISTED = 60


def show_answer(report: "Report") -> None:
    """Print a sweep's answer and its table of rates."""
    from gdbench.report import terminal

    print(terminal.render(report), flush=True)


def show_files(_: "Report", out: Path) -> None:
    """Print where a sweep's files are."""
    print()
    if (out / "report.html").exists():
        print(words.printable(f"Report: {out / 'report.html'}"))
    if (out / "results.csv").exists():
        print(words.printable(f"Tables: {out / 'results.csv'}, summary.csv"))


def show_report(report: "Report", out: Path) -> None:
    """Print a sweep's answer, and where its files are."""
    show_answer(report)
    show_files(report, out)


def run(request: Request, searching: bool) -> int:
    """Run a sweep or `advise`, and return the exit status."""
    planned = advice_outline(request) if searching else outline(request)
    from gdbench import api
    from gdbench.tracking import ui

    folders: list[Path] = []

    def saved(report: "Report", out: Path) -> None:
        folders.append(out)
        show_files(report, out)

    report = api.run(planned, searching, show_answer, saved)
    record = report.record
    print(
        words.printable(f"MLflow: {record['store']}; open it with {ui.command(record, *folders)}")
    )
    # A crash at a rate that only the search asked for marks an edge, and is no failure.
    crashed = report.table["outcome"] == Outcome.ERROR.value
    if searching:
        given = {rate for grid in planned.grids for rate in grid.axes["lr"]}
        crashed &= report.table["lr"].isin(given) | bool(crashed.all())
    return int(crashed.any())


def plan(request: Request) -> int:
    """List the trials, count those that are recorded, and say how long the others may take."""
    planned = outline(request)
    from gdbench.engines.blocks import expected_seconds
    from gdbench.plan.planner import Planner

    trials = Planner(planned).trials()
    problems = {(trial.setup.columns["dataset"], trial.setup.problem): None for trial in trials}
    for name, description in list(dict.fromkeys((n, p.describe()) for n, p in problems))[
        :_MOST_LISTED
    ]:
        print(words.printable(f"{name}: {description}"))
    print(_listing(trials))
    try:
        recorded = _recorded(planned, trials)
    except StoreError as error:
        print(f"{words.count(len(trials), 'trial')}. How many are recorded is not known.")
        raise error
    to_run = [trial for trial in trials if planned.options["rerun"] or trial.id not in recorded]
    known = sum(trial.id in recorded for trial in trials)
    print(
        f"{words.count(len(trials), 'trial')}: {known:,} recorded already, {len(to_run):,} to run."
    )
    if to_run:
        print(f"Running them takes very roughly {words.duration(expected_seconds(to_run))}.")
    return 0


def _recorded(planned: Outline, trials: "list[Trial]") -> set[str]:
    from gdbench.tracking.address import Address
    from gdbench.tracking.connect import Connection

    address = Address.of(planned.options)
    problems = {trial.id: trial.setup.problem.digest for trial in trials}
    with Connection(address) as connection:
        found = connection.call(lambda store: store.recorded(problems))
    return set(found)


def _listing(trials: "list[Trial]") -> str:
    by_setup = defaultdict(list)
    for trial in trials:
        by_setup[trial.setup].append(trial)
    keys = dict.fromkeys(
        ["dataset", "optimizer", *(key for setup in by_setup for key in setup.columns)]
    )
    varying = [
        key
        for key in keys
        if key in ("dataset", "optimizer")
        or len({s.columns[key] for s in by_setup if key in s.columns}) > 1
    ]
    rows = []
    for setup, own in list(by_setup.items())[:_MOST_LISTED]:
        rates, budgets = sorted({t.lr for t in own}), sorted({t.iterations for t in own})
        spread = f"{words.span(rates[0], rates[-1])} ({len(rates):,} rates)"
        rows.append(
            [
                *(words.cell(setup.columns.get(key)) for key in varying),
                spread if len(rates) > 4 else ", ".join(map(words.number, rates)),
                words.some([str(budget) for budget in budgets]),
                f"{len(own):,}",
            ]
        )
    return words.columns(
        [[*varying, "lr", "iterations", "trials"], *rows], len(by_setup) - len(rows)
    )
