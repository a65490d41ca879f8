"""Numbers and names as messages show them."""

import math
from collections.abc import Sequence


def number(value: float | None, digits: int = 3) -> str:
    """A few significant digits; empty for a value that does not apply."""
    if value is None or math.isnan(value):
        return ""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.0f}" if 10**digits <= abs(rounded) < 1e7 else f"{rounded:.{digits}g}"


def count(amount: float, noun: str) -> str:
    return f"{amount:,.0f} {noun}{'' if amount == 1 else 's'}"


def some(names: Sequence[str], most: int = 6) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def span(low: float, high: float) -> str:
    return number(low) if number(low) == number(high) else f"{number(low)} to {number(high)}"


def cell(value: object) -> str:
    return number(value, 6) if isinstance(value, float) else "" if value is None else str(value)


def setting(key: str, value: object) -> str:
    return f"{key}={cell(value) or 'none'}"


def columns(rows: Sequence[Sequence[str]], omitted: int) -> str:
    shown = [[printable(text).replace("\n", " ") for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    return "\n".join([*lines, *[f"... and {count(omitted, 'more row')}"] * bool(omitted)])
