"""Records a sweep's trials as they finish, while the sweep goes on."""

import collections
import itertools
import logging
import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import cast

from gdbench.errors import StoreError
from gdbench.results.columns import MEASURED_COLUMNS, Measured, Row, cells, is_metric
from gdbench.tracking import runs, schema
from gdbench.tracking.connect import BULK_DIALECTS, Connection
from gdbench.tracking.store import Entry, Store

_REUSED = frozenset({*MEASURED_COLUMNS, "run_id", "reused"})
log = logging.getLogger("gdbench")


class Recorder:
    """Writes one sweep to its store. A store that fails does not stop it; `flush` reports that.

    Attributes:
        run_ids: the run of each trial that is recorded.
    """

    def __init__(self, connection: Connection, sweep: str, afresh: bool) -> None:
        self.connection, self._sweep, self._afresh = connection, sweep, afresh
        self._waiting: collections.deque[Entry] = collections.deque()
        self._swept: list[str] | None = None
        self._new_ids = _new_ids()
        self._likely_ids: dict[str, str] = {}
        self._warned = False
        self.run_ids: dict[str, str] = {}
        schema.prepare(connection.address)

    def expect(self, settings: Iterable[Mapping[str, object]]) -> None:
        """Learn from the sweep's first trials which settings the runs' names must show."""
        if self._swept is None:
            self._swept = runs.varying_settings(settings)

    def reusable(self, problems: Mapping[str, str]) -> dict[str, Measured]:
        """What is stored of these trials' results. `problems` has each trial's problem id."""

        def look_up(store: Store) -> dict[str, Measured]:
            rows = store.rows(store.recorded({} if self._afresh else problems).values())
            return {row["trial_id"]: _measured(row) for row in rows}

        try:
            found = self.connection.call(look_up)
        except StoreError as failure:
            self._warn(failure)
            return {}
        # A new store is created while the first trials run.
        self.connection.submit(lambda store: store.add([], self._sweep, self._afresh))
        return found

    def add(self, rows: Iterable[Row]) -> None:
        """Queue finished trials to be written."""
        if failure := self.connection.check():
            self._warn(failure)
            return
        for row in rows:
            if row["trial_id"] not in self._likely_ids:
                entry = Entry(row, next(self._new_ids))
                self._likely_ids[row["trial_id"]] = row["run_id"] or entry.run_id
                self._waiting.append(entry)
        if self._waiting:
            self.connection.submit(self._write)

    def expected_run_ids(self) -> dict[str, str]:
        """What `run_ids` will most likely be, so that files need not wait for the store."""
        takes_our_ids = self.connection.address.dialect in BULK_DIALECTS
        likely = self._likely_ids if takes_our_ids and not self.connection.check() else {}
        return likely | self.run_ids

    def _warn(self, failure: StoreError) -> None:
        if not self._warned:
            log.warning("%s\nThe sweep goes on without it.", failure)
        self._warned = True

    def _write(self, store: Store) -> None:
        while self._waiting and not self.connection.failure:
            size = min(store.batch_size, len(self._waiting))
            batch = [self._waiting.popleft() for _ in range(size)]
            self.run_ids |= store.add(batch, self._sweep, self._afresh, self._swept or ())

    def flush(self, progress: Callable[[float], None]) -> None:
        """Wait until all is written, telling `progress` what share is."""
        total = max(1, len(self._likely_ids))
        self.connection.call(self._write, lambda: progress(len(self.run_ids) / total))


def _measured(row: Row) -> Measured:
    results = cells(row).items()
    return cast(Measured, {k: value for k, value in results if k in _REUSED or is_metric(k)})


def _new_ids() -> Iterator[str]:
    """Run ids that start with a counter.

    MLflow's UI tells runs apart by their first characters, and a database inserts neighbouring
    keys far more quickly than scattered ones.
    """
    chance = random.Random()  # The system seeds it. Asking the system each time gives up the GIL.
    for number in itertools.count(chance.randrange(2**15)):
        yield f"{number % 2**16:04x}{chance.getrandbits(112):028x}"
