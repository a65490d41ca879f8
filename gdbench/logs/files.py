"""Logs in files: Lightning's metrics.csv, a Trainer's trainer_state.json, and plain tables."""

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from gdbench.data.sources import naming
from gdbench.errors import InputError
from gdbench.logs import names, tables
from gdbench.logs.params import flattened
from gdbench.results.logged import LoggedRun, Points, RunStatus

LIGHTNING, TRAINER = "metrics.csv", "trainer_state.json"
_CHECKPOINT = re.compile(r"checkpoint-(\d+)")
_RATE_IN_PATH = re.compile(r"(?<![a-z])(?:lr|learning_rate)[=_-]?(\d*\.?\d+(?:e-?\d+)?)", re.I)
# Lightning writes to lightning_logs/version_0 under a job's folder.
_MOST_LEVELS_TO_HYDRA = 4
_FileRun = tuple[LoggedRun, dict[str, Points]]


def logs_in(folder: Path) -> list[Path]:
    """The Lightning and Trainer logs anywhere under a folder."""
    return sorted(path for name in (LIGHTNING, TRAINER) for path in folder.rglob(name))


class Files:
    """The runs in some files and folders. A run's id is its file's path."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._runs: list[LoggedRun] = []
        self._metrics: dict[str, dict[str, Points]] = {}
        for path in _latest_checkpoints(_expanded(paths)):
            with naming(path):
                for run, metrics in _read(path):
                    self._runs.append(run)
                    self._metrics[run.run_id] = metrics

    def runs(self) -> list[LoggedRun]:
        """Every run, in the order of the files."""
        # A metric that stood still in one run, such as a dead run's accuracy, is no setting.
        moving = {name for run in self._runs for name in run.metrics - run.params.keys()}
        return [
            run._replace(params={k: v for k, v in run.params.items() if k not in moving})
            for run in self._runs
        ]

    def points(self, run_id: str, metric: str) -> Points:
        """The history of one of a run's metrics."""
        return self._metrics[run_id][metric]


def _expanded(paths: Sequence[Path]) -> list[Path]:
    found: dict[str, Path] = {}
    for path in paths:
        inside = logs_in(path) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"The folder {path} holds no {LIGHTNING} or {TRAINER}. Name its logs.")
        found |= {os.path.realpath(file): file for file in inside}
    return list(found.values())


def _latest_checkpoints(paths: list[Path]) -> list[Path]:
    """Each of a Trainer's checkpoints repeats the log so far, so one run keeps only its last."""

    def step(path: Path) -> float:
        checkpoint = _CHECKPOINT.fullmatch(path.parent.name)
        return int(checkpoint[1]) if checkpoint else math.inf

    by_run = defaultdict(list)
    for path in paths:
        in_checkpoint = path.name == TRAINER and math.isfinite(step(path))
        by_run[path.parent.parent / TRAINER if in_checkpoint else path].append(path)
    return [max(own, key=step) for own in by_run.values()]


def _read(path: Path) -> Iterator[_FileRun]:
    params = _params_beside(path)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        yield _json_run(path, params)
        return
    for label, own, metrics in tables.read(path):
        run_id = f"{path}: {label}" if label else str(path)
        name = label or _name(path)
        known = frozenset(metrics)
        yield LoggedRun(run_id, name, RunStatus.UNKNOWN, params | own, known, math.nan), metrics


def _name(path: Path) -> str:
    """A library gives every log the same name, so such a run goes by its folder."""
    if path.name not in (LIGHTNING, TRAINER):
        return str(path)
    folder = path.parent.parent if _CHECKPOINT.fullmatch(path.parent.name) else path.parent
    return str(folder) if folder.name else path.name


def _params_beside(path: Path) -> dict[str, str]:
    """The params in Hydra's and Lightning's files, or else a rate that the path names."""
    folders = path.absolute().parents[:_MOST_LEVELS_TO_HYDRA]
    jobs = [file for folder in folders if (file := folder / ".hydra" / "config.yaml").is_file()]
    params: dict[str, str] = {}
    for file in [*jobs[:1], path.with_name("hparams.yaml")]:
        if file.is_file():
            try:
                # This loader makes nothing but text, lists and dicts, whatever a tag asks for.
                content = yaml.load(file.read_bytes(), yaml.BaseLoader)
            except yaml.YAMLError as error:
                raise InputError(f"{file} beside it cannot be read: {error}") from None
            params |= flattened(content) if isinstance(content, dict) else {}
    rates = _RATE_IN_PATH.findall(str(path))
    if rates and not any(map(names.is_rate, params)):
        params[names.RATE_IN_PATH] = rates[-1]
    return params


def _json_run(path: Path, params: dict[str, str]) -> _FileRun:
    """A Trainer's state, or a list or lines of objects that each hold one step's metrics."""
    content = path.read_bytes()
    if path.suffix.lower() == ".json":
        state = json.loads(content)
    else:
        lines = [line for line in content.splitlines() if line.strip()]
        # A crash may have cut the last line short.
        is_cut = bool(lines) and not lines[-1].rstrip().endswith(b"}")
        state = list(map(json.loads, lines[:-1] if is_cut else lines))
    entries = state.get("log_history") if isinstance(state, dict) else state
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError("It is neither a Trainer's state nor a list of each step's metrics.")
    metrics = _metrics_of(entries)
    status, seconds = RunStatus.UNKNOWN, math.nan
    if isinstance(state, dict):
        if "train_runtime" in metrics:
            seconds = float(metrics["train_runtime"].values[-1])
        has_ended = seconds >= 0 or state.get("global_step") == state.get("max_steps")
        status = RunStatus.FINISHED if has_ended else RunStatus.UNFINISHED
        params = (
            flattened({key: state.get(key) for key in ("max_steps", "train_batch_size")}) | params
        )
    return LoggedRun(str(path), _name(path), status, params, frozenset(metrics), seconds), metrics


def _metrics_of(entries: Iterable[dict[str, Any]]) -> dict[str, Points]:
    logged = defaultdict(list)
    for number, entry in enumerate(entries):
        numbers = {key: value for key, value in entry.items() if type(value) in (int, float)}
        step = numbers.get(names.step_column(numbers) or "", number)
        for key, value in numbers.items():
            logged[key].append((step if step % 1 == 0 else number, value))
    pairs = {key: np.array(own, float) for key, own in logged.items() if not names.is_progress(key)}
    return {key: Points(own[:, 0].astype(np.int64), own[:, 1]) for key, own in pairs.items()}
