"""What text in a cell means: a number however it is written, a date, or nothing."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from gdbench.kernels.layout import Array

# Named in full, because `str` means another type in each version of pandas.
TEXT = pd.StringDtype("pyarrow")
# In lower case. A column of text may well mean the second kind as a value.
MISSING = ("", "na", "n/a", "?", "nan", "null", "#n/a", "<na>")
MISSING_NUMBER = (
    *MISSING,
    *("none", "missing", "n.a.", "-", "--", "–", "—", ".", "..", "-nan"),
    *("#div/0!", "#value!", "#num!", "#ref!"),
    *(sign + word for sign in ("", "+", "-") for word in ("inf", "infinity", "∞")),
)
_SPACES = " \u00a0\u202f\u2009"
_CURRENCY = "[$€£¥₹]"
_PREFIX = rf"[-+−]?(?:[A-Z]{{0,2}}{_CURRENCY}[{_SPACES}]?[-−]?)?"
_UNIT = rf"[{_SPACES}]?(?:%|{_CURRENCY}|[A-Za-z°µμ][A-Za-z°µμ²³/]{{0,7}}[23]?)"
_BEFORE_UNIT = rf"^\(.*|^\D*[\d.,'’{_SPACES}]*(?:[eE][-+]?\d+)?"
_DATE = (
    r"\d{4}[-/.]\d\d?(?:[-/.]\d\d?)?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d(?::[\d.]+)?"
    r"|(?:\d\d?[- ])?[A-Za-z]{3,9}\.?[- ](?:\d\d?,? \d{4}|\d{4})|\d\d?-[A-Za-z]{3}-\d\d"
)
DATE = rf"(?:{_DATE})(?:[T ]\d\d?:\d\d.*| [AP]M)?"


def _pattern(decimal: str) -> str:
    mark, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    thousands = (
        rf"[1-9]\d{{0,2}}(?:[{group}'’{_SPACES}]\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    )
    digits = rf"(?:(?:{thousands}|\d+)(?:{mark}\d+)?|{mark}\d+)(?:[eE][-+]?\d+)?"
    bare = r"|[-+]?\d+\.(?:[eE][-+]?\d+)?" if decimal == "." else ""
    return rf"(?:{_PREFIX}{digits}(?:{_UNIT})?|\({_CURRENCY}?{digits}\){bare})"


NUMBER = {decimal: _pattern(decimal) for decimal in ".,"}
_ANY_NUMBER = re.compile(f"{NUMBER['.']}|{NUMBER[',']}")
_ENDS_IN_LETTER = re.compile(r"[A-Za-z][23]?$")


def is_number(cell: str, units: bool = True) -> bool:
    """Whether a cell is a number, with either decimal mark. `units` allows one such as 12 kg."""
    cell = cell.strip().removesuffix("-")
    is_bare = units or not _ENDS_IN_LETTER.search(cell) or cell.lower()[-2:] in ("e2", "e3")
    return is_bare and bool(_ANY_NUMBER.fullmatch(cell))


def as_text(column: pd.Series) -> pd.Series:
    """A column's cells as text; a missing one is empty."""
    return column.astype(TEXT).fillna("")


def is_missing(cell: str) -> bool:
    """Whether a cell among numbers says that its number is missing."""
    return cell.strip().lower() in MISSING_NUMBER


def tidy(text: pd.Series) -> pd.Series:
    """One spelling of each letter, digit and space, and a trailing minus moved to the front."""
    if text.str.contains("[^ -~]").any():
        text = text.str.normalize("NFKC").str.replace(r"[\x00-\x1f]", " ", regex=True)
    text = text.str.strip()
    if text.str.contains("  |-$").any():
        text = text.str.replace(" +", " ", regex=True).str.replace(
            r"^(\d[\d.,]*)-$", r"-\1", regex=True
        )
    return text


class Marks(NamedTuple):
    """Cells that only a decimal point explains, only a decimal comma, or either."""

    point: int
    comma: int
    doubtful: str | None

    @property
    def decimal(self) -> str | None:
        """The mark that explains more cells, if either does."""
        return None if self.point == self.comma else "." if self.point > self.comma else ","


def marks(text: pd.Series) -> Marks:
    """Count the cells that show each decimal mark."""
    point, comma = (text.str.fullmatch(NUMBER[decimal]) for decimal in ".,")
    either = text[point & comma & text.str.contains("[.,]")]
    doubtful = either.iloc[0] if len(either) else None
    return Marks(int((point & ~comma).sum()), int((comma & ~point).sum()), doubtful)


def numbers(text: pd.Series, decimal: str) -> Array:
    """Each cell's number; NaN for one that is no number, or has another unit than most."""
    values = np.full(len(text), np.nan)
    matching = text.str.fullmatch(NUMBER[decimal]).to_numpy(bool, copy=True)
    cells = text[matching]
    if cells.str.contains(r"[^-+\d.eE]|[eE]$").any() or decimal == ",":
        units = cells.str.replace(_BEFORE_UNIT, "", regex=True)
        usual = units[units != ""].mode()
        unit = usual.iloc[0] if len(usual) else ""
        # A bare number among "12 kg" is in kg, but "3rd" among bare numbers is a stray word.
        unit = unit if 2 * (units == unit).sum() >= len(units) else ""
        matching[matching] = same = units.isin(["", unit]).to_numpy(bool)
        cells, percent = cells[same], units[same] == "%"
        cells = cells.str.removesuffix(unit) if unit else cells
        cells = cells.str.replace(r"^\(|−", "-", regex=True)
        cells = cells.str.replace(rf"[A-Z]*{_CURRENCY}|[^-+\d{decimal}eE]", "", regex=True)
        cells = cells.str.replace(",", ".").str.replace(r"^[-+]+-", "-", regex=True)
        cells = cells.mask((percent & ~cells.str.contains("[eE]")).to_numpy(bool), cells + "e-2")
    values[matching] = cells.astype("float64[pyarrow]").to_numpy(float)
    return values
