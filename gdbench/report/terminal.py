"""The report as plain text."""

import shutil
import textwrap
from collections.abc import Iterator

from gdbench import words
from gdbench.report.digest import Digest

_MOST_ROWS, _MOST_ANSWERS = 40, 4


def wrap(text: str, indent: str = "", first: str | None = None) -> str:
    width = min(max(shutil.get_terminal_size((100, 24)).columns, 60), 110)
    return textwrap.fill(
        words.printable(text),
        width,
        initial_indent=indent if first is None else first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _lines(digest: Digest) -> Iterator[str]:
    record = digest.record
    if record["question"]:
        yield wrap(record["question"]) + "\n"
    answers = record["answers"]
    for answer in answers[:_MOST_ANSWERS]:
        yield wrap(f"{answer['title']}: {answer['description']}", "  ", "")
        yield from (wrap(sentence, "  ") for sentence in answer["sentences"])
        yield from (f"    {words.printable(line)}" for line in answer["code"])
        yield from (wrap(finding["text"], "    ", "  - ") for finding in answer["findings"])
        yield ""
    if len(answers) > _MOST_ANSWERS:
        yield (
            "The report has the answers for "
            f"{words.count(len(answers) - _MOST_ANSWERS, 'more problem')}.\n"
        )
    yield wrap(digest.headline)
    grid = digest.stability(_MOST_ROWS, compact=True)
    yield words.columns([grid.header, *grid.rows], grid.omitted)
    yield from (wrap(warning) for warning in digest.warnings)


def render(digest: Digest) -> str:
    return "\n".join(_lines(digest))
