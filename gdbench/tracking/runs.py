"""The one description of a run, which the bulk writer and MLflow's client both write."""

import json
import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gdbench import words
from gdbench.results.columns import (
    LIST_COLUMNS,
    NUMBER_COLUMNS,
    RESULT_COLUMNS,
    Outcome,
    Row,
    blank,
    check_format,
)

RECORD, SWEEP_NAME = "gdbench.record", "gdbench.sweep"
MOST_STORED_WEIGHTS = 3000
# What every MLflow since 2.0 accepts.
_TAG_LENGTH, _PARAM_LENGTH = 5000, 500
_LONGEST_SWEEP_RECORD = 60 * _TAG_LENGTH
# MLflow stores infinity as the largest float, and a value near that breaks its charts.
_CHARTABLE = 1e300
_RESULTS = frozenset(RESULT_COLUMNS)
_UNSAFE_KEY = re.compile(r"[^\w.\- /]")


class Run(NamedTuple):
    """`curve` has the steps and values of the metric `loss`; other metrics have one point."""

    name: str
    status: str
    params: dict[str, str]
    metrics: dict[str, float]
    curve: list[tuple[int, float]]
    tags: dict[str, str]


def now() -> int:
    """In milliseconds, as MLflow counts."""
    return time.time_ns() // 10**6


def sweep_tag(name: str) -> str:
    """A key of its own for each sweep, because a trial can belong to several."""
    return f"sweep.{name}"


def _in_tags(record: Mapping[str, Any]) -> dict[str, str]:
    text = json.dumps(record, separators=(",", ":"), sort_keys=True)
    pieces = range(0, len(text), _TAG_LENGTH)
    return {
        f"{RECORD}.{n + 1}" if n else RECORD: text[at : at + _TAG_LENGTH]
        for n, at in enumerate(pieces)
    }


def record_of(tags: Mapping[str, str]) -> dict[str, Any]:
    text, number = tags[RECORD], 2
    while piece := tags.get(f"{RECORD}.{number}"):
        text, number = text + piece, number + 1
    record: dict[str, Any] = json.loads(text)
    check_format(record["format_version"], "A run in the store")
    return record


def trial_run(row: Row, sweep: str) -> Run:
    # A NaN is left out, and so is a key of another option that a table has added to the row.
    record = {
        key: value
        for key, value in row.items()
        if key not in LIST_COLUMNS and value == value and not (value is None and "." in key)
    }
    del record["run_id"], record["reused"]
    record |= {key: row[key].tolist() for key in LIST_COLUMNS}
    if len(record["weights"]) > MOST_STORED_WEIGHTS:
        record["weights"] = []
    params = {
        key if key.isidentifier() else _UNSAFE_KEY.sub("_", key): str(value)[:_PARAM_LENGTH]
        for key, value in record.items()
        if key not in _RESULTS and value is not None
    }
    numbers = ((key, record.get(key)) for key in ("lr", "iterations", "stable", *NUMBER_COLUMNS))
    metrics = {k: float(v) for k, v in numbers if v is not None and abs(v) < _CHARTABLE}
    points = zip(record["curve_steps"], record["curve_loss"], strict=True)
    tags = {key: row[key] for key in ("outcome", "trial_id", "problem_id")}
    tags |= {"error": row["error"]} if row["error"] else {}
    return Run(
        f"{row['dataset']} {row['optimizer']} lr={words.number(row['lr'], 4)}"[-250:],
        "FAILED" if row["outcome"] == Outcome.ERROR else "FINISHED",
        params,
        metrics,
        [(step, loss) for step, loss in points if abs(loss) < _CHARTABLE],
        tags | {sweep_tag(sweep): "trial"} | _in_tags(record),
    )


def row_of(run_id: str, tags: Mapping[str, str]) -> Row:
    record = record_of(tags)
    lists = {
        key: np.array(record.get(key, []), int if key == "curve_steps" else float)
        for key in LIST_COLUMNS
    }
    return blank() | record | lists | {"run_id": run_id, "reused": True}


def sweep_run(record: Mapping[str, Any]) -> Run:
    """Holds enough of the sweep's record for a report, should its artifacts be lost."""
    kept = {**record, "pictures": []}
    if len(json.dumps(kept)) > _LONGEST_SWEEP_RECORD:
        kept |= {"answers": [], "problems": [], "edges": {}, "configuration": {}}
    name = record["name"]
    tags = {SWEEP_NAME: name, sweep_tag(name): "sweep"} | _in_tags(kept)
    params = {"command": record["command"][:_PARAM_LENGTH]}
    return Run(f"sweep {name}", "FINISHED", params, {"trials": float(record["trials"])}, [], tags)


def dataset_inputs(record: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """Each dataset's name, digest, source type and source."""
    named = {(problem["dataset"][-500:], problem["digest"][:32]) for problem in record["problems"]}
    return [(name, digest, "local", json.dumps({"uri": name})) for name, digest in sorted(named)]
