"""What a store does, whichever way it is reached."""

import abc
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from gdbench.errors import StoreError
from gdbench.results.columns import Outcome, Row
from gdbench.results.record import SweepRecord, completed
from gdbench.tracking import artifacts, runs
from gdbench.tracking.address import Address

Tags = Mapping[str, str]


class StoredSweep(NamedTuple):
    """A finished sweep, and the run that holds its files."""

    name: str
    run_id: str


class Entry(NamedTuple):
    """A trial on its way to the store.

    Attributes:
        run_id: the id of its run if it needs a new one, in a store that lets ids be chosen.
    """

    row: Row
    run_id: str


class Store(abc.ABC):
    """One experiment in a store. Reading creates nothing.

    Attributes:
        heard: when the store last answered, on the monotonic clock.
        finished: the latest finished run of each trial that has been looked up.
        workspace: the workspace in use, if the store is known to have workspaces.
        is_abandoned: set once nobody waits for the store any more.
    """

    batch_size: int
    experiment_id: str | None = None
    workspace: str | None = None
    is_abandoned = False
    # Where the experiment's runs keep their files.
    _location = ""

    def __init__(self, address: Address) -> None:
        self.address, self.heard = address, time.monotonic()
        self.finished: dict[str, str] = {}
        self._members: dict[str, dict[str, str]] = {}

    def recorded(self, problems: Mapping[str, str]) -> dict[str, str]:
        """The runs of those trials that are finished. `problems` has each trial's problem id."""
        self._look_up(set(problems.values()))
        return {trial: self.finished[trial] for trial in problems if trial in self.finished}

    def rows(self, run_ids: Collection[str]) -> Iterator[Row]:
        """The rows that these runs were made from."""
        listed = list(run_ids)
        for start in range(0, len(listed), 2000):
            records = self._records(listed[start : start + 2000])
            yield from (runs.row_of(run_id, tags) for run_id, tags in records.items())

    def add(
        self, entries: Sequence[Entry], sweep: str, afresh: bool, swept: Sequence[str] = ()
    ) -> dict[str, str]:
        """Make these trials part of a sweep, and return their runs.

        A trial that has a finished run keeps it, unless it was measured `afresh`. The names of
        new runs show the `swept` settings.
        """
        rows = {entry.row["trial_id"]: entry.row for entry in entries}
        with self._writing():
            self._look_up({row["problem_id"] for row in rows.values()})
            if sweep not in self._members:
                self._members[sweep] = self.members(sweep)
            members = self._members[sweep]
            joining = {trial: row for trial, row in rows.items() if trial not in members}
            known = {
                trial: self.finished[trial]
                for trial, row in joining.items()
                if trial in self.finished and not afresh and row["outcome"] != Outcome.ERROR
            }
            self._tag(list(known.values()), runs.sweep_tag(sweep), "trial")
            new = {
                run_id: runs.trial_run(row, sweep, swept)
                for row, run_id in entries
                if row["trial_id"] in joining and row["trial_id"] not in known
            }
            for run, run_id in zip(new.values(), self._create(new), strict=True):
                known[run.tags["trial_id"]] = run_id
                if run.status == "FINISHED":
                    self.finished[run.tags["trial_id"]] = run_id
        members |= known
        return {trial: members[trial] for trial in rows}

    def find_sweep(self, wanted: str | None) -> StoredSweep | None:
        """A finished sweep, by its name or its run's id; the latest if none is named."""
        return next((sweep for sweep in self.sweeps() if wanted in (None, *sweep)), None)

    def sweep_record(self, sweep: StoredSweep) -> SweepRecord:
        """As much of a sweep's record as its run's tags hold."""
        return completed(runs.record_of(self._records([sweep.run_id])[sweep.run_id]))

    def open(self) -> None:  # noqa: B027
        """Make the first contact, if that may have to wait for a busy server."""

    def is_local(self) -> bool:
        """Whether all that is recorded, files included, stays on this machine."""
        return not self.address.is_remote and artifacts.local_folder(self._location) is not None

    def is_answering(self) -> bool:
        """Whether a store that keeps a job waiting is alive. It may be called from any thread."""
        return False

    def _answered(self) -> None:
        self.heard = time.monotonic()

    def _expect_transfer(self, size: int) -> None:
        """A store is silent while files travel, at perhaps a megabyte a second."""
        self.heard = time.monotonic() + size / 1e6

    def _deleted(self) -> StoreError:
        return StoreError(
            f"The experiment {self.address.experiment!r} in {self.address.shown} is deleted. "
            f"Restore it with `mlflow experiments restore -x {self.experiment_id}`, or name "
            "another with tracking.experiment=NAME."
        )

    @abc.abstractmethod
    def sweeps(self) -> list[StoredSweep]:
        """The finished sweeps, latest first."""

    @abc.abstractmethod
    def sweep_names(self) -> list[str]:
        """The names of the sweeps, finished or not, latest first."""

    @abc.abstractmethod
    def members(self, sweep: str) -> dict[str, str]:
        """The run of each trial in a sweep."""

    @abc.abstractmethod
    def add_sweep(self, record: SweepRecord, files: Sequence[Path]) -> None:
        """Add a sweep's own run with its files, unless it has that run already."""

    @abc.abstractmethod
    def artifact(self, run_id: str, name: str, scratch: Path) -> Path | None:
        """A run's file, fetched into `scratch` if need be."""

    @abc.abstractmethod
    def tag_experiment(self, key: str, value: str) -> None:
        """Set a tag of the experiment."""

    @abc.abstractmethod
    def close(self) -> None:
        """Let go of the store."""

    @abc.abstractmethod
    def _writing(self) -> AbstractContextManager[None]:
        """Keeps other writers out, and creates the store and the experiment if need be."""

    @abc.abstractmethod
    def _look_up(self, problems: set[str]) -> None:
        """Bring `finished` up to date, at least for these problems."""

    @abc.abstractmethod
    def _records(self, run_ids: Sequence[str]) -> Mapping[str, Tags]:
        """The tags that hold these runs' records."""

    @abc.abstractmethod
    def _create(self, new: Mapping[str, runs.Run]) -> list[str]:
        """Add runs, under these ids if possible, and return the ids that they got."""

    @abc.abstractmethod
    def _tag(self, run_ids: Sequence[str], key: str, value: str) -> None: ...
