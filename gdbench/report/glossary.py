"""What the words of the report's tables mean, for a reader who has not seen the manual."""

from gdbench.report.contents import Report
from gdbench.report.tables import TextTable

_GAP = (
    "The gap says how far the loss is above its floor: the least possible loss, your target, or "
    "else 0. A gap of 0.01 is 1% of the way from there up to a model that has learned nothing."
)
_BEST_LOSS = (
    "Where the least possible loss is not known, steps count towards the sweep's best loss."
)
_COLUMNS = {
    "use": "is the recommended rate",
    "result": "is what it gives, as the steps to converge or the final loss",
    "good rates": "do nearly as well as the best",
    "stable rates": "held on every seed that they were run on",
    "predicted": "is the limit that theory gives, or a rough guide to it",
    "edge": "is where a search saw runs stop being stable",
    "fastest": "is the rate that needed the fewest steps",
    "passes": "are its passes over the data",
    "gradients": "are the gradients that it computed",
}


def gap(report: Report) -> str:
    """What a gap is, in this sweep."""
    return f"{_GAP} {_BEST_LOSS}" if report.summary.floors else _GAP


def meanings(report: Report, table: TextTable) -> list[str]:
    """Paragraphs that explain a table of stable ranges."""
    columns = "; ".join(f"“{name}” {_COLUMNS[name]}" for name in table.header if name in _COLUMNS)
    has_gap = {"fastest", "gap over seeds"}.intersection(table.header)
    return [f"{columns}.", gap(report)] if has_gap else [f"{columns}."]
