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
from gdbench.tracking.quiet import hushed, import_mlflow
from gdbench.tracking.store import Store

T = TypeVar("T")
# Seconds for which a store may be silent, and for which it may write after an interruption.
_PATIENCE, _GRACE = 20, 3
BULK_DIALECTS = ("sqlite", "postgresql")
log = logging.getLogger("gdbench")


def open_store(address: Address, for_mlflow: bool = False) -> Store:
    """The store at an address, reached in the quickest way that is safe.

    `for_mlflow` says that MLflow itself is about to open it, which would migrate it.
    """
    if not address.is_database:
        return ClientStore(address)
    if address.file and schema.is_absent(address.file):
        return BulkStore(address, None, exists=False)
    database = Database(address)
    revision = schema.revision(database)
    in_bulk = address.dialect in BULK_DIALECTS and (not revision or schema.is_known(database))
    if revision not in (None, schema.installed_revision()):
        if for_mlflow or not in_bulk:
            raise StoreError(schema.other_version(address, str(revision)))
        log.warning(
            "%s Its tables are known, so it is used as it is.",
            schema.other_version(address, str(revision)),
        )
    if in_bulk:
        return BulkStore(address, database, exists=revision is not None)
    if revision is None:
        return ClientStore(address, empty=database)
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
        self._closed, self._exits = threading.Event(), contextlib.ExitStack()
        self._exits.enter_context(hushed())
        self._thread = threading.Thread(target=self._serve, args=[for_mlflow], daemon=True)
        self._thread.start()
        threading.Thread(target=self._listen, daemon=True).start()

    def _serve(self, for_mlflow: bool) -> None:
        while job := self._jobs.get():
            work, future = job
            try:
                if self.failure:
                    raise self.failure
                if self.address.dialect not in BULK_DIALECTS:
                    import_mlflow()  # However slow that is, the store is not to blame.
                self._busy_since = time.monotonic()
                if not self._store:
                    self._store = open_store(self.address, for_mlflow)
                    self._store.open()
                future.set_result(work(self._store))
            except InputError as error:
                future.set_exception(error)
            except Exception as error:
                self.failure = self.failure or self.address.failure(error)
                future.set_exception(self.failure)
            self._busy_since = float("inf")
        if self._store:
            try:
                self._store.close()
            except Exception as error:  # All that was to be written is written, or reported.
                log.debug("%s", self.address.failure(error))

    def _silence(self) -> float:
        """For how many seconds the current job has heard nothing."""
        return time.monotonic() - max(self._busy_since, self._store.heard if self._store else 0)

    def _listen(self) -> None:
        """Tell a dead server from one that has asked MLflow's client to wait."""
        pause = _PATIENCE / 5
        while not self._closed.wait(pause) and not self.failure:
            if self._store and self._silence() > pause and self._store.is_answering():
                self._store.heard = max(self._store.heard, time.monotonic())

    def check(self) -> StoreError | None:
        """The reason why the store cannot be used, if there is one by now."""
        if not self.failure and self._silence() > _PATIENCE:
            self.failure = self.address.failure(TimeoutError(f"no answer in {_PATIENCE} seconds"))
        return self.failure

    def submit(self, work: Callable[[Store], T]) -> Future[T]:
        """Queue a job."""
        future: Future[T] = Future()
        self._jobs.put((work, future))
        return future

    def call(self, work: Callable[[Store], T], waiting: Callable[[], None] = lambda: None) -> T:
        """Run a job and return its result, calling `waiting` ten times a second until then."""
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
        """After an interruption, what is queued gets a moment to be written."""
        self._jobs.put(None)
        try:
            self._thread.join(0 if self.failure else _GRACE)
        finally:
            self.failure = self.failure or StoreError("The connection is closed.")
            if self._store:
                self._store.is_abandoned = True
            self._closed.set()
            self._exits.close()
