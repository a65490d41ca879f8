"""Reads the runs that other programs logged to MLflow. Only `tag` writes to the store."""

import contextlib
import functools
import itertools
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from gdbench.errors import InputError, unknown
from gdbench.results.logged import Log, LoggedRun, Points, RunStatus
from gdbench.tracking import schema
from gdbench.tracking.address import Address
from gdbench.tracking.client import ClientStore
from gdbench.tracking.connect import Connection
from gdbench.tracking.database import Database
from gdbench.tracking.experiment import workspace_in

T = TypeVar("T")
# Each run's new tags, under its id.
NewTags = Mapping[str, Mapping[str, str]]
_STATUSES = {"FINISHED": RunStatus.FINISHED, "FAILED": RunStatus.FAILED, "KILLED": RunStatus.KILLED}
_ACTIVE = "r.experiment_id = ? AND r.lifecycle_stage = 'active'"


class Experiment(Log, Protocol):
    """The runs of one MLflow experiment."""

    def tag(self, tags: NewTags) -> None:
        """Set tags on runs, in place of any with the same keys."""


@contextlib.contextmanager
def open_experiment(address: Address) -> Iterator[Experiment]:
    """The experiment that `address` names, by its name or id. A store is never made or migrated."""
    if address.file and schema.is_absent(address.file):
        raise InputError(
            f"There is no MLflow store at {address.file}. Name one with tracking.uri=."
        )
    with contextlib.ExitStack() as stack:
        if address.is_database:
            with _store_errors(address):
                database = stack.enter_context(contextlib.closing(Database(address)))
                if schema.revision(database) is None:
                    raise InputError(f"{address.shown} holds no MLflow store.")
        if address.dialect in ("sqlite", "postgresql"):
            yield _Tables(address, database)
        else:
            yield _Client(stack.enter_context(Connection(address)))


@contextlib.contextmanager
def _store_errors(address: Address) -> Iterator[None]:
    """Turn a driver's exception into a message without the store's password."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise address.failure(error) from None


def _experiment_id(address: Address, ids: Mapping[str, str]) -> str:
    """`ids` has the id of each experiment's name."""
    wanted = address.experiment
    if wanted not in ids and wanted not in ids.values():
        raise unknown(f"experiment in {address.shown}:", wanted, ids)
    return ids.get(wanted, wanted)


def _status(name: str) -> RunStatus:
    return _STATUSES.get(name, RunStatus.RUNNING)


def _seconds(start: int | None, end: int | None, status: str) -> float:
    # A run that was resumed still has its earlier end.
    has_ended = status in _STATUSES and start is not None and end is not None
    return (cast(int, end) - cast(int, start)) / 1000 if has_ended else math.nan


def _points(rows: Sequence[Sequence[float]]) -> Points:
    """`rows` hold a time, a step and a value. Points of one millisecond go by their steps."""
    flat = np.fromiter(itertools.chain.from_iterable(rows), float, 3 * len(rows))
    times, steps, values = flat.reshape(-1, 3).T
    order = np.lexsort((steps, times))
    # MLflow keeps infinity as the largest float.
    values = np.where(abs(values) == sys.float_info.max, np.copysign(np.inf, values), values)
    return Points(steps[order].astype(np.int64), values[order])


class _Tables:
    """Reads MLflow's tables directly, which is several times faster than its client."""

    def __init__(self, address: Address, database: Database) -> None:
        self._address, self._database = address, database
        query = "SELECT name, experiment_id FROM experiments WHERE lifecycle_stage = 'active'"
        with _store_errors(address):
            if workspace := workspace_in(database, address):
                found = database.query(f"{query} AND workspace = ?", workspace)
            else:
                found = database.query(query)
        self._id = int(_experiment_id(address, {name: str(number) for name, number in found}))

    def _query(self, statement: str, *values: object) -> list[Any]:
        with _store_errors(self._address):
            return self._database.query(statement, *values)

    @functools.cached_property
    def _index_hint(self) -> str:
        """Left to itself, SQLite goes through every run's points to find one run's."""
        indexes = ("index_metrics_run_uuid_key_step", "index_metrics_run_uuid")
        present = self._database.tables() if self._database.is_sqlite else set()
        return next((f"INDEXED BY {name}" for name in indexes if name in present), "")

    def _by_run(self, table: str) -> dict[str, dict[str, Any]]:
        """Each run's keys and values in one of MLflow's tables."""
        found: dict[str, dict[str, Any]] = defaultdict(dict)
        for run_id, key, value in self._query(
            f"SELECT t.run_uuid, t.key, t.value FROM runs r "
            f"JOIN {table} t ON t.run_uuid = r.run_uuid WHERE {_ACTIVE}",
            self._id,
        ):
            found[run_id][key] = value
        return found

    def runs(self) -> list[LoggedRun]:
        listed = self._query(
            "SELECT run_uuid, name, status, start_time, end_time FROM runs r "
            f"WHERE {_ACTIVE} ORDER BY start_time, run_uuid",
            self._id,
        )
        params, metrics = self._by_run("params"), self._by_run("latest_metrics")
        return [
            LoggedRun(
                run_id,
                name or run_id,
                _status(status),
                params[run_id],
                frozenset(metrics[run_id]),
                _seconds(start, end, status),
            )
            for run_id, name, status, start, end in listed
        ]

    def points(self, run_id: str, metric: str) -> Points:
        # MLflow keeps NaN as 0 with a flag.
        rows = self._query(
            "SELECT timestamp, step, CASE WHEN is_nan THEN NULL ELSE value END "
            f"FROM metrics {self._index_hint} WHERE run_uuid = ? AND key = ?",
            run_id,
            metric,
        )
        return _points(rows)

    def tag(self, tags: NewTags) -> None:
        rows = [(key, value, run_id) for run_id, own in tags.items() for key, value in own.items()]
        replacing = "(key, run_uuid) DO UPDATE SET value = excluded.value"
        with _store_errors(self._address), self._database.transaction():
            self._database.insert("tags", schema.LAYOUT["tags"], rows, replacing)


class _Client:
    """Reads through MLflow's client, as a server needs."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        found = self._pages(lambda client, token: client.search_experiments(page_token=token))
        self._id = _experiment_id(connection.address, {e.name: e.experiment_id for e in found})

    def _call(self, work: Callable[[Any], T]) -> T:
        return self._connection.call(lambda store: work(cast(ClientStore, store).client))

    def _pages(self, search: Callable[[Any, str | None], Any]) -> Iterator[Any]:
        def page(token: str | None) -> Any:
            return self._call(lambda client: search(client, token))

        yield from (found := page(None))
        while found.token:
            yield from (found := page(found.token))

    def runs(self) -> list[LoggedRun]:
        found = self._pages(
            lambda client, token: client.search_runs(
                [self._id], order_by=["start_time"], page_token=token
            )
        )
        return [
            LoggedRun(
                run.info.run_id,
                run.info.run_name or run.info.run_id,
                _status(run.info.status),
                run.data.params,
                frozenset(run.data.metrics),
                _seconds(run.info.start_time, run.info.end_time, run.info.status),
            )
            for run in found
        ]

    def points(self, run_id: str, metric: str) -> Points:
        history = self._call(lambda client: client.get_metric_history(run_id, metric))
        return _points([(point.timestamp, point.step, point.value) for point in history])

    def tag(self, tags: NewTags) -> None:
        def tag_run(run_id: str) -> None:
            from mlflow.entities import RunTag

            new = [RunTag(key, value) for key, value in tags[run_id].items()]
            self._call(lambda client: client.log_batch(run_id, tags=new, synchronous=True))

        for run_id in tags:
            tag_run(run_id)
