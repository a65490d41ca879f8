"""Makes a sweep's usual results rows out of logged runs."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import xxhash

from gdbench.errors import InputError
from gdbench.logs import losses, names, params
from gdbench.logs.losses import Judged
from gdbench.results.columns import FORMAT_VERSION, Cell, Outcome, Row, blank, is_setting
from gdbench.results.logged import Log, LoggedRun, RunStatus
from gdbench.session.progress import Bar

UNNAMED_OPTIMIZER = "unnamed"
# Settings that the reports read, and that a log does not have.
_FILLED_IN = {"tol": 1e-6, "target_loss": math.nan, "timing": "logged"}
_RESERVED = ("dataset", "optimizer", "lr", "iterations", "seed", *_FILLED_IN)
# A log of unknown status with less than this share of its group's steps was cut short.
_SHORT = 0.5


@dataclass(frozen=True)
class Choices:
    """What the user said about the logs. None leaves it to be found out.

    Attributes:
        metric: the training loss.
        lr: the param or metric with the learning rate.
        by: the params to group the runs by.
    """

    metric: str | None = None
    lr: str | None = None
    by: Sequence[str] | None = None


class Findings(NamedTuple):
    """The rows of some logs, and how they were read.

    Attributes:
        judged: by run id.
        left_out: the runs with no row, since they logged no loss to judge and did not fail.
        rate: where the rates came from, in words; empty if there are none.
        by: the params that tell groups apart.
    """

    rows: list[Row]
    judged: dict[str, Judged]
    left_out: list[LoggedRun]
    rate: str
    by: list[str]


def read_rows(log: Log, title: str, choices: Choices) -> Findings:
    """Judge every run of a log. `title` names the problem, unless the runs name several."""
    every = _tidied(log.runs())
    if not every:
        raise InputError(f"There are no runs in {title}.")
    candidates = losses.loss_names(every, choices.metric)
    # Whatever must be asked is asked before the histories are read, which can take minutes.
    runs = [run for run in every if run.metrics.intersection(candidates) or _failed(run, choices)]
    rates = params.find_rates(log, runs, choices.lr)
    optimizer = params.named_param(runs, names.is_optimizer)
    dataset = params.named_param(runs, names.is_dataset)
    by = params.grouping_params(runs, rates, [k for k in (optimizer, dataset) if k], choices.by)
    if optimizer and optimizer not in by and params.varies(runs, optimizer):
        optimizer = None
    others = {key: _cells(runs, key) for key in by if key not in (optimizer, dataset)}

    rows, judged = [], {}
    with Bar("Judging") as bar, np.errstate(all="ignore"):
        for index, run in enumerate(runs):
            bar.show(index / len(runs))
            if found := losses.judge_run(log, run, candidates):
                judged[run.run_id] = found
            elif run.status is not RunStatus.FAILED:
                continue
            settings = {
                "dataset": run.params.get(dataset, title) if dataset and dataset in by else title,
                "optimizer": _short_name(run.params.get(optimizer or "", UNNAMED_OPTIMIZER)),
                **{_column_name(key): values[index] for key, values in others.items()},
            }
            rows.append((_row(run, found, settings) | {"lr": rates.values[index]}, settings))
    if not judged:
        raise InputError(
            f"No run has more than one point of {' or '.join(candidates)}, so there is no curve to "
            "judge. Log the loss at several steps, or name another --metric."
        )
    _complete_groups(rows)
    with_rows = {row["run_id"] for row, _ in rows}
    left_out = [run for run in every if run.run_id not in with_rows]
    return Findings([cast(Row, row) for row, _ in rows], judged, left_out, rates.origin, by)


def _tidied(runs: list[LoggedRun]) -> list[LoggedRun]:
    """The runs with flat params, and names that differ.

    MLflow draws its names at random, so a script that fixes its seed gives every run the same.
    """
    uses = Counter(run.name for run in runs)
    return [
        run._replace(
            name=run.name if uses[run.name] == 1 else f"{run.name} {_short_id(run)}",
            params=params.flattened(run.params),
        )
        for run in runs
    ]


def _short_id(run: LoggedRun) -> str:
    """The start of an MLflow id. A file's path stays whole."""
    return run.run_id[:8] if run.run_id.isalnum() else run.run_id


def _failed(run: LoggedRun, choices: Choices) -> bool:
    """Whether a run with a rate failed. It then has a row, even with no loss."""
    has_rate = choices.lr in run.params or any(map(names.is_rate, run.params))
    return run.status is RunStatus.FAILED and has_rate


def _short_name(optimizer: str) -> str:
    """`Adam` for `torch.optim.Adam`, and for the text of that class or of an instance."""
    name = optimizer.removeprefix("<class '").removesuffix("'>").partition("(")[0].strip()
    is_path = name.startswith(("torch.optim.", "OptimizerNames."))
    return (name.rpartition(".")[2] if is_path else name) or UNNAMED_OPTIMIZER


def _column_name(param: str) -> str:
    return param if is_setting(param) and param not in _RESERVED else f"param.{param}"


def _cells(runs: Sequence[LoggedRun], key: str) -> list[Cell]:
    """A param's value in each run: as numbers if all are, so that 0.1 and 1e-1 are one value."""
    texts = [run.params.get(key) for run in runs]
    numbers = [None if text is None else params.number(text) for text in texts]
    present = [number for number in numbers if number is not None]
    if not all(map(math.isfinite, present)):
        return list(texts)
    are_whole = all(number.is_integer() and abs(number) < 2**53 for number in present)
    return [int(number) if are_whole and number is not None else number for number in numbers]


def _row(run: LoggedRun, judged: Judged | None, settings: dict[str, Cell]) -> dict[str, Any]:
    seeds = {text for key, text in run.params.items() if names.is_seed(key) and text.isdecimal()}
    row = blank() | _FILLED_IN | settings | (judged.columns if judged else {})
    row |= {
        "seed": int(*seeds) if len(seeds) == 1 else None,
        "wall_time_s": run.seconds,
        "run_id": run.run_id,
        "run_name": run.name,
        "run_status": run.status.value,
        "logged_steps": judged.last_step if judged else 0,
        "trial_id": xxhash.xxh3_64_hexdigest(run.run_id.encode(errors="replace")),
        "problem_id": xxhash.xxh3_64_hexdigest(repr(settings["dataset"]).encode()),
        "format_version": FORMAT_VERSION,
    }
    # A failure says nothing of the rate, unless the loss had blown up before it.
    blew_up = row["outcome"] in (Outcome.NON_FINITE, Outcome.DIVERGING)
    if run.status is RunStatus.FAILED and not blew_up:
        when = f"after step {judged.last_step:,}" if judged else "before it logged a loss curve"
        row |= {"outcome": Outcome.ERROR.value, "stable": False, "unstable_because": "outcome"}
        row["error"] = f"The run {run.name} failed {when}."
    return row


def _complete_groups(rows: Sequence[tuple[dict[str, Any], dict[str, Cell]]]) -> None:
    """Fill in what rests on the other runs with the same settings: the budget, and the seed."""
    groups = defaultdict(list)
    for row, settings in rows:
        groups[tuple(settings.values())].append(row)
    for group in groups.values():
        budget = max(1, *(row["logged_steps"] for row in group))
        repeats: Counter[str] = Counter()
        for row in group:
            row["iterations"] = budget
            if row["run_status"] == RunStatus.UNKNOWN and row["logged_steps"] < _SHORT * budget:
                row["run_status"] = RunStatus.UNFINISHED.value
            if row["seed"] is None or row["seed"] >= 2**63:
                row["seed"] = repeats[repr(row["lr"])]
            repeats[repr(row["lr"])] += 1
