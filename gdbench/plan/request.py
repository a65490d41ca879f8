"""What a user asks for, from the command line or from Python."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gdbench.errors import InputError

# Hydra's config groups, each with keys of its own such as `optimizer.beta1`.
GROUPS = ("dataset", "model", "optimizer", "schedule")
# These hold for the sweep as a whole.
OPTIONS = (
    "question",
    "rerun",
    "max_trials",
    "shards",
    "minutes",
    "out",
    "report.rows",
    "tracking.uri",
    "tracking.experiment",
    "tracking.upload_rows",
)
# How a table is read: each is a flag, a keyword, and a key of `dataset=file`.
READING = {
    "target": "the column to predict; by default the last",
    "features": "use these columns only (a comma list)",
    "drop": "leave these columns out",
    "categorical": "one-hot encode these columns, whatever they hold",
    "numeric": "read these columns as quantities, whatever they look like",
    "missing": "more words that mark a missing cell",
    "sheet": "a workbook's sheet; by default the first with a table",
    "header": "the header's line number, or 0 for none",
    "separator": "a character, 'tab' or 'space'",
    "decimal": "'.' or ','",
    "encoding": "such as utf-8 or cp1250",
}
_LISTS = ("init", "model.hidden", "optimizer.betas", "optimizer.ns_coefficients")

Settings = dict[str, Any]


class Literal(str):
    """A name out of a user's table, in which `${` is no interpolation."""


@dataclass(frozen=True)
class Spaced:
    """An axis whose values are computed on demand, so that a huge one is refused unexpanded."""

    count: int
    value_at: Callable[[int], Any]
    text: str

    def __iter__(self) -> Iterator[Any]:
        return map(self.value_at, range(self.count))


Axes = dict[str, Sequence[Any] | Spaced]


def length(axis: Sequence[Any] | Spaced) -> int:
    return axis.count if isinstance(axis, Spaced) else len(axis)


@dataclass
class Request:
    """
    Attributes:
        axes: every setting that was given, with one value or several.
        hydra: overrides of Hydra's own configuration.
        words: the command's arguments; None for a call from Python.
    """

    axes: Axes = field(default_factory=dict)
    hydra: list[str] = field(default_factory=list)
    config_dir: Path | None = None
    words: list[str] | None = None

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> "Request":
        request = cls()
        for key, value in keywords.items():
            if key.startswith("hydra"):
                request.hydra.append(f"{key}={value}")
            elif key in READING:
                request.read_with(key, value)
            else:
                request.axes["tracking.uri" if key == "tracking" else key] = _as_axis(key, value)
        for key, axis in request.axes.items():
            if not length(axis):
                raise InputError(f"{key} has no values.")
        return request

    def read_with(self, option: str, value: Any) -> None:
        def literal(item: Any) -> Any:
            return Literal(item) if isinstance(item, str) else item

        is_list = hasattr(value, "__iter__") and not isinstance(value, str)
        self.axes[f"dataset.{option}"] = [list(map(literal, value)) if is_list else literal(value)]


def _as_axis(key: str, value: Any) -> Sequence[Any]:
    if key == "dataset":
        is_pair = isinstance(value, tuple) and not all(
            isinstance(v, str | os.PathLike) for v in value
        )
        return value if isinstance(value, list | tuple) and not is_pair else [value]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple | range):
        return [value]
    one_list = key in _LISTS and all(
        not isinstance(v, str) and not hasattr(v, "__len__") for v in value
    )
    return [value] if one_list else value
