"""Presents logged runs as a sweep, so that the usual tables and report serve for them."""

import math

from gdbench.logs.answer import answers
from gdbench.logs.rows import Findings
from gdbench.report.contents import Report
from gdbench.report.summary import Summary
from gdbench.results import table
from gdbench.results.columns import FORMAT_VERSION, Row
from gdbench.results.record import ProblemEntry, SweepRecord
from gdbench.session.record import versions
from gdbench.tracking.address import Address


def report_of(found: Findings, name: str, command: str, address: Address | None) -> Report:
    """All that a report needs. `address` is where the runs are, unless they are in files."""
    summary = Summary(table.from_rows(found.rows), {})
    said = answers(found, summary)
    record = SweepRecord(
        format_version=FORMAT_VERSION,
        name=name,
        command=command,
        question=None,
        trials=len(found.rows),
        rerun=False,
        store=address.shown if address else None,
        experiment=address.experiment if address else None,
        upload_rows=False,
        versions=versions(),
        configuration={"rate": found.rate or None, "by": found.by},
        problems=[
            ProblemEntry(
                title=a["title"], dataset=a["title"], digest="", description=a["description"]
            )
            for a in said
        ],
        edges={},
        answers=said,
        pictures=[],
    )
    return Report(summary, record)


def verdict_tags(row: Row) -> dict[str, str]:
    """The tags that `--tag` gives a run. All are always set, so none from before goes stale."""
    return {
        "gdbench.outcome": str(row["outcome"]),
        "gdbench.stable": str(bool(row["stable"])).lower(),
        "gdbench.unstable_because": row["unstable_because"] or "",
        "gdbench.spikes": "" if math.isnan(row["spikes"]) else f"{row['spikes']:.0f}",
    }
