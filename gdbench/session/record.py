"""A sweep's own facts: all that a report needs besides the results table."""

import platform
import shlex
from importlib import metadata

from gdbench import words
from gdbench.plan import spelling
from gdbench.plan.request import OPTIONS
from gdbench.report.summary import Summary
from gdbench.results.columns import FORMAT_VERSION
from gdbench.results.record import ProblemEntry, SweepRecord
from gdbench.session.live import Session
from gdbench.tracking.address import redact

_LIBRARIES = ("gdbench", "numpy", "numba", "pandas", "hydra-core", "mlflow")
_PROBLEM_SETTINGS = (
    "dataset.",
    "model",
    "reduction",
    "scale",
    "intercept",
    "l2",
    "validation",
    "device",
    "tol",
    "target_loss",
)


def problems_of(summary: Summary) -> dict[str, list[int]]:
    """The indices of each problem's groups, under a title that tells the problems apart."""
    found: dict[str, list[int]] = {}
    for index, group in enumerate(summary.groups):
        where = {k: v for k, v in group.where.items() if k.startswith(_PROBLEM_SETTINGS)}
        differences = [words.setting(k, v) for k, v in where.items() if v is not None and v == v]
        found.setdefault(", ".join([str(group.where["dataset"]), *differences]), []).append(index)
    return found


def describe(session: Session, summary: Summary, name: str, searching: bool) -> SweepRecord:
    """The sweep's record, without its edges, answers and pictures yet."""
    outline = session.planner.outline
    return {
        "format_version": FORMAT_VERSION,
        "name": name,
        "command": _command(session, "advise" if searching else "sweep"),
        "question": outline.options["question"],
        "trials": len(session.rows),
        "rerun": outline.options["rerun"],
        "store": session.recorder.connection.address.shown if session.recorder else None,
        "experiment": session.recorder.connection.address.experiment
        if session.recorder
        else outline.options["tracking.experiment"],
        "upload_rows": outline.options["tracking.upload_rows"],
        "versions": versions(),
        "configuration": spelling.configuration(outline),
        "problems": [
            _problem(session, title, summary.groups[groups[0]].rows[0])
            for title, groups in problems_of(summary).items()
        ],
        "edges": {},
        "answers": [],
        "pictures": [],
    }


def versions() -> dict[str, str]:
    """Python's and the libraries' versions."""
    found = {name: d.version for name in _LIBRARIES for d in metadata.distributions(name=name)}
    return {"python": platform.python_version(), **found}


def _problem(session: Session, title: str, row: int) -> ProblemEntry:
    setup = session.trials[row].setup
    problem = setup.problem
    return {
        "title": title,
        "dataset": str(setup.columns["dataset"]),
        "digest": problem.data_digest,
        "description": problem.describe(),
    }


def _command(session: Session, function: str) -> str:
    request = session.planner.outline.request
    if request.words is not None:
        return shlex.join(
            ["gdbench", *(redact(word) for word in request.words if not word.startswith("out="))]
        )
    asked = {
        key: list(map(spelling.plain, axis))
        for key, axis in request.axes.items()
        if key not in OPTIONS
    }
    return spelling.as_call(function, {k: v[0] if len(v) == 1 else v for k, v in asked.items()})
