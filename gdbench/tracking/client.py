"""Reaches a store through MLflow's client: a server, or a database of another layout."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, TypeVar

import xxhash
from filelock import FileLock, Timeout

from gdbench import machine
from gdbench.tracking import artifacts, runs
from gdbench.tracking.address import Address
from gdbench.tracking.quiet import import_mlflow
from gdbench.tracking.store import Store, StoredSweep, Tags

T = TypeVar("T")
# By default an unreachable server is retried for four minutes.
_IMPATIENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
_SERVER_THREADS = 4


class ClientStore(Store):
    batch_size = 32

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._settings = [key for key in _IMPATIENT if key not in os.environ]
        os.environ.update({key: _IMPATIENT[key] for key in self._settings})
        self._client = import_mlflow().MlflowClient(address.uri)
        self._searched: set[str] = set()
        self._since = runs.now()
        self._tags: dict[str, Tags] = {}
        self._unfinished: list[Any] = []
        # The client has no transactions, so writers on one machine take turns.
        identity = xxhash.xxh3_64_hexdigest(
            f"{address.shown.rstrip('/')} {address.experiment}".encode()
        )
        self._lock = FileLock(machine.cache_folder() / f"store-{identity}.lock")
        self._find_experiment()

    def _find_experiment(self) -> None:
        if experiment := self._client.get_experiment_by_name(self.address.experiment):
            self.experiment_id = experiment.experiment_id
            if experiment.lifecycle_stage != "active":
                raise self._deleted()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        while not self._lock.is_locked:
            self.heard = time.monotonic()  # The holder is watched for a dead store.
            with contextlib.suppress(Timeout):
                self._lock.acquire(timeout=1, poll_interval=0.005)
        try:
            self._find_experiment()
            if self.experiment_id is None:
                location = None
                if self.address.is_database:
                    location = str(artifacts.own_folder(self.address, "client"))
                self.experiment_id = self._client.create_experiment(
                    self.address.experiment, location
                )
            yield
        finally:
            self._lock.release()

    def _search(self, condition: str) -> Iterator[Any]:
        """Oldest first."""
        token = None
        while self.experiment_id is not None:
            page = self._client.search_runs(
                [self.experiment_id], condition, order_by=["start_time"], page_token=token
            )
            self.heard = time.monotonic()
            yield from page
            if not (token := page.token):
                return

    def _each(self, work: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        def heard(item: Any) -> T:
            result = work(item)
            self.heard = time.monotonic()
            return result

        # Its threads are daemons, so a server that hangs cannot keep this process alive.
        with ThreadPool(1 if self.address.is_database else _SERVER_THREADS) as pool:
            return pool.map(heard, items, chunksize=1)

    def _look_up(self, problems: set[str]) -> None:
        conditions = [f"tags.problem_id = '{problem}'" for problem in problems - self._searched]
        conditions += [f"attributes.start_time >= {self._since}"] * bool(self._searched)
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
                self._unfinished.append(run.info)
        while self._lock.is_locked and self._unfinished:
            info = self._unfinished.pop()
            row = runs.row_of(info.run_id, self._tags[info.run_id])
            self._complete(info.run_id, runs.trial_run(row, ""), info.start_time)

    def members(self, sweep: str) -> dict[str, str]:
        found = list(self._search(f"tags.`{runs.sweep_tag(sweep)}` = 'trial'"))
        self._tags |= {run.info.run_id: run.data.tags for run in found}
        return {run.data.tags["trial_id"]: run.info.run_id for run in found}

    def sweeps(self) -> list[StoredSweep]:
        found = self._search(f"tags.`{runs.SWEEP_NAME}` != '' AND attributes.status = 'FINISHED'")
        return [StoredSweep(r.data.tags[runs.SWEEP_NAME], r.info.run_id) for r in found][::-1]

    def _records(self, run_ids: Sequence[str]) -> Mapping[str, Tags]:
        return {key: self._tags.get(key) or self._client.get_run(key).data.tags for key in run_ids}

    def _begin(self, run: runs.Run, now: int) -> str:
        return str(self._client.create_run(self.experiment_id, now, run.tags, run.name).info.run_id)

    def _complete(self, run_id: str, run: runs.Run, now: int) -> None:
        """Doing this twice changes nothing."""
        from mlflow.entities import Metric, Param, RunStatus

        metrics = [Metric(key, value, now, 0) for key, value in run.metrics.items()]
        metrics += [Metric("loss", value, now, step) for step, value in run.curve]
        params = [Param(key, value) for key, value in run.params.items()]
        self._client.log_batch(run_id, metrics, params, synchronous=True)
        # What set_terminated does, less its extra request for the run's name.
        status = RunStatus.from_string(run.status)
        self._client._tracking_client.store.update_run_info(run_id, status, now, None)

    def _create(self, new: Sequence[runs.Run]) -> list[str]:
        now = runs.now()

        def write(run: runs.Run) -> str:
            self._complete(run_id := self._begin(run, now), run, now)
            return run_id

        run_ids = self._each(write, new)
        for run_id, run in zip(run_ids, new, strict=True):
            if run.status == "FINISHED":
                self.finished[run.tags["trial_id"]], self._tags[run_id] = run_id, run.tags
        self._since = max(self._since, runs.now())
        return run_ids

    def _tag(self, run_ids: Sequence[str], key: str, value: str) -> None:
        self._each(
            lambda run_id: self._client.set_tag(run_id, key, value, synchronous=True), run_ids
        )

    def tag_experiment(self, key: str, value: str) -> None:
        self._client.set_experiment_tag(self.experiment_id, key, value)

    def add_sweep(self, record: Mapping[str, Any], files: Sequence[Path]) -> None:
        from mlflow.entities import Dataset, DatasetInput

        with self._writing():
            run, now = runs.sweep_run(record), runs.now()
            earlier = list(self._search(f"tags.`{runs.SWEEP_NAME}` = '{record['name']}'"))
            if any(found.info.status == "FINISHED" for found in earlier):
                return
            run_id = earlier[0].info.run_id if earlier else self._begin(run, now)
            for file in files:
                self._expect_transfer(file.stat().st_size)
                self._client.log_artifact(run_id, str(file))
            inputs = [DatasetInput(Dataset(*dataset)) for dataset in runs.dataset_inputs(record)]
            self._client.log_inputs(run_id, inputs)
            self._complete(run_id, run, now)

    def artifact(self, run_id: str, name: str, scratch: Path) -> Path | None:
        sizes = {file.path: file.file_size for file in self._client.list_artifacts(run_id)}
        if name not in sizes:
            return None
        self._expect_transfer(sizes[name] or 0)
        return Path(self._client.download_artifacts(run_id, name, str(scratch)))

    def close(self) -> None:
        for key in self._settings:
            os.environ.pop(key, None)
