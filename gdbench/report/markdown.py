"""The report as Markdown, for a pull request."""

import math
import re
from collections.abc import Iterator

from gdbench import words
from gdbench.report import glossary, tables
from gdbench.report.contents import Report
from gdbench.report.tables import TextTable
from gdbench.results.record import Answer, Cause, Chart

# Markup, and what a forge would turn into a link or a formula.
_MARKUP = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
# A forge finds mentions and addresses after it has undone escapes, so an unseen joiner splits them.
_SPLIT_AT = "@\N{WORD JOINER}"
_MOST_CHART_ROWS = 12


def escape(text: str) -> str:
    """Text as one line of Markdown that shows that very text."""
    text = words.printable(text).replace("\n", " ").strip().replace("&", "&amp;")
    text = _MARKUP.sub(r"\\\g<0>", text)
    text = _LIST_NUMBER.sub(r"\1\\\2", text)
    return text.replace("<", "&lt;").replace(">", "&gt;").replace("@", _SPLIT_AT)


def render(report: Report) -> str:
    """The text of report.md."""
    return "\n\n".join(filter(None, _blocks(report))) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    record = report.record
    yield "# Learning-rate report"
    if record["question"]:
        yield f"> {escape(record['question'])}"
    for answer in record["answers"]:
        yield from _answer(answer)
    yield "## Trials"
    yield escape(report.headline)
    yield from (f"**Note.** {escape(warning)}" for warning in report.warnings)
    if report.table["lr"].notna().any():
        stability = tables.stability(report, 100)
        yield "## Stable ranges"
        yield from _table(stability, "summary.csv")
        yield from map(escape, glossary.meanings(report, stability))
    if (events := tables.events(report, 15)).rows:
        yield "## Unstable runs"
        yield from _table(events, "results.csv")
    yield "## How this was run"
    yield _code([record["command"]])
    facts = [(name, text) for name, text in report.provenance() if text]
    yield "\n".join(f"- {escape(name)}: {escape(text)}" for name, text in facts)


def _answer(answer: Answer) -> Iterator[str]:
    yield f"## {escape(answer['title'])}"
    yield from map(escape, [answer["description"], *answer["sentences"]])
    if answer["code"]:
        yield _code(answer["code"])
    yield "\n".join(map(_finding, answer["findings"]))
    yield from map(escape, [*answer["details"], answer["fit"]])
    for chart in answer["charts"]:
        yield from _chart(chart)


def _finding(finding: Cause) -> str:
    text, where = finding["text"], finding["where"]
    return "- " + escape(f"{text} ({where})" if where and where not in text else text)


def _chart(chart: Chart) -> Iterator[str]:
    """A chart as a table of evenly spread points, its last among them."""
    series = {
        line["name"]: dict(zip(line["x"], line["y"], strict=True)) for line in chart["series"]
    }
    places = list(dict.fromkeys(x for points in series.values() for x in points))
    if not any(isinstance(x, str) for x in places):
        places.sort()
    shown = places[::-1][:: math.ceil(len(places) / _MOST_CHART_ROWS) or 1][::-1]
    rows = [[words.cell(x), *(_height(points, x) for points in series.values())] for x in shown]
    marks = [f"{name} at {words.cell(x)}" for name, x in chart["marks"].items()]
    yield f"**{escape(chart['title'])}** ({escape('; '.join([chart['y_title'], *marks]))})"
    table = TextTable([chart["x_title"], *series], rows, len(places) - len(shown))
    yield from _table(table, "the chart of report.html")


def _height(points: dict[object, float | None], x: object) -> str:
    if x not in points:
        return ""
    return "not finite" if points[x] is None else words.number(points[x])


def _code(lines: list[str]) -> str:
    text = words.printable("\n".join(lines))
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}\n{text}\n{fence}"


def _table(table: TextTable, whole: str) -> Iterator[str]:
    header, *rows = (list(map(escape, row)) for row in [table.header, *table.rows])
    yield "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
    if table.omitted:
        yield f"{table.omitted:,} more rows are in {whole}."
