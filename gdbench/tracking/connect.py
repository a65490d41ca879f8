"""Opens a store the way that suits it, and works on it from a thread that is watched."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Self, TypeVar

from gdbench.errors import InputError, StoreError
from gdbench.tracking import schema
from gdbench.tracking.address import Address
from gdbench.tracking.bulk import BulkStore
from gdbench.tracking.client import ClientStore
from gdbench.tracking.database import Database
from gdbench.tracking.quiet import import_mlflow
from gdbench.tracking.store import Store

T = TypeVar("T")
_PATIENCE = 20
log = logging.getLogger("gdbench")


def open_store(address: Address, for_mlflow: bool = False) -> Store:
    """`for_mlflow` says that MLflow itself is about to open it, which would migrate it."""
    if not address.is_database:
        return ClientStore(address)
    if address.file and schema.is_absent(address.file):
        return BulkStore(address, None, exists=False)
    database = Database(address)
    revision = schema.revision(database)
    in_bulk = address.dialect in ("sqlite", "postgresql") and (
        not revision or schema.is_known(database)
    )
    if revision not in (None, schema.installed_revision()):
        if for_mlflow or not in_bulk:
            raise StoreError(schema.other_version(address, str(revision)))
        log.warning(
            "%s Its tables are known, so it is used as it is.",
            schema.other_version(address, str(revision)),
        )
    if in_bulk:
        return BulkStore(address, database, exists=revision is not None)
    database.close()
    return ClientStore(address)


class Connection:
    """Runs jobs on the store in order. After a failure or a long silence, every job fails."""

    def __init__(self, address: Address, for_mlflow: bool = False) -> None:
        self.address = address
        self.failure: StoreError | None = None
        self._store: Store | None = None
        self._busy_since = float("inf")
        self._jobs: queue.SimpleQueue[tuple[Callable[[Store], Any], Future[Any]] | None] = (
            queue.SimpleQueue()
        )
        self._thread = threading.Thread(target=self._serve, args=[for_mlflow], daemon=True)
        self._thread.start()

    def _serve(self, for_mlflow: bool) -> None:
        while job := self._jobs.get():
            work, future = job
            try:
                if self.failure:
                    raise self.failure
                if not self.address.is_database:
                    import_mlflow()  # However slow that is, the server is not to blame.
                self._busy_since = time.monotonic()
                self._store = self._store or open_store(self.address, for_mlflow)
                future.set_result(work(self._store))
            except InputError as error:
                future.set_exception(error)
            except Exception as error:
                self.failure = self.failure or self.address.failure(error)
                future.set_exception(self.failure)
            self._busy_since = float("inf")
        if self._store:
            with contextlib.suppress(Exception):
                self._store.close()

    def check(self) -> StoreError | None:
        heard = max(self._busy_since, self._store.heard if self._store else 0)
        if not self.failure and time.monotonic() - heard > _PATIENCE:
            self.failure = self.address.failure(TimeoutError(f"no answer in {_PATIENCE} seconds"))
        return self.failure

    def submit(self, work: Callable[[Store], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((work, future))
        return future

    def call(self, work: Callable[[Store], T], waiting: Callable[[], None] = lambda: None) -> T:
        future = self.submit(work)
        while not self.check():
            with contextlib.suppress(TimeoutError):
                return future.result(0.1)
            waiting()
        assert self.failure
        raise self.failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """After an interruption, what is queued gets a second to be written."""
        self._jobs.put(None)
        self._thread.join(0 if self.failure else 1)
        self.failure = self.failure or StoreError("The connection is closed.")
