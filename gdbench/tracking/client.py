"""Reaches a store through MLflow's client: a server, a folder, or any other database."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, TypeVar

import xxhash
from filelock import FileLock, Timeout

from gdbench import machine
from gdbench.errors import StoreError
from gdbench.results.record import SweepRecord
from gdbench.tracking import artifacts, runs, schema, server
from gdbench.tracking.address import Address
from gdbench.tracking.database import Database
from gdbench.tracking.quiet import import_mlflow
from gdbench.tracking.store import Store, StoredSweep, Tags

T = TypeVar("T")
_SERVER_THREADS = 4
# An unfinished sweep is looked for among this many of the newest runs.
_NEWEST = 300


class ClientStore(Store):
    """Any store that MLflow can open. `empty` is its database, if that has no tables yet."""

    batch_size = 32

    def __init__(self, address: Address, empty: Database | None = None) -> None:
        super().__init__(address)
        self._empty = empty
        self._searched: set[str] = set()
        self._since = runs.now()
        self._tags: dict[str, Tags] = {}
        self._unfinished: dict[str, int] = {}
        # The client has no transactions, so writers on one machine take turns.
        names = address.shown.rstrip("/"), address.workspace, address.experiment
        identity = xxhash.xxh3_64_hexdigest(ascii(names).encode())
        self._lock = FileLock(machine.cache_folder() / f"store-{identity}.lock")
        self.client: Any = None
        if not empty:
            self.client = import_mlflow().MlflowClient(address.uri)

    def open(self) -> None:
        if self.client:
            if server.is_server(self.client):
                server.status(self.client)  # The client would try a wrong address for minutes.
            self._find_experiment()

    def is_answering(self) -> bool:
        return self.client is not None and server.is_answering(self.client)

    def _find_experiment(self) -> None:
        if experiment := self.client.get_experiment_by_name(self.address.experiment):
            self.experiment_id = experiment.experiment_id
            self._location = experiment.artifact_location
            if experiment.lifecycle_stage != "active":
                raise self._deleted()
        self._answered()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        while not self._lock.is_locked:
            self._answered()  # The holder is watched for a dead store.
            with contextlib.suppress(Timeout):
                self._lock.acquire(timeout=1, poll_interval=0.005)
        try:
            if self._empty and not self.client:
                schema.create_tables(self.address, self._empty, self._answered)
                self.client = import_mlflow().MlflowClient(self.address.uri)
            self._find_experiment()
            if self.experiment_id is None:
                location = None
                if self.address.is_database:
                    location = artifacts.location_of(artifacts.own_folder(self.address, "client"))
                self.client.create_experiment(self.address.experiment, location)
                self._find_experiment()
            yield
        finally:
            self._lock.release()

    def _search(self, condition: str) -> Iterator[Any]:
        """Oldest first."""
        token = None
        while self.experiment_id is not None:
            page = self.client.search_runs(
                [self.experiment_id], condition, order_by=["start_time"], page_token=token
            )
            self._answered()
            yield from page
            if not (token := page.token):
                return

    def _each(self, work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        def heard(item: Any) -> T:
            if self.is_abandoned:
                raise StoreError("The connection is closed.")
            result = work(item)
            self._answered()
            return result

        # Its threads are daemons, so a server that hangs cannot keep this process alive.
        with ThreadPool(_SERVER_THREADS if server.is_server(self.client) else 1) as pool:
            return pool.map(heard, items, chunksize=1)

    def _look_up(self, problems: set[str]) -> None:
        conditions = [f"tags.problem_id = '{problem}'" for problem in problems - self._searched]
        if self._searched:
            conditions.append(f"attributes.end_time >= {self._since}")
            conditions.append("attributes.status = 'RUNNING' AND tags.trial_id != ''")
        self._searched |= problems
        if self._lock.is_locked:
            self._since = runs.now()
        else:  # Another writer may be in the middle of runs that it dated a while ago.
            self._since = min(self._since, runs.now() - 60_000)
        for run in (run for condition in conditions for run in self._search(condition)):
            tags = run.data.tags
            if "trial_id" not in tags or runs.RECORD not in tags or tags.get("outcome") == "error":
                continue
            # A run is created with its whole record, so one that a kill cut short can be finished.
            if run.info.status in ("FINISHED", "RUNNING"):
                self.finished[tags["trial_id"]], self._tags[run.info.run_id] = run.info.run_id, tags
            if run.info.status == "RUNNING":
                self._unfinished[run.info.run_id] = run.info.start_time
        while self._lock.is_locked and self._unfinished:
            run_id, start = self._unfinished.popitem()
            cut_short = runs.trial_run(runs.row_of(run_id, self._tags[run_id]), "")
            self._complete(run_id, cut_short, start + cut_short.milliseconds)

    def members(self, sweep: str) -> dict[str, str]:
        found = list(self._search(f"tags.`{runs.sweep_tag(sweep)}` = 'trial'"))
        self._tags |= {run.info.run_id: run.data.tags for run in found}
        return {run.data.tags["trial_id"]: run.info.run_id for run in found}

    def sweeps(self) -> list[StoredSweep]:
        found = self._search(f"tags.`{runs.SWEEP_NAME}` != '' AND attributes.status = 'FINISHED'")
        return [StoredSweep(r.data.tags[runs.SWEEP_NAME], r.info.run_id) for r in found][::-1]

    def sweep_names(self) -> list[str]:
        if self.experiment_id is None:
            return []
        newest = self.client.search_runs(
            [self.experiment_id], max_results=_NEWEST, order_by=["attributes.end_time DESC"]
        )
        prefix = runs.sweep_tag("")
        names = [
            key.removeprefix(prefix)
            for run in newest
            for key, value in sorted(run.data.tags.items(), reverse=True)
            if key.startswith(prefix) and value in ("trial", "sweep")
        ]
        return list(dict.fromkeys([*names, *(sweep.name for sweep in self.sweeps())]))

    def _records(self, run_ids: Sequence[str]) -> Mapping[str, Tags]:
        return {key: self._tags.get(key) or self.client.get_run(key).data.tags for key in run_ids}

    def _begin(self, run: runs.Run, now: int) -> str:
        begun = self.client.create_run(
            self.experiment_id, now - run.milliseconds, run.tags, run.name
        )
        return str(begun.info.run_id)

    def _complete(self, run_id: str, run: runs.Run, now: int) -> None:
        """Give a run its values and end it. Doing this twice changes nothing."""
        from mlflow.entities import Metric, Param, RunStatus

        metrics = [Metric(key, value, now, 0) for key, value in run.metrics.items()]
        for key, points in run.curves.items():
            metrics += [Metric(key, value, now, step) for step, value in points]
        params = [Param(key, value) for key, value in run.params.items()]
        self.client.log_batch(run_id, metrics, params, synchronous=True)
        # What set_terminated does, less its extra request for the run's name.
        status = RunStatus.from_string(run.status)
        self.client._tracking_client.store.update_run_info(run_id, status, now, None)

    def _create(self, new: Mapping[str, runs.Run]) -> list[str]:
        now = runs.now()

        def write(run: runs.Run) -> str:
            self._complete(run_id := self._begin(run, now), run, now)
            self._tags[run_id] = run.tags
            return run_id

        run_ids = self._each(write, new.values())
        self._since = max(self._since, runs.now())
        return run_ids

    def _tag(self, run_ids: Sequence[str], key: str, value: str) -> None:
        self._each(
            lambda run_id: self.client.set_tag(run_id, key, value, synchronous=True), run_ids
        )

    def tag_experiment(self, key: str, value: str) -> None:
        self.client.set_experiment_tag(self.experiment_id, key, value)

    def add_sweep(self, record: SweepRecord, files: Sequence[Path]) -> None:
        from mlflow.entities import Dataset, DatasetInput

        with self._writing():
            run, now = runs.sweep_run(record), runs.now()
            earlier = list(self._search(f"tags.`{runs.SWEEP_NAME}` = '{record['name']}'"))
            if any(found.info.status == "FINISHED" for found in earlier):
                return
            run_id = earlier[0].info.run_id if earlier else self._begin(run, now)
            repository = server.artifact_repository(self.client, run_id)
            for file in files:
                self._expect_transfer(file.stat().st_size)
                repository.log_artifact(str(file))
            inputs = [DatasetInput(Dataset(*dataset)) for dataset in runs.dataset_inputs(record)]
            self.client.log_inputs(run_id, inputs)
            self._complete(run_id, run, now)

    def artifact(self, run_id: str, name: str, scratch: Path) -> Path | None:
        repository = server.artifact_repository(self.client, run_id)
        sizes = {file.path: file.file_size for file in repository.list_artifacts()}
        if name not in sizes:
            return None
        self._expect_transfer(sizes[name] or 0)
        return Path(repository.download_artifacts(name, str(scratch)))

    def close(self) -> None:
        if self._empty:
            self._empty.close()
