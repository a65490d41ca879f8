"""MLflow's tables: recognizing them, and having MLflow create them."""

import functools
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from filelock import FileLock

from gdbench import machine
from gdbench.errors import StoreError
from gdbench.tracking.address import Address
from gdbench.tracking.database import Database
from gdbench.tracking.quiet import QUIET, import_mlflow

_POINT = ("key", "value", "timestamp", "step", "is_nan", "run_uuid")
LAYOUT = {
    "runs": (
        *("run_uuid", "name", "status", "artifact_uri", "start_time", "end_time", "experiment_id"),
        *("source_type", "source_name", "entry_point_name", "source_version", "user_id"),
        *("lifecycle_stage", "deleted_time"),
    ),
    "params": ("key", "value", "run_uuid"),
    "tags": ("key", "value", "run_uuid"),
    "metrics": _POINT,
    "latest_metrics": _POINT,
    "experiments": (
        *("name", "artifact_location", "lifecycle_stage", "creation_time", "last_update_time"),
    ),
    "experiment_tags": ("key", "value", "experiment_id"),
    "datasets": (
        *("dataset_uuid", "experiment_id", "name", "digest", "dataset_source_type"),
        *("dataset_source", "dataset_schema", "dataset_profile"),
    ),
    "inputs": ("input_uuid", "source_type", "source_id", "destination_type", "destination_id"),
}
# Columns that the database fills in.
_DEFAULTED = {"experiments": {"experiment_id", "workspace"}, "inputs": {"step"}}
_CREATE = (
    "import os, mlflow; mlflow.MlflowClient(os.environ['MLFLOW_TRACKING_URI']).get_experiment('0')"
)


@functools.cache
def installed_revision() -> str:
    """Read from MLflow's migration files, because importing it takes a second."""
    folder = machine.library_folder("mlflow") / "store" / "db_migrations" / "versions"
    text = b"\n".join(path.read_bytes() for path in folder.glob("*.py")).decode()
    revisions = re.findall(r"^revision\b.*= ['\"](\w+)", text, re.MULTILINE)
    parents = " ".join(re.findall(r"^down_revision\b.*", text, re.MULTILINE))
    return str(next(revision for revision in revisions if revision not in parents))


def revision(database: Database) -> str | None:
    """None for a store that is not there yet, or whose creation was cut short."""
    tables = database.tables()
    if "experiments" not in tables or not database.query("SELECT count(*) FROM experiments")[0][0]:
        return None
    found = database.query("SELECT * FROM alembic_version") if "alembic_version" in tables else []
    return str(found[0][0]) if found else "unknown"


def is_known(database: Database) -> bool:
    return set(LAYOUT) <= database.tables() and all(
        database.columns(table) - _DEFAULTED.get(table, set()) == set(columns)
        for table, columns in LAYOUT.items()
    )


def other_version(address: Address, found: str) -> str:
    return (
        f"{address.shown} was made by another MLflow version (schema {found}; the installed one "
        f"has {installed_revision()}), and gdbench never migrates a store. To open it with "
        "MLflow, install the version that made it, or back it up and run `mlflow db upgrade`. "
        "Or name another store with tracking.uri."
    )


def _have_mlflow_create(uri: str) -> None:
    """In another process, so that the sweep computes meanwhile."""
    environment = os.environ | QUIET | {"MLFLOW_TRACKING_URI": uri}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _CREATE]
        done = subprocess.run(command, env=environment, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise OSError(f"MLflow could not create it: {done.stderr.strip().splitlines()[-1:]}")


def _template() -> Path:
    """An empty store, which MLflow takes seconds to make and which is quick to copy."""
    path = machine.cache_folder() / f"empty-store-{installed_revision()}.db"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent, ignore_cleanup_errors=True) as folder:
                _have_mlflow_create(f"sqlite:///{Path(folder) / path.name}")
                (Path(folder) / path.name).replace(path)
    return path


def is_absent(file: Path) -> bool:
    return not file.exists() or not file.stat().st_size


def create_file(file: Path) -> None:
    """Built under another name, so that the store is either whole or absent."""
    template, draft = _template(), file.with_name(f"{file.name}.new")
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock", timeout=15):
        if is_absent(file):
            Path(f"{draft}-journal").unlink(missing_ok=True)
            shutil.copyfile(template, draft)
            with closing(sqlite3.connect(draft)) as connection, connection:
                location = str(file.parent / "mlruns" / "0")
                connection.execute("UPDATE experiments SET artifact_location = ?", [location])
            draft.replace(file)


def create_tables(address: Address, database: Database) -> None:
    """In this process, so that a kill cannot leave MLflow at work with the lock gone."""
    if database.is_sqlite:
        raise StoreError(f"{address.shown} is a database, but not MLflow's. Name another file.")
    while not database.query("SELECT pg_try_advisory_lock(0, 1)")[0][0]:
        time.sleep(0.1)
    try:
        if revision(database) is None:
            import_mlflow().MlflowClient(address.uri).get_experiment("0")
    finally:
        database.query("SELECT pg_advisory_unlock(0, 1)")
