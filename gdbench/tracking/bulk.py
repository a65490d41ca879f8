"""Writes runs straight into MLflow's tables, as its client would, many to a transaction."""

import contextlib
import math
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gdbench.results.record import SweepRecord
from gdbench.tracking import artifacts, experiment, runs, schema, tables
from gdbench.tracking.address import Address
from gdbench.tracking.database import Database
from gdbench.tracking.schema import LAYOUT
from gdbench.tracking.store import Store, StoredSweep, Tags

_WORTH_ANALYZING = 500
_TAGGED = """
    SELECT t.value, r.run_uuid FROM tags t {join} JOIN runs r ON r.run_uuid = t.run_uuid
    WHERE t.key = ? AND r.experiment_id = ? AND r.lifecycle_stage = 'active' AND {condition}
    ORDER BY r.end_time, r.run_uuid
"""
_SWEEP_TAGS = """
    SELECT t.key FROM tags t JOIN runs r ON r.run_uuid = t.run_uuid
    WHERE t.key LIKE ? AND t.value IN ('trial', 'sweep')
    AND r.experiment_id = ? AND r.lifecycle_stage = 'active'
    GROUP BY t.key ORDER BY max(r.end_time) DESC, t.key DESC
"""
_FINISHED = "r.status = 'FINISHED'"


class BulkStore(Store):
    """An SQLite or PostgreSQL store whose tables are known.

    `database` is None for a file that is not there yet; `exists` says whether it has tables.
    """

    batch_size = 1000

    def __init__(self, address: Address, database: Database | None, exists: bool) -> None:
        super().__init__(address)
        self._opened, self._exists = database, exists
        self._experiment = experiment.Experiment(-1, "", is_active=True)
        # How many runs the store has, if no other writer has added any since the last look.
        self._runs_expected: int | None = None
        self._added, self._placed = 0, False
        if exists:
            self.workspace = experiment.workspace_in(self._database, address)
            self._find_experiment()

    @property
    def _database(self) -> Database:
        self._opened = self._opened or Database(self.address)
        self._answered()
        return self._opened

    def _find_experiment(self) -> None:
        if found := experiment.find(self._database, self.address.experiment, self.workspace):
            self._experiment, self.experiment_id = found, str(found.number)
            self._location = found.location
            if not found.is_active:
                raise self._deleted()

    def _create_store(self) -> None:
        if self._opened:
            schema.create_tables(self.address, self._opened, self._answered)
        elif self.address.file:
            self.heard = math.inf  # It is MLflow that takes its time here, and not the store.
            schema.create_file(self.address.file)
        self._exists = True
        self.workspace = experiment.workspace_in(self._database, self.address)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        if not self._exists:
            self._create_store()
        with self._database.transaction():
            self._find_experiment()
            if self.experiment_id is None:
                experiment.create(self._database, self.address.experiment, self.workspace)
                self._find_experiment()
            if not self._placed:
                experiment.place(self._database, self.address, self._experiment, self.workspace)
                self._find_experiment()
                self._placed = True
            yield

    def _tagged(self, key: str, condition: str, *values: Any) -> list[tuple[str, str]]:
        if self.experiment_id is None:
            return []
        # SQLite keeps the order of a cross join, and would otherwise start from all the runs.
        join = "CROSS" if self._database.is_sqlite else ""
        query = _TAGGED.format(join=join, condition=condition)
        return self._database.query(query, key, self._experiment.number, *values)

    def _look_up(self, problems: set[str]) -> None:
        if self.experiment_id is None:
            return
        [(count,)] = self._database.query("SELECT count(*) FROM runs")
        if count != self._runs_expected:
            self.finished.update(self._tagged("trial_id", _FINISHED))
        self._runs_expected = count

    def members(self, sweep: str) -> dict[str, str]:
        among = "r.status != 'RUNNING' AND t.run_uuid IN (SELECT run_uuid FROM tags WHERE key = ?)"
        return dict(self._tagged("trial_id", among, runs.sweep_tag(sweep)))

    def sweeps(self) -> list[StoredSweep]:
        return [StoredSweep(*found) for found in self._tagged(runs.SWEEP_NAME, _FINISHED)[::-1]]

    def sweep_names(self) -> list[str]:
        if self.experiment_id is None:
            return []
        prefix = runs.sweep_tag("")
        keys = self._database.query(_SWEEP_TAGS, f"{prefix}%", self._experiment.number)
        return [key.removeprefix(prefix) for (key,) in keys]

    def _records(self, run_ids: Sequence[str]) -> Mapping[str, Tags]:
        found: dict[str, dict[str, str]] = defaultdict(dict)
        size = self._database.most_values - 1
        for start in range(0, len(run_ids), size):
            part = run_ids[start : start + size]
            among = f"run_uuid IN ({','.join('?' * len(part))})"
            query = f"SELECT run_uuid, key, value FROM tags WHERE {among} AND key LIKE ?"
            for run_id, key, value in self._database.query(query, *part, f"{runs.RECORD}%"):
                found[run_id][key] = value
        return found

    def _create(self, new: Mapping[str, runs.Run]) -> list[str]:
        tables.insert_runs(self._database, new, self._experiment.number, self._location)
        self._added += len(new)
        self._runs_expected = (self._runs_expected or 0) + len(new)
        return list(new)

    def _tag(self, run_ids: Sequence[str], key: str, value: str) -> None:
        tags = [(key, value, run_id) for run_id in run_ids]
        self._database.insert("tags", LAYOUT["tags"], tags, clash="DO NOTHING")

    def tag_experiment(self, key: str, value: str) -> None:
        with self._writing():
            clash = "(key, experiment_id) DO UPDATE SET value = excluded.value"
            tag = key, value, self._experiment.number
            self._database.insert("experiment_tags", LAYOUT["experiment_tags"], [tag], clash)

    @property
    def _own_location(self) -> str:
        return artifacts.location_of(artifacts.own_folder(self.address, str(self.experiment_id)))

    def add_sweep(self, record: SweepRecord, files: Sequence[Path]) -> None:
        with self._writing():
            if self.find_sweep(record["name"]):
                return
            run_id, location, number = uuid.uuid4().hex, self._location, self._experiment.number
            if location.startswith("mlflow-artifacts:"):  # Only its server can reach that.
                location = self._own_location
            self._expect_transfer(sum(file.stat().st_size for file in files))
            artifacts.upload(files, artifacts.run_location(location, run_id))
            tables.insert_runs(self._database, {run_id: runs.sweep_run(record)}, number, location)
            for dataset in runs.dataset_inputs(record):
                tables.insert_input(self._database, number, run_id, *dataset)
            if self._added >= _WORTH_ANALYZING:
                tables.analyze(self._database)

    def artifact(self, run_id: str, name: str, scratch: Path) -> Path | None:
        stated = self._database.query("SELECT artifact_uri FROM runs WHERE run_uuid = ?", run_id)
        beside = artifacts.fetch(artifacts.run_location(self._own_location, run_id), name, scratch)
        return beside or artifacts.fetch(stated[0][0], name, scratch)

    def close(self) -> None:
        if self._opened:
            self._opened.close()
