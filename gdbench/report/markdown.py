"""The report as Markdown, for a pull request."""

import re
from collections.abc import Iterator

from gdbench import words
from gdbench.report.digest import Digest, Grid

# Markup, and what a forge would turn into a link, a mention or a formula.
_MARKUP = re.compile(
    r"[\\`*\[\]|~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]|(?<=^\d)\.(?= )"
)


def escape(text: str) -> str:
    text = words.printable(text).replace("\n", " ").replace("&", "&amp;")
    return _MARKUP.sub(r"\\\g<0>", text).replace("<", "&lt;").replace(">", "&gt;")


def _code(lines: list[str]) -> str:
    text = words.printable("\n".join(lines))
    fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
    return f"{fence}\n{text}\n{fence}"


def _table(grid: Grid, whole: str) -> str:
    rows = [list(map(escape, row)) for row in [grid.header, *grid.rows]]
    lines = [f"| {' | '.join(row)} |" for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]]
    return "\n".join(
        [*lines, *[f"\n{grid.omitted:,} more rows are in {whole}."] * bool(grid.omitted)]
    )


def _blocks(digest: Digest) -> Iterator[str]:
    record = digest.record
    yield "# Learning-rate report"
    if record["question"]:
        yield f"> {escape(record['question'])}"
    yield escape(digest.headline)
    yield from (f"**Note.** {escape(warning)}" for warning in digest.warnings)
    for answer in record["answers"]:
        yield f"## {escape(answer['title'])}"
        yield " ".join(map(escape, answer["sentences"]))
        if answer["code"]:
            yield _code(answer["code"])
        if answer["findings"]:
            yield "\n".join(f"- {escape(finding['text'])}" for finding in answer["findings"])
        if answer["fit"]:
            yield escape(answer["fit"])
    yield "## Stability"
    yield _table(digest.stability(100), "summary.csv")
    if (events := digest.events(15)).rows:
        yield "## Divergence events"
        yield _table(events, "results.csv")
    yield "## How this was run"
    yield _code([record["command"]])
    yield "\n".join(f"- {escape(name)}: {escape(text)}" for name, text in digest.provenance())


def render(digest: Digest) -> str:
    return "\n\n".join(_blocks(digest)) + "\n"
