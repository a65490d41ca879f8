"""What the words of the report's tables mean, for a reader who has not seen the manual."""

from gdbench.report.digest import Grid

GAP = (
    "The gap says how far the loss is above its floor, the lowest that it can reach. At a gap "
    "of 0 it is there; at about 1 it has learned nothing."
)
_COLUMNS = {
    "use": "is the recommended rate",
    "stable rates": "are those tried that held on every seed",
    "good rates": "are the stable ones that do nearly as well as the best",
    "predicted": "is the limit that theory gives, or a rough guide to it",
    "edge": "is the rate at which a search saw runs stop being stable",
    "fastest": "is the rate that needed the fewest steps to the gap shown, or else ended lowest",
    "passes": "is how often that run went through the data",
}


def meanings(table: Grid) -> list[str]:
    """Paragraphs that explain the columns of a table of stable ranges."""
    columns = [f"“{name}” {_COLUMNS[name]}" for name in table.header if name in _COLUMNS]
    return ["; ".join(columns) + ".", GAP]
