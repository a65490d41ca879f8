"""Finds what separates a text table's cells."""

import contextlib
import csv
import re
from collections.abc import Iterator

from gdbench.data import cells
from gdbench.data.header import Cells, filled, usual_width
from gdbench.errors import InputError

SPACES, WIDE_SPACES = r"\s+", r"\s{2,}|\t"
# Where two explain a file equally well, the earlier is the likelier.
_SEPARATORS = ("\t", ";", ",", "|", SPACES, WIDE_SPACES)
_NAMED_SEPARATORS = {"tab": "\t", r"\t": "\t", "space": SPACES, " ": SPACES}


def first_rows(first_lines: list[str], named: str | None) -> tuple[str, list[Cells]]:
    """The separator, and the cells of each line."""
    lines, separator = list(first_lines), named and _NAMED_SEPARATORS.get(named, named)
    if lines and (excel := re.fullmatch(r"sep=(.)\s*", lines[0])):
        separator, lines[0] = separator or excel[1], ""
    if separator and len(separator) > 1 and separator != SPACES:
        raise InputError(f"--separator must be one character, 'tab' or 'space', not {separator!r}.")
    content = [line for line in lines if line.strip()]
    content = [line for line in content if not line.startswith(("#", "%"))] or content
    separator = separator or max(_SEPARATORS, key=lambda candidate: _fit(content, candidate))
    rows = list(_split(lines, separator))
    return separator, _with_spaced_names(lines, rows) if separator == SPACES else rows


def _split(lines: list[str], separator: str) -> Iterator[Cells]:
    """A row for each line. A quoted line break leaves empty rows after its row."""
    if separator == WIDE_SPACES:
        yield from (re.split(separator, line.strip()) for line in lines)
        return
    if separator == SPACES:
        lines, separator = [" ".join(line.split()) for line in lines], " "
    reader, done = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    with contextlib.suppress(csv.Error):
        for row in reader:
            yield from [row, *[[]] * (reader.line_num - done - 1)]
            done = reader.line_num


def _fit(lines: list[str], separator: str) -> tuple[bool, float, float]:
    """The right separator gives rows of one width, with much of their text in numbers."""
    rows = [row for row in _split(lines, separator) if filled(row)]
    width = usual_width(rows)
    regular = [row for row in rows if len(row) == width > 1]
    sample = [cell for row in regular[-30:] for cell in row[:200]]
    numeric = sum(len(cell.strip()) for cell in sample if cells.is_number(cell))
    share = len(regular) / max(1, sum(len(row) > 1 for row in rows))
    is_table = share > 0.5 and 3 * len(regular) >= len(rows)
    if separator in (SPACES, WIDE_SPACES):
        joined = sum(
            bool(re.search("[,;|]", cell)) and not cells.is_number(cell) for cell in sample
        )
        is_table &= joined < len(regular[-30:])
    return (
        is_table,
        round(share * numeric / max(1, sum(len(cell.strip()) for cell in sample)), 2),
        share,
    )


def _with_spaced_names(lines: list[str], rows: list[Cells]) -> list[Cells]:
    """Aligned headers such as `sepal length   sepal width`."""
    width = usual_width(rows)
    wide = _split(lines, WIDE_SPACES)
    return [
        other
        if len(row) > width
        and width - 1 <= len(other) <= width
        and not any(map(cells.is_number, row))
        else row
        for row, other in zip(rows, wide, strict=False)
    ]
