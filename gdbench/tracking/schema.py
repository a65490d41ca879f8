"""MLflow's tables: recognizing them, and having MLflow create them."""

import functools
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock

from gdbench import machine
from gdbench.errors import GdbenchError, StoreError
from gdbench.tracking import artifacts
from gdbench.tracking.address import Address, sqlite_uri
from gdbench.tracking.database import Database
from gdbench.tracking.quiet import QUIET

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


@functools.cache
def installed_revision() -> str:
    """The installed MLflow's schema, read from its files because importing it takes a second."""
    folder = machine.library_folder("mlflow") / "store" / "db_migrations" / "versions"
    text = b"\n".join(path.read_bytes() for path in folder.glob("*.py")).decode()
    revisions = re.findall(r"^revision\b.*= ['\"](\w+)", text, re.MULTILINE)
    parents = " ".join(re.findall(r"^down_revision\b.*", text, re.MULTILINE))
    return str(next(revision for revision in revisions if revision not in parents))


def revision(database: Database) -> str | None:
    """A store's schema. None for a store that is not there yet, or whose creation is not over."""
    tables = database.tables()
    if "experiments" not in tables or not database.query("SELECT count(*) FROM experiments")[0][0]:
        return None
    found = database.query("SELECT * FROM alembic_version") if "alembic_version" in tables else []
    return str(found[0][0]) if found else "unknown"


def is_known(database: Database) -> bool:
    """Whether the tables that gdbench writes have the columns that it expects."""
    return set(LAYOUT) <= database.tables() and all(
        database.columns(table) - _DEFAULTED.get(table, set()) == set(columns)
        for table, columns in LAYOUT.items()
    )


def other_version(address: Address, found: str) -> str:
    """What to tell the user of a store whose schema is not the installed MLflow's."""
    return (
        f"{address.shown} was made by another MLflow version (schema {found}; the installed one "
        f"has {installed_revision()}), and gdbench never migrates a store. To open it with "
        "MLflow, install the version that made it, or back it up and run `mlflow db upgrade`. "
        "Or name another store with tracking.uri."
    )


def _have_mlflow_create(uri: str, root: str, waiting: Callable[[], None] = lambda: None) -> None:
    """Run creation.py, calling `waiting` once a second."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("creation.py")), root]
    with tempfile.TemporaryFile() as reason:
        creator = subprocess.Popen(
            command,
            env=os.environ | QUIET | {"MLFLOW_TRACKING_URI": uri},
            stdin=subprocess.DEVNULL,
            stdout=reason,
            stderr=subprocess.DEVNULL,
            # Ctrl-C must not reach it while it changes a server's tables.
            process_group=None if uri.startswith("sqlite") else 0,
        )
        while creator.poll() is None:
            waiting()
            with suppress(subprocess.TimeoutExpired):
                creator.wait(1)
        if creator.returncode:
            reason.seek(0)
            raise OSError(f"MLflow could not create it. {reason.read().decode(errors='replace')}")


def _template() -> Path:
    """An empty store, which MLflow takes seconds to make and which is quick to copy."""
    path = machine.cache_folder() / f"empty-store-{installed_revision()}.db"
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent, ignore_cleanup_errors=True) as folder:
                draft = Path(folder) / path.name
                _have_mlflow_create(sqlite_uri(draft), artifacts.location_of(Path(folder)))
                draft.replace(path)
    return path


def is_absent(file: Path) -> bool:
    """Whether an SQLite store has yet to be created."""
    return not file.exists() or not file.stat().st_size


def prepare(address: Address) -> None:
    """Start on what a new SQLite store needs, while the sweep is being planned."""

    def make_template(file: Path) -> None:
        # `create_file` tries again, and reports what goes wrong.
        with suppress(OSError, GdbenchError):
            if is_absent(file):
                _template()

    if address.file:
        threading.Thread(target=make_template, args=[address.file], daemon=True).start()


def create_file(file: Path) -> None:
    """Create an SQLite store, under another name first so that it is either whole or absent."""
    template, draft = _template(), file.with_name(f"{file.name}.new")
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock", timeout=15):
        if not is_absent(file):
            return
        try:
            Path(f"{draft}-journal").unlink(missing_ok=True)
            shutil.copyfile(template, draft)
            with closing(sqlite3.connect(draft)) as connection, connection:
                location = artifacts.location_of(file.parent / "mlruns" / "0")
                connection.execute("UPDATE experiments SET artifact_location = ?", [location])
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)


def create_tables(address: Address, database: Database, answered: Callable[[], None]) -> None:
    """Create a store in a database server, for as long as that takes and the server answers."""
    if database.is_sqlite:
        raise StoreError(f"{address.shown} is a database, but not MLflow's. Name another file.")

    def ask() -> None:
        database.query("SELECT 1")
        answered()

    root = artifacts.location_of(artifacts.own_folder(address, "0").parent)
    _have_mlflow_create(address.uri, root, ask)
