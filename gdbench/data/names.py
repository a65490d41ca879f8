"""Columns that look like quantities and may not be: row numbers and postal codes."""

import re
import shlex
import unicodedata

import numpy as np

from gdbench.data.column import Column
from gdbench.kernels.layout import Array

# These match a name's words in lower case, with one space between them.
_SAYS_IDENTIFIER = re.compile(
    r"|(.* )?id|id .*|index|idx|unnamed 0( \d)?|level 0|(.* )?(no|nr)|[sn]r?o|sl?no|srno|lfdnr"
    r"|(row|record|obs|observation|serial|seq|sequence) ?(n|no|nr|num|number|id|index|idx|names?)"
    r"|row|obs|serial|序号|序號|编号|編號"
)
# A real quantity may be called so too: the values must also be 1, 2, 3 and so on.
_MAY_SAY_IDENTIFIER = re.compile(
    r"(.* )?(num|number|nummer|numero|número|numéro|index|idx|counter)|s ?n|n ?°|rows|row ?count"
    r"|(line|case|sample|entry|item|record|observation|instance|seq|sequence|zeile)(no|num|number)?"
)
_SAYS_POSTAL_CODE = re.compile(
    r"(.* )?(zip ?(code|cd|\d)?|post(al)? ?(code|cd)|pin ?code|plz|postleitzahl|cep|zcta5?"
    r"|code postal|c[oó]digo postal|邮编|邮政编码|郵遞區號)s?( .*)?|postal"
)


def words_of(header: str) -> str:
    """A name's words in lower case, with one space between them."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", header))
    return " ".join(re.findall(r"[^\W_]+|°", spaced.casefold()))


def counts_rows(values: Array) -> bool:
    """Whether the values are 0, 1, 2, ... or 1, 2, 3, ..., in that order."""
    if len(values) < 3 or values[0] not in (0, 1) or values[-1] != values[0] + len(values) - 1:
        return False
    return bool((np.diff(values) == 1).all())


def is_identifier(header: str, column: Column) -> bool:
    """Whether a column's name and its values both say that it only tells the rows apart."""
    name = words_of(header)
    # In capitals, NO is also nitric oxide.
    is_doubtful = header.strip() == "NO" or bool(_MAY_SAY_IDENTIFIER.fullmatch(name))
    is_plain = header.strip() != "NO" and bool(_SAYS_IDENTIFIER.fullmatch(name))
    if column.levels or column.unusable or not (is_plain or is_doubtful):
        return False
    present = np.sort(column.values[np.isfinite(column.values)])
    if is_plain:
        return bool((present % 1 == 0).all() and np.diff(present).all())
    return counts_rows(present)


def counter_note(name: str) -> str:
    """What to say of a feature that counts the rows."""
    return f"column {name} counts the rows, and is a feature unless you --drop it"


def postal_code_note(name: str, column: Column) -> str | None:
    """How a column that is named as a postal code was read; None for any other column."""
    if not _SAYS_POSTAL_CODE.fullmatch(words_of(name)):
        return None
    flag = f"--categorical {shlex.quote(name)}"
    if column.levels:
        return f"column {name} is read as categories, as {flag} would"
    how = "is left out" if column.unusable else "is read as a quantity"
    return f"column {name} {how}, and {flag} would make each postal code a category"
