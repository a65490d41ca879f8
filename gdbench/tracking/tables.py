"""Runs as rows of MLflow's tables, equal to those that its client writes."""

import uuid
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from gdbench.tracking import artifacts, runs
from gdbench.tracking.database import Database
from gdbench.tracking.schema import LAYOUT

_RUN_TABLES = ("runs", "params", "tags", "metrics", "latest_metrics")


def insert_runs(
    database: Database, new: Mapping[str, runs.Run], experiment: int, location: str
) -> None:
    """Add runs that have just ended, by their ids."""
    now = runs.now()
    usual = now, experiment, "UNKNOWN", "", "", "", "unknown", "active", None
    rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    for run_id, run in new.items():
        folder, start = artifacts.run_location(location, run_id), now - run.milliseconds
        rows["runs"].append((run_id, run.name, run.status, folder, start, *usual))
        rows["params"] += [(key, value, run_id) for key, value in run.params.items()]
        rows["tags"] += [(key, value, run_id) for key, value in run.tags.items()]
        rows["tags"].append(("mlflow.runName", run.name, run_id))
        numbers = [(key, value, now, 0, False, run_id) for key, value in run.metrics.items()]
        rows["metrics"] += numbers
        rows["latest_metrics"] += numbers
        for key, points in run.curves.items():
            rows["metrics"] += [(key, value, now, step, False, run_id) for step, value in points]
            rows["latest_metrics"].append(rows["metrics"][-1])
    for table in _RUN_TABLES:
        database.insert(table, LAYOUT[table], rows[table])


def insert_input(
    database: Database, experiment: int, run_id: str, name: str, digest: str, *source: str
) -> None:
    """Name a dataset as an input of a run."""
    identity = experiment, name, digest
    dataset = uuid.uuid4().hex, *identity, *source, None, None
    database.insert("datasets", LAYOUT["datasets"], [dataset], clash="DO NOTHING")
    query = "SELECT dataset_uuid FROM datasets WHERE experiment_id = ? AND name = ? AND digest = ?"
    link = uuid.uuid4().hex, "DATASET", database.query(query, *identity)[0][0], "RUN", run_id
    database.insert("inputs", LAYOUT["inputs"], [link])


def analyze(database: Database) -> None:
    """Renew the database's statistics, without which the UI's filters take many times longer."""
    if database.is_sqlite:
        database.query("PRAGMA analysis_limit = 2000")
    for table in _RUN_TABLES:
        database.query(f"ANALYZE {table}")
