"""What a store does, whichever way it is reached."""

import abc
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from gdbench.errors import StoreError
from gdbench.results.columns import Outcome, Row
from gdbench.results.record import SweepRecord, completed
from gdbench.tracking import runs
from gdbench.tracking.address import Address

Tags = Mapping[str, str]


class StoredSweep(NamedTuple):
    name: str
    run_id: str


class Store(abc.ABC):
    """One experiment in a store. Reading creates nothing.

    Attributes:
        heard: when the store last answered, on the monotonic clock.
        finished: the latest finished run of each trial that has been looked up.
    """

    batch_size: int
    experiment_id: str | None = None

    def __init__(self, address: Address) -> None:
        self.address, self.heard = address, time.monotonic()
        self.finished: dict[str, str] = {}
        self._members: dict[str, dict[str, str]] = {}

    def recorded(self, problems: Mapping[str, str]) -> dict[str, str]:
        """The runs of those trials that are finished. `problems` has each trial's problem id."""
        self._look_up(set(problems.values()))
        return {trial: self.finished[trial] for trial in problems if trial in self.finished}

    def rows(self, run_ids: Collection[str]) -> Iterator[Row]:
        listed = list(run_ids)
        for start in range(0, len(listed), 2000):
            records = self._records(listed[start : start + 2000])
            yield from (runs.row_of(run_id, tags) for run_id, tags in records.items())

    def add(self, rows: Sequence[Row], sweep: str, afresh: bool) -> dict[str, str]:
        """Make these trials part of a sweep, and return their runs.

        A trial that has a finished run keeps it, unless it was measured `afresh`.
        """
        with self._writing():
            self._look_up({row["problem_id"] for row in rows})
            if sweep not in self._members:
                self._members[sweep] = self.members(sweep)
            members = self._members[sweep]
            joining = {row["trial_id"]: row for row in rows if row["trial_id"] not in members}
            known = {
                trial: self.finished[trial]
                for trial, row in joining.items()
                if trial in self.finished and not afresh and row["outcome"] != Outcome.ERROR
            }
            self._tag(list(known.values()), runs.sweep_tag(sweep), "trial")
            new = {t: runs.trial_run(row, sweep) for t, row in joining.items() if t not in known}
            known |= zip(new, self._create(list(new.values())), strict=True)
        members |= known
        return {row["trial_id"]: members[row["trial_id"]] for row in rows}

    def find_sweep(self, wanted: str | None) -> StoredSweep | None:
        """By its name or its run's id; the latest if none is named."""
        return next((sweep for sweep in self.sweeps() if wanted in (None, *sweep)), None)

    def sweep_record(self, sweep: StoredSweep) -> SweepRecord:
        return completed(runs.record_of(self._records([sweep.run_id])[sweep.run_id]))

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
        """The finished ones, latest first."""

    @abc.abstractmethod
    def members(self, sweep: str) -> dict[str, str]:
        """The run of each trial in a sweep."""

    @abc.abstractmethod
    def add_sweep(self, record: Mapping[str, Any], files: Sequence[Path]) -> None:
        """Does nothing if the sweep has its run already."""

    @abc.abstractmethod
    def artifact(self, run_id: str, name: str, scratch: Path) -> Path | None:
        """The file, fetched into `scratch` if need be."""

    @abc.abstractmethod
    def tag_experiment(self, key: str, value: str) -> None: ...

    @abc.abstractmethod
    def close(self) -> None: ...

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
    def _create(self, new: Sequence[runs.Run]) -> list[str]: ...

    @abc.abstractmethod
    def _tag(self, run_ids: Sequence[str], key: str, value: str) -> None: ...
