"""What a user asks for, from the command line or from Python."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from gdbench.errors import InputError

# Hydra's config groups, each with keys of its own such as `optimizer.beta1`.
GROUPS = ("dataset", "model", "optimizer", "schedule")
# The settings that hold for the sweep as a whole.
Options = TypedDict(
    "Options",
    {
        "question": str | None,
        "rerun": bool,
        "max_trials": int,
        "shards": int | None,
        "minutes": float | None,
        "out": str | None,
        "report.rows": bool,
        "tracking.uri": str | None,
        "tracking.experiment": str | None,
        "tracking.upload_rows": bool,
    },
)
OPTIONS = tuple(Options.__annotations__)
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
# Settings whose one value is a list, and those that have settings under them.
_LISTS = ("init", "model.hidden")
_NESTED = ("model", "optimizer", "schedule", "report", "tracking")

# One value of each setting, by dotted key.
Settings = dict[str, Any]


class Literal(str):
    """A name out of a user's table, in which `${` is no interpolation."""


class Listed(list[Any]):
    """A list from Python, which is an axis unless the setting's one value is a list."""

    @property
    def is_flat(self) -> bool:
        """Whether it holds only numbers, and so could be such a value."""
        return all(not hasattr(item, "__len__") for item in self)


@dataclass(frozen=True)
class Spaced:
    """An axis whose values are computed on demand, so that a huge one is refused unexpanded."""

    count: int
    value_at: Callable[[int], Any]
    text: str

    def __iter__(self) -> Iterator[Any]:
        return map(self.value_at, range(self.count))


# Each setting's values, by dotted key.
Axes = dict[str, Sequence[Any] | Spaced]


def length(axis: Sequence[Any] | Spaced) -> int:
    """How many values an axis has."""
    return axis.count if isinstance(axis, Spaced) else len(axis)


@dataclass
class Request:
    """What the user asked for, before it has been checked.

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
        """The request of a Python call. Its values may come out of a Hydra app's config."""
        request = cls()
        for key, value in _flat(keywords):
            if key.startswith(("hydra.", "hydra/")):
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
        """Set one of the ways in which a table is read."""

        def literal(item: Any) -> Any:
            return Literal(item) if isinstance(item, str) else item

        is_list = hasattr(value, "__iter__") and not isinstance(value, str)
        self.axes[f"dataset.{option}"] = [list(map(literal, value)) if is_list else literal(value)]


def _flat(keywords: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The keywords by dotted key: `optimizer={"name": "adam", "eps": 0}` holds two settings."""
    from omegaconf import OmegaConf

    for key, given in keywords.items():
        value: Any = given
        if OmegaConf.is_config(given):
            value = OmegaConf.to_container(given, resolve=True)
        if key in _NESTED and isinstance(value, Mapping):
            yield from ((key if k == "name" else f"{key}.{k}", v) for k, v in value.items())
        else:
            yield key, value


def _as_axis(key: str, value: Any) -> Sequence[Any]:
    if key == "dataset":
        is_pair = isinstance(value, tuple) and not all(
            isinstance(v, str | os.PathLike) for v in value
        )
        return value if isinstance(value, list | tuple) and not is_pair else [value]
    if hasattr(value, "tolist"):
        value = value.tolist()
    if not isinstance(value, list | tuple):
        return value if isinstance(value, range) else [value]
    axis = Listed(value)
    return [value] if key in _LISTS and axis.is_flat else axis
