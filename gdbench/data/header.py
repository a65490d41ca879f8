"""Finds the header and the first row of data among a table's first rows."""

import re
from collections import Counter
from typing import NamedTuple

from gdbench.data.cells import is_missing, is_number
from gdbench.errors import InputError

Cells = list[str]
_UNIT = re.compile(
    r"|[(\[].*[)\]]|.*[%°²³$€£].*|\w{1,3}/\w{1,3}|-|[kcmµ]?(m[23]?|g|l|s|w|wh|hz|pa)|h|min|"
    r"years?|days?|hours?|usd|eur|gbp|lbs?|in|ft|sqft|units?|count",
    re.IGNORECASE,
)


class Header(NamedTuple):
    """The columns' names. `start` is the index of the first row of data."""

    names: Cells
    start: int
    notes: list[str]


def filled(row: Cells) -> int:
    """How many of a row's cells are not empty."""
    return sum(bool(cell.strip()) for cell in row)


def usual_width(rows: list[Cells]) -> int:
    """The commonest number of cells in a row."""
    widths = Counter(len(row) for row in rows if filled(row) > 1)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def find_header(rows: list[Cells], stated: int | None) -> Header:
    """Find the header. `stated` is its line number as the user gave it, or 0 for none."""
    width = usual_width(rows)
    if stated is not None:
        if stated > len(rows):
            raise InputError(f"--header {stated} is past the first {len(rows)} lines.")
        width = usual_width(rows[stated:])
        return Header(_named(rows[stated - 1] if stated else None, width), stated, [])
    full = [i for i, row in enumerate(rows) if len(row) >= width and filled(row) > 1]
    if not full:
        raise InputError("No table was found: it needs at least two columns.")
    body = [rows[i] for i in full[len(full) > 1 :][-100:]]
    numeric = [j for j in range(width) if _mostly_numbers([row[j] for row in body])]
    first = next((i for i in full if _is_data(rows[i], numeric)), full[0]) if numeric else full[0]
    above = [i for i in range(first) if _may_be_header(rows[i], numeric, width)]
    below = [rows[i] for i in full if i > first]
    if not above:
        if _is_disguised_header(rows[first], below, numeric):
            return Header(_named(rows[first], width), first + 1, [])
        start = next(i for i in full if i == first or any(is_number(rows[i][j]) for j in numeric))
        return Header(_named(None, width), start, [])
    fullest = max(min(filled(rows[i]), width) for i in above)
    # A title can have as many words as the table has columns, so the last such row wins.
    chosen = [i for i in above if min(filled(rows[i]), width) == fullest][-1]
    if chosen - 1 in above and _is_units(rows[chosen]) and not _is_units(rows[chosen - 1]):
        chosen -= 1
    if filled(rows[chosen]) < filled(rows[first]) - 1 and _is_disguised_header(
        rows[first], below, numeric
    ):
        chosen = first
    following = rows[chosen + 1] if chosen + 1 < first else []
    has_units = filled(following) > 0 and (_is_units(following) or chosen + 1 in above)
    notes = [f"line {chosen + 2}, under the header, is not data"] if has_units else []
    return Header(_named(rows[chosen], width), chosen + 1 + has_units, notes)


def _named(row: Cells | None, width: int) -> Cells:
    if row is None:
        return [str(j + 1) for j in range(width)]
    names = [re.sub(r"^#+\s+|^#$", "", row[0].strip()), *row[1:]] if row else []
    if len(names) == width + 1 and not names[0]:
        return names[1:]
    # R and pandas give their row names no header.
    return ["", *names] if len(names) == width - 1 else names + [""] * (width - len(names))


def _mostly_numbers(cells: Cells) -> bool:
    present = [cell for cell in cells if not is_missing(cell)]
    return bool(present) and 2 * sum(map(is_number, present)) >= len(present)


def _is_data(row: Cells, numeric: list[int]) -> bool:
    cells = [row[j] for j in numeric]
    return all(is_number(cell) or is_missing(cell) for cell in cells) and any(map(is_number, cells))


def _may_be_header(row: Cells, numeric: list[int], width: int) -> bool:
    """It is wide enough, and has mostly words where the table has numbers."""
    if len(row) < width - 1 or filled(row) < max(2, width / 2):
        return False
    names = _named(row, width)
    if filled(names[width:]) and (row[0].startswith("#") or filled(names[:width]) < width):
        return False
    words = sum(not is_number(names[j], False) and not is_missing(names[j]) for j in numeric)
    amounts = [names[j] for j in numeric if is_number(names[j], False)]
    is_counting = len(amounts) > 1 and _counts(amounts) is not None
    return words > 0 and (words > len(amounts) or is_counting)


def _is_units(row: Cells) -> bool:
    return all(_UNIT.fullmatch(cell.strip()) for cell in row[1:]) and filled(row) > 0


def _counts(cells: Cells) -> int | None:
    """The first of whole numbers that rise by one."""
    if not all(cell.strip().isdecimal() for cell in cells):
        return None
    first = int(cells[0])
    return first if list(map(int, cells)) == list(range(first, first + len(cells))) else None


def _is_disguised_header(row: Cells, below: list[Cells], numeric: list[int]) -> bool:
    """Names that are numbers, as pandas' 0, 1, 2 or years, or names over columns of text."""
    if not numeric:
        return not any(
            cell == other[j] for other in below for j, cell in enumerate(row[: len(other)])
        )
    named = [j for j in numeric if row[j].strip()]
    under = [other[j].strip() for other in below for j in named if is_number(other[j])]
    if not under or not all(row[j].strip().isdecimal() for j in named):
        return False
    years = [1800 <= int(row[j]) <= 2200 for j in named]
    if all(years) and not any(
        cell.isdecimal() and 1800 <= int(cell) <= 2200 for cell in under[: len(named)]
    ):
        return len(named) > 1 and [int(row[j]) for j in named] == sorted(
            {int(row[j]) for j in named}
        )
    first = _counts([row[j] for j in named])
    has_fractions = [
        all(not other[j].strip().lstrip("-").isdecimal() for other in below) for j in named
    ]
    if first == 0 and len(named) > 1:
        return len(named) > 3 or not row[0].strip() or all(has_fractions[: max(2, len(named) - 1)])
    return first == 1 and len(named) > 2 and len(below) > 2 and all(has_fractions[:-1])
