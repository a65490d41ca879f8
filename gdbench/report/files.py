"""The files that a sweep leaves."""

import json
from pathlib import Path

import pandas as pd
import yaml

from gdbench.report import html, markdown
from gdbench.report.digest import Digest
from gdbench.results.columns import check_format
from gdbench.results.record import SweepRecord, completed
from gdbench.results.table import write_csv, write_parquet

RECORD, PARQUET = "sweep.json", "results.parquet"
NAMES = (RECORD, PARQUET, "results.csv", "summary.csv", "config.yaml", "report.md", "report.html")


def write_reports(digest: Digest, folder: Path) -> None:
    """All that does not wait for the runs' ids."""
    record = digest.record
    texts = {
        RECORD: json.dumps(record, separators=(",", ":")),
        "config.yaml": yaml.safe_dump(
            record["configuration"], allow_unicode=True, default_flow_style=None, width=100
        ),
        "report.md": markdown.render(digest),
        "report.html": html.render(digest),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, "utf-8")
    write_csv(digest.frame, folder / "summary.csv")


def write_results(table: pd.DataFrame, folder: Path) -> None:
    write_parquet(table, folder / PARQUET)
    write_csv(table, folder / "results.csv")


def read_record(path: Path) -> SweepRecord:
    record = json.loads(path.read_bytes())
    check_format(record["format_version"], path.name)
    return completed(record)
