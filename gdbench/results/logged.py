"""Runs that another program made and logged, as a store or a file gives them."""

from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple, Protocol

if TYPE_CHECKING:
    from gdbench.kernels.layout import Array


class RunStatus(StrEnum):
    """Whether a run reached its end. `UNFINISHED` is a log that stops early, for whatever cause."""

    FINISHED = "finished"
    RUNNING = "running"
    FAILED = "failed"
    KILLED = "killed"
    UNFINISHED = "unfinished"
    UNKNOWN = "unknown"


class LoggedRun(NamedTuple):
    """What is known of a run besides its metrics' histories.

    Attributes:
        metrics: the names of the metrics that it logged.
        seconds: from its start to its end; NaN if that is not known.
    """

    run_id: str
    name: str
    status: RunStatus
    params: Mapping[str, str]
    metrics: frozenset[str]
    seconds: float


class Points(NamedTuple):
    """One metric's steps and values, in the order in which they were logged."""

    steps: "Array"
    values: "Array"


class Log(Protocol):
    """Some runs and their metrics. Histories are read one at a time, since they can be long."""

    def runs(self) -> list[LoggedRun]:
        """Every run, oldest first."""

    def points(self, run_id: str, metric: str) -> Points:
        """The history of one of a run's metrics."""
