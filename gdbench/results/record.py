"""A sweep's own record, as sweep.json holds it: all that a report needs besides the table."""

from typing import Any, Literal, NotRequired, TypedDict

from gdbench.results.columns import Cell

# Settings by key, as a user would give them.
Changes = dict[str, Cell | list[float]]


class Edge(TypedDict):
    """What a search found for one group of trials.

    Attributes:
        lr: where the lowest stable interval ends, on the worst seed; None if no end was found.
        highest: the same on the best seed, where the two differ.
        stable_up_to: the largest rate of that interval that was run.
        refuted: rates that were stable in the sweep, and failed when they were confirmed.
        recommends: false where no rate is to be recommended, since the fault lies elsewhere.
    """

    lr: float | None
    highest: float | None
    stable_up_to: float
    refuted: NotRequired[list[float]]
    recommends: NotRequired[bool]


class Cause(TypedDict):
    """A finding in words.

    Attributes:
        where: `FILE:LINE` in the user's code.
        cure: settings that a run has borne out.
    """

    kind: str
    text: str
    where: str | None
    cure: Changes | None


class Line(TypedDict):
    """One series of a chart. None stands for a value that is not finite."""

    name: str
    x: list[float] | list[str]
    y: list[float | None]
    dashed: NotRequired[bool]


class Chart(TypedDict):
    """Evidence for a finding, ready to draw. `marks` names places on the x axis."""

    title: str
    kind: Literal["lines", "bars"]
    x_title: str
    y_title: str
    log_y: bool
    series: list[Line]
    marks: dict[str, float]


class Answer(TypedDict):
    """What is said about one problem, in the order in which it is shown.

    Attributes:
        description: what was read and what is fitted.
        sentences: what to do and why, a short paragraph each.
        code: the command that does it, and then the same in PyTorch.
        details: what else holds, such as the margin and the next best setting.
        recommended: the settings to use on the problem as it was given.
    """

    title: str
    description: str
    sentences: list[str]
    code: list[str]
    findings: list[Cause]
    details: list[str]
    fit: str
    charts: list[Chart]
    recommended: dict[str, Cell] | None


class ProblemEntry(TypedDict):
    """Names one problem of a sweep. `digest` is that of its data."""

    title: str
    dataset: str
    digest: str
    description: str


class SweepRecord(TypedDict):
    """`edges` has each under the id of one of its group's trials."""

    format_version: int
    name: str
    command: str
    question: str | None
    trials: int
    rerun: bool
    store: str | None
    experiment: str | None
    upload_rows: bool
    versions: dict[str, str]
    configuration: dict[str, Any]
    problems: list[ProblemEntry]
    edges: dict[str, Edge]
    answers: list[Answer]
    pictures: list[dict[str, Any]]


def completed(stored: Any) -> SweepRecord:
    """A record of any format, with the parts that its format lacked left empty."""
    for answer in stored["answers"]:
        answer.setdefault("details", [])
        answer.setdefault("charts", [])
        for finding in answer["findings"]:
            finding.setdefault("where", None)
            finding.setdefault("cure", None)
    record: SweepRecord = stored
    return record
