"""An experiment's row in MLflow's tables: finding it, creating it, and placing its files."""

import logging
import os
from typing import NamedTuple

from gdbench.errors import StoreError
from gdbench.tracking import artifacts, runs
from gdbench.tracking.address import DEFAULT_WORKSPACE, Address
from gdbench.tracking.database import Database
from gdbench.tracking.schema import LAYOUT

log = logging.getLogger("gdbench")


class Experiment(NamedTuple):
    """`location` is where its runs keep their files."""

    number: int
    location: str
    is_active: bool


def workspace_in(database: Database, address: Address) -> str | None:
    """The workspace to use, or None if the store is older than workspaces."""
    has_workspaces, wanted = "workspace" in database.columns("experiments"), address.workspace
    if wanted != DEFAULT_WORKSPACE:
        if has_workspaces and database.query("SELECT 1 FROM workspaces WHERE name = ?", wanted):
            return wanted
        missing = f"MLFLOW_WORKSPACE names {wanted!r}, which {address.shown} does not have."
        # Without this variable, MLflow too would use the default workspace.
        if os.environ.get("MLFLOW_ENABLE_WORKSPACES", "").lower() in ("true", "1"):
            raise StoreError(f"{missing} Create it, or name another.")
        log.warning("%s Its default workspace is used.", missing)
    return DEFAULT_WORKSPACE if has_workspaces else None


def find(database: Database, name: str, workspace: str | None) -> Experiment | None:
    """The experiment of this name, deleted or not."""
    query = (
        "SELECT experiment_id, artifact_location, lifecycle_stage FROM experiments WHERE name = ?"
    )
    if workspace:
        found = database.query(f"{query} AND workspace = ?", name, workspace)
    else:
        found = database.query(query, name)
    return next((Experiment(n, place or "", stage == "active") for n, place, stage in found), None)


def create(database: Database, name: str, workspace: str | None) -> None:
    """Add an experiment, which has no location until `place` gives it one."""
    now = runs.now()
    row = dict(zip(LAYOUT["experiments"], (name, "", "active", now, now), strict=True))
    if workspace:
        row["workspace"] = workspace
    database.insert("experiments", list(row), [list(row.values())])


def place(
    database: Database, address: Address, experiment: Experiment, workspace: str | None
) -> None:
    """Give an experiment a location if it has none, or if the one that it has cannot be used."""
    number, old, _ = experiment
    new = artifacts.location_of(artifacts.own_folder(address, str(number)))
    if not old:
        query = "SELECT default_artifact_root FROM workspaces WHERE name = ?"
        for (root,) in database.query(query, workspace) if workspace else []:
            new = f"{root.rstrip('/')}/{number}" if root else new
    elif old == new or not _must_move(address, experiment):
        return
    database.query(
        "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?", new, number
    )
    if old and address.file:
        database.query(
            "UPDATE runs SET artifact_uri = ? || substr(artifact_uri, ?) "
            "WHERE experiment_id = ? AND substr(artifact_uri, 1, ?) = ?",
            *(new, len(old) + 1, number, len(old), old),
        )


def _must_move(address: Address, experiment: Experiment) -> bool:
    name, old = str(experiment.number), artifacts.local_folder(experiment.location)
    if not old or not artifacts.is_own(experiment.location, name):
        return False
    if not address.file:
        return len(experiment.location) > artifacts.LONGEST_LOCATION
    # An SQLite store was moved. If only its file was, its artifacts are still where they were.
    return artifacts.own_folder(address, name).is_dir() or not old.is_dir()
