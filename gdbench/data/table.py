"""A table as it was found, before its columns are chosen and encoded."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa

from gdbench import machine
from gdbench.errors import unknown
from gdbench.kernels.layout import Array


@dataclass(frozen=True)
class Reading:
    """What the user said about a table. None leaves it to be found out."""

    target: str | None = None
    features: str | Sequence[str] | None = None
    drop: str | Sequence[str] | None = None
    categorical: str | Sequence[str] | None = None
    numeric: str | Sequence[str] | None = None
    missing: str | Sequence[str] | None = None
    sheet: str | None = None
    header: int | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    # Leaves a text file's cells as they are written, so that `nan` differs from an empty cell.
    as_text: bool = False


@dataclass
class Table:
    """A table's columns, with their cells as the file or the user gave them.

    Attributes:
        headers: as written; blank where a column has none.
        lines: each row's line in its file, or its number.
        decimal: the decimal mark, where the numbers read so far have shown it.
    """

    headers: list[str]
    columns: list[pd.Series]
    lines: Array
    notes: list[str] = field(default_factory=list)
    separator: str = ""
    decimal: str | None = None

    def __post_init__(self) -> None:
        seen: Counter[str] = Counter()
        self.names = []
        for position, header in enumerate(self.headers):
            name = " ".join(header.split()) or str(position + 1)
            seen[name] += 1
            self.names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> "Table":
        """The table of a DataFrame's columns. Its index is ignored."""
        headers = [" ".join(map(str, n)) if isinstance(n, tuple) else str(n) for n in frame.columns]
        columns = [column.reset_index(drop=True) for _, column in frame.items()]
        return cls(headers, columns, np.arange(len(frame)) + 1)

    def label(self, j: int) -> str:
        """A column's name in a sentence, where a bare number would read as a count."""
        return f"column {self.names[j]}" if self.names[j].isdecimal() else self.names[j]

    def position(self, name: str) -> int:
        """Find a column by its name in any letter case and spacing, or else by its number."""
        if name in self.names:
            return self.names.index(name)
        for spelling in (str.casefold, _bare):
            found = [j for j, own in enumerate(self.names) if spelling(own) == spelling(name)]
            if len(found) == 1:
                return found[0]
        if name.strip().isdecimal() and 0 < int(name) <= len(self.names):
            return int(name) - 1
        raise unknown("column", name, self.names)

    def positions(self, names: str | Sequence[str] | None) -> list[int]:
        """Find each column of a list, or of names separated by commas."""
        if isinstance(names, str):
            names = [names] if names in self.names else names.split(",")
        return list(dict.fromkeys(self.position(name) for name in names or () if name.strip()))


def _bare(name: str) -> str:
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def frame_of(columns: pa.Table) -> pd.DataFrame:
    """Turn an Arrow table into a DataFrame, giving back each column's memory as it goes."""
    frame: pd.DataFrame = columns.to_pandas(split_blocks=True, self_destruct=True)
    pa.default_memory_pool().release_unused()
    return frame


def require_room(rows: float, columns: float) -> None:
    """Refuse a table that would not fit in memory."""
    # The table, the features and the design matrix each hold every number once.
    what = f"A table of {rows:,.0f} rows by {columns:,.0f} columns"
    machine.require_memory((24.0 * rows + 4096) * columns, what, "Use fewer rows or columns.")
