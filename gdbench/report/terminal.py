"""The report as plain text."""

import shutil
import textwrap
from collections.abc import Iterator

from gdbench import words
from gdbench.report import tables
from gdbench.report.contents import Report
from gdbench.results.record import Answer

_MOST_ROWS, _MOST_ANSWERS = 40, 4


def wrap(text: str, indent: str = "", first: str | None = None) -> str:
    """Text broken to the terminal's width. `first` replaces the first line's indent."""
    width = min(max(shutil.get_terminal_size((100, 24)).columns, 60), 110)
    return textwrap.fill(
        words.printable(text),
        width,
        initial_indent=indent if first is None else first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _answer(answer: Answer, brief: bool) -> Iterator[str]:
    """If `brief`, only the first finding and the first detail."""
    most = 1 if brief else None
    yield wrap(f"{answer['title']}: {answer['description']}", "  ", "")
    yield from (wrap(sentence, "  ") for sentence in answer["sentences"])
    yield from (f"    {words.printable(line)}" for line in answer["code"])
    yield from (wrap(finding["text"], "    ", "  - ") for finding in answer["findings"][:most])
    if answer["details"]:
        yield wrap(" ".join(answer["details"][:most]), "  ")
    yield ""


def _lines(report: Report) -> Iterator[str]:
    record = report.record
    if record["question"]:
        yield wrap(record["question"]) + "\n"
    answers = record["answers"]
    for answer in answers[:_MOST_ANSWERS]:
        yield from _answer(answer, brief=len(answers) > 1)
    if (unshown := len(answers) - _MOST_ANSWERS) > 0:
        yield f"The report has the answers for {words.count(unshown, 'more problem')}.\n"
    yield wrap(report.headline)
    table = tables.stability(report, _MOST_ROWS, compact=True)
    yield words.columns([table.header, *table.rows], table.omitted)
    yield from (wrap(warning) for warning in report.warnings)


def render(report: Report) -> str:
    """The answers, and then a table of each optimizer's rates."""
    return "\n".join(_lines(report))
