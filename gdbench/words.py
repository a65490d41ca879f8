"""Numbers and names as messages show them."""

import math
from collections.abc import Sequence


def number(value: float | None, digits: int = 3) -> str:
    """A few significant digits; empty for a value that does not apply."""
    if value is None or math.isnan(value):
        return ""
    # Rounding error alone must not decide between 284 and 285.
    rounded = float(f"{float(f'{value:.13g}'):.{digits}g}")
    return f"{rounded:,.0f}" if 10**digits <= abs(rounded) < 1e7 else f"{rounded:.{digits}g}"


def digits_to_part(one: float, other: float, least: int = 3) -> int:
    """The fewest significant digits at which two numbers read differently."""
    return next((d for d in range(least, 8) if number(one, d) != number(other, d)), least)


def count(amount: float, noun: str) -> str:
    """Such as "1 step" or "2,000 steps"."""
    return f"{amount:,.0f} {noun}{'' if amount == 1 else 's'}"


def duration(seconds: float) -> str:
    """A rough length of time, in the unit that suits it."""
    for unit, length in (("year", 31_557_600), ("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return count(float(f"{seconds / length:.2g}"), unit)
    return count(max(round(seconds), 1), "second")


def some(names: Sequence[str], most: int = 6) -> str:
    """The first names, and how many more there are."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def printable(text: str) -> str:
    """Text with its control characters spelled out, so that a terminal does not obey them."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def span(low: float, high: float, digits: int = 3) -> str:
    """A range, or one number where its ends read the same."""
    first, last = number(low, digits), number(high, digits)
    return first if first == last else f"{first} to {last}"


def cell(value: object) -> str:
    """A setting's value in a table; empty where it has none."""
    return number(value, 6) if isinstance(value, float) else "" if value is None else str(value)


def setting(key: str, value: object) -> str:
    """A setting as it is typed."""
    text = f"[{','.join(map(cell, value))}]" if isinstance(value, list) else cell(value)
    return f"{key}={text or 'none'}"


def columns(rows: Sequence[Sequence[str]], omitted: int) -> str:
    """Rows of text as aligned columns, with a last line that counts those left out."""
    shown = [[printable(text).replace("\n", " ") for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    if omitted:
        lines.append(f"... and {count(omitted, 'more row')}")
    return "\n".join(lines)
