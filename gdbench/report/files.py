"""The files that a sweep leaves."""

import json
from collections.abc import Callable, Collection
from pathlib import Path

import yaml

from gdbench.report import html, markdown
from gdbench.report.digest import Digest
from gdbench.results.columns import check_format
from gdbench.results.record import SweepRecord, completed
from gdbench.results.table import write_csv, write_parquet

RECORD, PARQUET, CSV = "sweep.json", "results.parquet", "results.csv"


def _text(render: Callable[[Digest], str]) -> Callable[[Digest, Path], object]:
    return lambda digest, path: path.write_text(render(digest), "utf-8")


def _configuration(digest: Digest) -> str:
    settings = digest.record["configuration"]
    return yaml.safe_dump(settings, allow_unicode=True, default_flow_style=None, width=100)


# The small files come first, in case the disk fills up.
_WRITERS: dict[str, Callable[[Digest, Path], object]] = {
    "report.md": _text(markdown.render),
    "summary.csv": lambda digest, path: write_csv(digest.frame, path),
    "config.yaml": _text(_configuration),
    RECORD: _text(lambda digest: json.dumps(digest.record, separators=(",", ":"))),
    PARQUET: lambda digest, path: write_parquet(digest.table, path),
    CSV: lambda digest, path: write_csv(digest.table, path),
    "report.html": _text(html.render),
}
NAMES = tuple(_WRITERS)
# The files that hold the runs' ids, and those that hold the pictures.
RESULTS, WITH_PICTURES = (PARQUET, CSV), (RECORD, "report.md", "report.html")


def write(digest: Digest, folder: Path, names: Collection[str] = NAMES) -> dict[str, OSError]:
    """Write each of these files whole or not at all, and return why any were not written."""
    failures = {}
    for name in names:
        try:
            _WRITERS[name](digest, folder / name)
        except OSError as error:
            failures[name] = error
            (folder / name).unlink(missing_ok=True)
    return failures


def read_record(path: Path) -> SweepRecord:
    """The record in a sweep.json of this format or an earlier one."""
    record = json.loads(path.read_bytes())
    check_format(record["format_version"], path.name)
    return completed(record)
