"""The files that a sweep leaves."""

import json
from collections.abc import Callable, Collection
from pathlib import Path

import yaml

from gdbench.report import html, markdown
from gdbench.report.contents import Report
from gdbench.results.columns import check_format
from gdbench.results.record import SweepRecord, completed
from gdbench.results.table import write_csv, write_parquet

RECORD, PARQUET, CSV = "sweep.json", "results.parquet", "results.csv"


def _text(render: Callable[[Report], str]) -> Callable[[Report, Path], object]:
    return lambda report, path: path.write_text(render(report), "utf-8")


def _configuration(report: Report) -> str:
    settings = report.record["configuration"]
    return yaml.safe_dump(settings, allow_unicode=True, default_flow_style=None, width=100)


# The small files come first, in case the disk fills up.
_WRITERS: dict[str, Callable[[Report, Path], object]] = {
    "report.md": _text(markdown.render),
    "summary.csv": lambda report, path: write_csv(report.frame, path),
    "config.yaml": _text(_configuration),
    RECORD: _text(lambda report: json.dumps(report.record, separators=(",", ":"))),
    PARQUET: lambda report, path: write_parquet(report.table, path),
    CSV: lambda report, path: write_csv(report.table, path),
    "report.html": _text(html.render),
}
NAMES = tuple(_WRITERS)
# The files that hold the runs' ids, and those that hold the pictures.
RESULTS, WITH_PICTURES = (PARQUET, CSV), (RECORD, "report.md", "report.html")


def write(report: Report, folder: Path, names: Collection[str] = NAMES) -> dict[str, OSError]:
    """Write each of these files whole or not at all, and return why any were not written."""
    failures = {}
    for name in names:
        try:
            _WRITERS[name](report, folder / name)
        except OSError as error:
            failures[name] = error
            (folder / name).unlink(missing_ok=True)
    return failures


def read_record(path: Path) -> SweepRecord:
    """The record in a sweep.json of this format or an earlier one."""
    record = json.loads(path.read_bytes())
    check_format(record["format_version"], path.name)
    return completed(record)
