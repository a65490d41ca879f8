"""The one description of a run, which the bulk writer and MLflow's client both write."""

import functools
import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple, cast

import numpy as np

from gdbench import words
from gdbench.results.columns import (
    LIST_COLUMNS,
    NUMBER_COLUMNS,
    Outcome,
    Row,
    blank,
    cells,
    check_format,
    is_metric,
    is_setting,
)

RECORD, SWEEP_NAME = "gdbench.record", "gdbench.sweep"
MOST_STORED_WEIGHTS = 3000
# What every MLflow since 2.0 accepts.
_TAG_LENGTH, _PARAM_LENGTH, _NAME_LENGTH = 5000, 500, 250
_LONGEST_SWEEP_RECORD = 60 * _TAG_LENGTH
# MLflow stores infinity as the largest float, and a value near that breaks its charts.
_CHARTABLE = 1e300
# The column of each metric that has a value at many steps.
CURVES = {"loss": "curve_loss", "gradient_norm": "curve_gradient_norm"}
_TAGGED_COLUMNS = ("outcome", "unstable_because", "trial_id", "problem_id", "error")
_UNSAFE_KEY = re.compile(r"[^\w.\- /]")


class Run(NamedTuple):
    """What MLflow stores of a trial or a sweep.

    Attributes:
        metrics: the metrics that have one value.
        curves: the steps and values of each metric that has several.
        milliseconds: the time from the run's start to its end.
    """

    name: str
    status: str
    params: dict[str, str]
    metrics: dict[str, float]
    curves: dict[str, list[tuple[int, float]]]
    tags: dict[str, str]
    milliseconds: int


def now() -> int:
    """The time in milliseconds, as MLflow counts it."""
    return time.time_ns() // 10**6


def sweep_tag(name: str) -> str:
    """The tag of a sweep's runs. Each sweep has its own, because a trial can belong to several."""
    return f"sweep.{name}"


@functools.cache
def safe_key(column: str) -> str:
    """A column's name as MLflow accepts it for a param or a metric."""
    return column if column.isidentifier() else _UNSAFE_KEY.sub("_", column)


def varying_settings(trials: Iterable[Mapping[str, object]]) -> list[str]:
    """The settings, other than the rate, that differ between trials of a dataset and optimizer."""
    first: dict[tuple[object, object], Mapping[str, object]] = {}
    differs: dict[str, bool] = defaultdict(bool)
    for trial in trials:
        other = first.setdefault((trial["dataset"], trial["optimizer"]), trial)
        for key, value in trial.items():
            if not differs[key] and key != "lr" and is_setting(key):
                differs[key] = value != other.get(key)
    return [key for key, found in differs.items() if found]


def _in_tags(record: Mapping[str, Any]) -> dict[str, str]:
    text = json.dumps(record, separators=(",", ":"), sort_keys=True)
    pieces = range(0, len(text), _TAG_LENGTH)
    return {
        f"{RECORD}.{n + 1}" if n else RECORD: text[at : at + _TAG_LENGTH]
        for n, at in enumerate(pieces)
    }


def record_of(tags: Mapping[str, str]) -> dict[str, Any]:
    """The row, or the sweep's record, that a run's tags hold."""
    text, number = tags[RECORD], 2
    while piece := tags.get(f"{RECORD}.{number}"):
        text, number = text + piece, number + 1
    record: dict[str, Any] = json.loads(text)
    check_format(record["format_version"], "A run in the store")
    return record


def trial_run(row: Row, sweep: str, swept: Sequence[str] = ()) -> Run:
    """A trial's run, whose name shows the `swept` settings."""
    record = _record(row)
    params = {
        safe_key(key): str(value)[:_PARAM_LENGTH]
        for key, value in record.items()
        if is_setting(key) and value is not None
    }
    numbers = ("lr", "iterations", "stable", *NUMBER_COLUMNS, *filter(is_metric, record))
    metrics = {
        safe_key(key): float(record[key])
        for key in numbers
        if record.get(key) is not None and abs(record[key]) < _CHARTABLE
    }
    tags = {key: str(record[key])[:_TAG_LENGTH] for key in _TAGGED_COLUMNS if record.get(key)}
    return Run(
        _name(record, swept),
        "FAILED" if row["outcome"] == Outcome.ERROR else "FINISHED",
        params,
        metrics,
        {name: points for name, key in CURVES.items() if (points := _points(record, key))},
        tags | {sweep_tag(sweep): "trial"} | _in_tags(record),
        math.ceil(1000 * record.get("wall_time_s", 0)),
    )


def _record(row: Row) -> dict[str, Any]:
    """A row as JSON holds it."""
    # A NaN is left out, and so is a key of another option that a table has added to the row.
    record = {
        key: value
        for key, value in cells(row).items()
        if key not in LIST_COLUMNS
        and value == value
        and not (value is None and ("." in key or is_metric(key)))
    }
    del record["run_id"], record["reused"]
    record |= {key: cells(row)[key].tolist() for key in LIST_COLUMNS}
    if len(record["weights"]) > MOST_STORED_WEIGHTS:
        record["weights"] = []
    return record


def _name(record: Mapping[str, Any], swept: Sequence[str]) -> str:
    """The UI cuts a name's end off, so what tells trials apart comes first."""
    settings = [
        words.setting(key.removeprefix("optimizer."), record[key]) for key in swept if key in record
    ]
    rate = f"lr={words.number(record['lr'], 4)}"
    name = " ".join([record["optimizer"], rate, *settings, PurePath(record["dataset"]).name])
    return name[:_NAME_LENGTH]


def _points(record: Mapping[str, Any], curve: str) -> list[tuple[int, float]]:
    if not record[curve]:
        return []
    points = zip(record["curve_steps"], record[curve], strict=True)
    return [(step, value) for step, value in points if abs(value) < _CHARTABLE]


def row_of(run_id: str, tags: Mapping[str, str]) -> Row:
    """The row that a trial's run was made from."""
    record = record_of(tags)
    lists = {
        key: np.array(record.get(key, []), int if key == "curve_steps" else float)
        for key in LIST_COLUMNS
    }
    return cast(Row, blank() | record | lists | {"run_id": run_id, "reused": True})


def sweep_run(record: Mapping[str, Any]) -> Run:
    """A sweep's own run. It holds enough for a report, should its artifacts be lost."""
    answers = [answer | {"charts": []} for answer in record["answers"]]
    kept = {**record, "answers": answers, "pictures": []}
    if len(json.dumps(kept)) > _LONGEST_SWEEP_RECORD:
        kept |= {"answers": [], "problems": [], "edges": {}, "configuration": {}}
    name = record["name"]
    tags = {SWEEP_NAME: name, sweep_tag(name): "sweep"} | _in_tags(kept)
    params = {"command": record["command"][:_PARAM_LENGTH]}
    metrics = {"trials": float(record["trials"])}
    return Run(f"sweep {name}", "FINISHED", params, metrics, {}, tags, milliseconds=0)


def dataset_inputs(record: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """Each dataset's name, digest, source type and source."""
    named = {(problem["dataset"][-500:], problem["digest"][:32]) for problem in record["problems"]}
    return [(name, digest, "local", json.dumps({"uri": name})) for name, digest in sorted(named)]
