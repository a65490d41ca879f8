"""What is said of logged runs: the rate to use, what broke, and how the logs were read."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from gdbench import words
from gdbench.logs.rows import UNNAMED_OPTIMIZER, Findings
from gdbench.results.columns import Cell, Outcome, Row, cells
from gdbench.results.logged import RunStatus
from gdbench.results.record import Answer
from gdbench.search.groups import Group, Groups

_NOT_IN_BRACKETS = ("dataset", "optimizer", "lr")
_SO_FAR = "A stable verdict holds only for the steps so far, and no advice rests on it."
_STATUS_WORDS = {
    RunStatus.FAILED: ("Failed", "A failure counts against a rate only if the loss had blown up."),
    RunStatus.RUNNING: ("Still running", _SO_FAR),
    RunStatus.KILLED: ("Killed", _SO_FAR),
    RunStatus.UNFINISHED: ("Cut short", _SO_FAR),
}


def answers(found: Findings, groups: Groups) -> list[Answer]:
    """An answer for each dataset, since losses on different data cannot be compared."""
    by_dataset = defaultdict(list)
    for group in groups.groups:
        by_dataset[str(group.where["dataset"])].append(group)
    return [_answer(title, own, found) for title, own in by_dataset.items()]


def _answer(title: str, groups: list[Group], found: Findings) -> Answer:
    rows = [found.rows[place] for group in groups for place in group.rows]
    choices = [(group, group.recommended) for group in groups if group.recommended is not None]
    best = min(choices, key=lambda choice: choice[0].rates.loss[choice[1]], default=None)
    advice = _use(*best, found.rows, len(choices)) if best else [_no_advice(rows)]
    return Answer(
        title=title,
        description=_description(rows, found),
        sentences=[*advice, *_events(rows, found)],
        code=[],
        findings=[],
        details=[],
        fit="",
        charts=[],
        recommended=_settings(*best) if best else None,
    )


def _settings(group: Group, index: int) -> dict[str, Cell]:
    plain = {k: v.item() if isinstance(v, np.generic) else v for k, v in group.where.items()}
    known: dict[str, Cell] = {key: value for key, value in plain.items() if not pd.isna(value)}
    return known | {"lr": float(group.rates.lr[index])}


def _names(rows: Sequence[Row]) -> str:
    return words.some([cells(row)["run_name"] for row in rows], 4)


def _description(rows: list[Row], found: Findings) -> str:
    judged = [found.judged[row["run_id"]] for row in rows if row["run_id"] in found.judged]
    metrics = dict.fromkeys(own.metric for own in judged)
    parts = [words.count(len(rows), "run")]
    if metrics:
        parts.append(f"loss from {' or '.join(metrics)}")
    if found.rate:
        parts.append(f"rate from {found.rate}")
    if found.by:
        parts.append(f"grouped by {words.some(found.by)}")
    if found.left_out:
        named = words.some([f"{run.name} ({run.status})" for run in found.left_out], 3)
        count = words.count(len(found.left_out), "run")
        parts.append(f"{count} left out, with no loss curve: {named}")
    return "; ".join(parts) + "."


def _use(group: Group, index: int, rows: list[Row], rivals: int) -> list[str]:
    rates, settings = group.rates, _settings(group, index)
    row, optimizer = rows[rates.row[index]], settings["optimizer"]
    others = [words.setting(k, v) for k, v in settings.items() if k not in _NOT_IN_BRACKETS]
    setting = f"lr={rates.shown(index)}" + (f" ({', '.join(others)})" if others else "")
    if optimizer != UNNAMED_OPTIMIZER:
        setting = f"{optimizer} at {setting}"
    repeats = [rows[place] for place in group.rows if rows[place]["lr"] == rates.lr[index]]
    if len(repeats) > 1:
        result = "every run of it that ended is stable, with a mean final loss of"
    else:
        start, steps = words.number(row["start_loss"]), cells(row)["logged_steps"]
        result = f"its run is stable, and by step {steps:,} its loss goes from {start} to"
    said = [f"Use {setting}: {result} {words.number(rates.loss[index])}."]
    if rivals > 1:
        said[0] += " No other group's recommended rate ends lower."
    if (unstable := rates.first_unstable) is not None:
        said.append(f"The nearest higher rate that was not stable is {rates.shown(unstable)}.")
        if rates.loss[top := unstable - 1] < rates.loss[index]:
            lower = f"lr={rates.shown(top)} ends lower, at {words.number(rates.loss[top])}"
            said[-1] += f" {lower}, but is too close to that."
    elif index == len(rates.lr) - 1:
        said.append("No higher rate has a finished run, so one may do better.")
    return said


def _no_advice(rows: list[Row]) -> str:
    if all(math.isnan(row["lr"]) for row in rows):
        return (
            "No learning rate was found, so none is recommended. If the logs hold one under an "
            "unusual name, give that with --lr."
        )
    if not any(row["stable"] for row in rows):
        return "No run is stable, so no rate is recommended."
    return (
        "No rate is recommended: none is stable in all its finished runs and clearly lowers the "
        "loss."
    )


def _events(rows: list[Row], found: Findings) -> Iterator[str]:
    def listing(label: str, chosen: list[Row], remark: str = "") -> list[str]:
        text = f"{label}: {words.count(len(chosen), 'run')} ({_names(chosen)}). {remark}"
        return [text.strip()] if chosen else []

    judged = [(row, found.judged[row["run_id"]]) for row in rows if row["run_id"] in found.judged]
    masked = [row for row, own in judged if own.was_masked]
    restarted = [row for row, own in judged if own.restarted]

    broken = [row for row in rows if row["outcome"] == Outcome.NON_FINITE]
    yield from listing("NaN or infinity", broken)
    yield from listing(
        "Finite again by the end", [r for r in broken if np.isfinite(r["final_loss"])]
    )
    yield from listing("A logged loss that hides the NaN", masked, "The gradient norm shows it.")
    yield from listing("Stable, with spikes", [r for r in rows if r["stable"] and r["spikes"] > 0])
    for status, (label, remark) in _STATUS_WORDS.items():
        yield from listing(label, [r for r in rows if cells(r)["run_status"] == status], remark)
    yield from listing("Restarted", restarted, "Repeated steps count as last logged.")
    yield from listing("NaN or infinity before a restart", [r for r, own in judged if own.lost_nan])
    if found.rate:
        yield from listing("No rate", [row for row in rows if math.isnan(row["lr"])])
