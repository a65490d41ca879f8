"""Records a sweep's trials as they finish, while the sweep goes on."""

import collections
import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping

from gdbench.errors import StoreError
from gdbench.results.columns import MEASURED_COLUMNS, Row
from gdbench.tracking.connect import Connection
from gdbench.tracking.store import Store

_REUSED = (*MEASURED_COLUMNS, "run_id", "reused")
log = logging.getLogger("gdbench")


class Recorder:
    """A store that fails does not stop the sweep; `flush` reports it."""

    def __init__(self, connection: Connection, sweep: str, afresh: bool) -> None:
        self.connection, self._sweep, self._afresh = connection, sweep, afresh
        self._waiting: collections.deque[Row] = collections.deque()
        self._given: set[str] = set()
        self._warned = False
        self.run_ids: dict[str, str] = {}

    def reusable(self, problems: Mapping[str, str]) -> dict[str, Row]:
        """What is stored of these trials' results. `problems` has each trial's problem id."""

        def look_up(store: Store) -> dict[str, Row]:
            rows = store.rows(store.recorded({} if self._afresh else problems).values())
            return {row["trial_id"]: {key: row[key] for key in _REUSED} for row in rows}

        with contextlib.suppress(StoreError):
            found = self.connection.call(look_up)
            # A new store is created while the first trials run.
            self.connection.submit(lambda store: store.add([], self._sweep, self._afresh))
            return found
        return {}

    def add(self, rows: Iterable[Row]) -> None:
        if failure := self.connection.check():
            if not self._warned:
                log.warning("%s\nThe sweep goes on without it.", failure)
            self._warned = True
        elif new := [row for row in rows if row["trial_id"] not in self._given]:
            self._given.update(row["trial_id"] for row in new)
            self._waiting.extend(new)
            self.connection.submit(self._write)

    def _write(self, store: Store) -> None:
        while self._waiting and not self.connection.failure:
            size = min(store.batch_size, len(self._waiting))
            batch = [self._waiting.popleft() for _ in range(size)]
            self.run_ids |= store.add(batch, self._sweep, self._afresh)

    def flush(self, progress: Callable[[float], None]) -> None:
        total = max(1, len(self._given))
        self.connection.call(self._write, lambda: progress(len(self.run_ids) / total))
