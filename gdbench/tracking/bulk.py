"""Writes runs straight into MLflow's tables, as its client would, many to a transaction."""

import contextlib
import math
import secrets
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gdbench.tracking import artifacts, runs, schema
from gdbench.tracking.address import Address
from gdbench.tracking.database import Database
from gdbench.tracking.schema import LAYOUT
from gdbench.tracking.store import Store, StoredSweep, Tags

# Trial runs get rising ids below this one. That keeps inserts at the ends of the indexes, and
# lets a writer find what others have added without reading the rest.
_IDS_BELOW = "000001" + "0" * 26
_WORTH_ANALYZING = 500
_TAGGED = """
    SELECT t.value, r.run_uuid FROM tags t {join} JOIN runs r ON r.run_uuid = t.run_uuid
    WHERE t.key = ? AND r.experiment_id = ? AND r.lifecycle_stage = 'active' AND {condition}
    ORDER BY r.start_time, r.run_uuid
"""
_FINISHED = "r.status = 'FINISHED'"


class BulkStore(Store):
    """`database` is None for a file that is not there yet; `exists` says whether it has tables."""

    batch_size = 1000

    def __init__(self, address: Address, database: Database | None, exists: bool) -> None:
        super().__init__(address)
        self._opened, self._exists = database, exists
        self._location = ""
        self._last_seen: str | None = None
        self._added, self._placed = 0, False
        if exists:
            self._find_experiment()

    @property
    def _database(self) -> Database:
        self._opened = self._opened or Database(self.address)
        self.heard = time.monotonic()
        return self._opened

    def _find_experiment(self) -> None:
        database = self._database
        workspace = " AND workspace = 'default'" * ("workspace" in database.columns("experiments"))
        columns = "experiment_id, artifact_location, lifecycle_stage"
        query = f"SELECT {columns} FROM experiments WHERE name = ?{workspace}"
        for number, location, stage in database.query(query, self.address.experiment):
            self.experiment_id, self._location = str(number), location
            if stage != "active":
                raise self._deleted()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        if not self._exists:
            self.heard = math.inf  # Creation takes as long as it takes.
            if self.address.file and not self._opened:
                schema.create_file(self.address.file)
            elif self._opened:
                schema.create_tables(self.address, self._opened)
            self._exists = True
        with self._database.transaction():
            self._find_experiment()
            if self.experiment_id is None:
                now = runs.now()
                experiment = self.address.experiment, "", "active", now, now
                self._database.insert("experiments", LAYOUT["experiments"], [experiment])
                self._find_experiment()
            if not self._placed:
                self._place_artifacts()
            yield

    def _place_artifacts(self) -> None:
        """Give a new experiment its folder, and follow an SQLite store that was moved."""
        self._placed = True
        old, number = self._location, self._number
        home = artifacts.own_folder(self.address, str(number))
        was_beside = self.address.file and old != str(home) and artifacts.is_own(old, str(number))
        # If only the file was moved, its artifacts are still where they were.
        if old and not (was_beside and (home.is_dir() or not Path(old).is_dir())):
            return
        self._location, update = str(home), self._database.query
        update(
            "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?",
            str(home),
            number,
        )
        if old:
            update(
                "UPDATE runs SET artifact_uri = ? || substr(artifact_uri, ?) "
                "WHERE experiment_id = ? AND substr(artifact_uri, 1, ?) = ?",
                *(str(home), len(old) + 1, number, len(old), old),
            )

    @property
    def _number(self) -> int:
        return int(self.experiment_id or -1)

    def _tagged(self, key: str, condition: str, *values: Any) -> list[tuple[str, str]]:
        if self.experiment_id is None:
            return []
        # SQLite keeps the order of a cross join, and would otherwise start from all the runs.
        query = _TAGGED.format(join="CROSS" * self._database.is_sqlite, condition=condition)
        return self._database.query(query, key, self._number, *values)

    def _last_id(self) -> str:
        query = "SELECT max(run_uuid) FROM runs WHERE run_uuid < ?"
        return str(self._database.query(query, _IDS_BELOW)[0][0] or "0" * 32)

    def _look_up(self, problems: set[str]) -> None:
        if self.experiment_id is None:
            return
        earlier, self._last_seen = self._last_seen, self._last_id()
        if earlier is None:
            self.finished.update(self._tagged("trial_id", _FINISHED))
        else:
            since = f"{_FINISHED} AND t.run_uuid > ? AND t.run_uuid < ?"
            self.finished.update(self._tagged("trial_id", since, earlier, _IDS_BELOW))

    def members(self, sweep: str) -> dict[str, str]:
        among = "r.status != 'RUNNING' AND t.run_uuid IN (SELECT run_uuid FROM tags WHERE key = ?)"
        return dict(self._tagged("trial_id", among, runs.sweep_tag(sweep)))

    def sweeps(self) -> list[StoredSweep]:
        return [StoredSweep(*found) for found in self._tagged(runs.SWEEP_NAME, _FINISHED)[::-1]]

    def _records(self, run_ids: Sequence[str]) -> Mapping[str, Tags]:
        marks = ",".join("?" * len(run_ids))
        query = f"SELECT run_uuid, key, value FROM tags WHERE run_uuid IN ({marks}) AND key LIKE ?"
        found: dict[str, dict[str, str]] = defaultdict(dict)
        for run_id, key, value in self._database.query(query, *run_ids, f"{runs.RECORD}%"):
            found[run_id][key] = value
        return found

    def _create(self, new: Sequence[runs.Run]) -> list[str]:
        first = max(int(self._last_id(), 16) + 1, time.time_ns() << 40 | secrets.randbits(40))
        run_ids = [f"{first + index:032x}" for index in range(len(new))]
        self._insert(dict(zip(run_ids, new, strict=True)), self._location)
        self._added += len(new)
        return run_ids

    def _insert(self, new: Mapping[str, runs.Run], location: str) -> None:
        now, number = runs.now(), self._number
        usual = now, now, number, "UNKNOWN", "", "", "", "unknown", "active", None
        rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        for run_id, run in new.items():
            folder = artifacts.run_folder(location, run_id)
            rows["runs"].append((run_id, run.name, run.status, folder, *usual))
            rows["params"] += [(key, value, run_id) for key, value in run.params.items()]
            rows["tags"] += [(key, value, run_id) for key, value in run.tags.items()]
            rows["tags"].append(("mlflow.runName", run.name, run_id))
            numbers = [(key, value, now, 0, False, run_id) for key, value in run.metrics.items()]
            curve = [("loss", value, now, step, False, run_id) for step, value in run.curve]
            rows["metrics"] += numbers + curve
            rows["latest_metrics"] += numbers + curve[-1:]
        for table, added in rows.items():
            self._database.insert(table, LAYOUT[table], added)

    def _tag(self, run_ids: Sequence[str], key: str, value: str) -> None:
        tags = [(key, value, run_id) for run_id in run_ids]
        self._database.insert("tags", LAYOUT["tags"], tags, clash="DO NOTHING")

    def tag_experiment(self, key: str, value: str) -> None:
        with self._writing():
            clash = "(key, experiment_id) DO UPDATE SET value = excluded.value"
            tag = key, value, self._number
            self._database.insert("experiment_tags", LAYOUT["experiment_tags"], [tag], clash)

    def add_sweep(self, record: Mapping[str, Any], files: Sequence[Path]) -> None:
        with self._writing():
            if self.find_sweep(record["name"]):
                return
            run_id, location = uuid.uuid4().hex, self._location
            if location.startswith("mlflow-artifacts:"):  # Only its server can reach that.
                location = str(artifacts.own_folder(self.address, str(self._number)))
            self._expect_transfer(sum(file.stat().st_size for file in files))
            artifacts.upload(files, artifacts.run_folder(location, run_id))
            self._insert({run_id: runs.sweep_run(record)}, location)
            for dataset in runs.dataset_inputs(record):
                self._add_input(run_id, *dataset)
            if self._added >= _WORTH_ANALYZING:
                # Without statistics, the UI's filters take many times longer.
                if self._database.is_sqlite:
                    self._database.query("PRAGMA analysis_limit = 2000")
                for table in ("runs", "params", "tags", "metrics", "latest_metrics"):
                    self._database.query(f"ANALYZE {table}")

    def _add_input(self, run_id: str, name: str, digest: str, *source: str) -> None:
        database, identity = self._database, (self._number, name, digest)
        dataset = uuid.uuid4().hex, *identity, *source, None, None
        database.insert("datasets", LAYOUT["datasets"], [dataset], clash="DO NOTHING")
        query = (
            "SELECT dataset_uuid FROM datasets WHERE experiment_id = ? AND name = ? AND digest = ?"
        )
        link = uuid.uuid4().hex, "DATASET", database.query(query, *identity)[0][0], "RUN", run_id
        database.insert("inputs", LAYOUT["inputs"], [link])

    def artifact(self, run_id: str, name: str, scratch: Path) -> Path | None:
        stated = self._database.query("SELECT artifact_uri FROM runs WHERE run_uuid = ?", run_id)
        home = artifacts.own_folder(self.address, str(self._number))
        beside = artifacts.fetch(artifacts.run_folder(str(home), run_id), name, scratch)
        return beside or artifacts.fetch(stated[0][0], name, scratch)

    def close(self) -> None:
        if self._opened:
            self._opened.close()
