"""A report's tables, as text."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gdbench import words
from gdbench.report.contents import Report
from gdbench.results.columns import LimitKind
from gdbench.search.groups import Group
from gdbench.words import cell, number

_KINDS = {
    LimitKind.EXACT: "",
    LimitKind.MEAN_SQUARE: " (mean square)",
    LimitKind.SAFE_BOUND: " (safe bound)",
}
# The columns of the terminal's table.
_COMPACT = (
    "use",
    "result",
    "held-out loss",
    "accuracy",
    "stable rates",
    "first unstable",
    "predicted",
)


class TextTable(NamedTuple):
    """A table of text; `omitted` rows did not fit."""

    header: list[str]
    rows: list[list[str]]
    omitted: int = 0


def _text_table(rows: list[dict[str, str]], total: int) -> TextTable:
    """Columns that are empty throughout are left out."""
    header = [key for key in rows[0] if any(row[key] for row in rows)] if rows else []
    return TextTable(header, [[row[key] for key in header] for row in rows], total - len(rows))


def _whole(value: float) -> str:
    return f"{value:,.0f}" if math.isfinite(value) else ""


def stability(report: Report, most: int, compact: bool = False) -> TextTable:
    """Each group's rates. `compact` keeps the columns that fit a terminal."""
    figures: list[Any] = report.frame.head(most).to_dict("records")
    rows = [
        _stability_row(report, *pair) for pair in zip(report.summary.groups, figures, strict=False)
    ]
    if compact:
        swept = [key.removeprefix("optimizer.") for key in report.summary.axes]
        timed = ["passes", "seconds"] if (report.frame["timing"] == "solo").any() else []
        kept = [*swept, *_COMPACT, *timed]
        rows = [{key: row[key] for key in kept} for row in rows]
        for row, group in zip(rows, report.summary.groups, strict=False):
            rates = group.rates
            if rates.main_interval and (others := len(rates.intervals) - 1):
                row["stable rates"] = f"{rates.shown(*rates.main_interval)}; {others} more"
    return _text_table(rows, len(report.frame))


def _stability_row(report: Report, group: Group, row: Mapping[str, Any]) -> dict[str, str]:
    digits, (limit, kind) = group.rates.digits, group.rates.limit
    predicted = number(limit, digits) + _KINDS[kind] if kind else ""
    if math.isfinite(row["lr_guide"]):
        predicted = f"{number(row['lr_guide'])} for gd (guide)"
    steps, has_seeds = row["fastest_steps"], row["seeds"] > 1 and row["fastest_lr"] > 0
    pace = f"{steps:,.0f} steps to gap {number(row['fastest_level'])}"
    fastest = f"{number(row['fastest_lr'], digits)}: {pace}"
    is_apart = row["timing"] == "solo" and report.solo_machines > 1 and math.isfinite(steps)
    accuracy, needed = row["validation_accuracy"], row["recommended_steps"]
    loss = number(row["recommended_loss"], 4)
    return {
        **{key.removeprefix("optimizer."): cell(row[key]) for key in report.summary.axes},
        "use": number(row["recommended_lr"], digits),
        "result": f"converges in {needed:,.0f}"
        if math.isfinite(needed)
        else loss and f"loss {loss}",
        "held-out loss": number(row["validation_loss"]),
        "accuracy": f"{accuracy:.1%}" if math.isfinite(accuracy) else "",
        "good rates": words.span(row["good_lr_min"], row["good_lr_max"], digits),
        "stable rates": row["stable_rates"] or ("none" if len(group.rates.lr) else "not known"),
        "first unstable": number(row["smallest_unstable_lr"], digits),
        "predicted": predicted,
        "edge": words.span(row["edge_lr"], np.fmax(row["edge_lr"], row["edge_lr_max"]), digits),
        "fastest": fastest if math.isfinite(steps) else "",
        "passes": number(row["fastest_epochs"]) if row["fastest_epochs"] < steps else "",
        "gradients": _whole(row["fastest_evaluations"])
        if row["fastest_evaluations"] > steps + 1
        else "",
        "seconds": number(row["fastest_time_s"], 2) + ("*" if is_apart else ""),
        "seeds converged": f"{row['converged_share']:.0%} of {row['seeds']}" if has_seeds else "",
        "gap over seeds": words.span(row["gap_min"], row["gap_max"]) if has_seeds else "",
    }


def events(report: Report, most: int) -> TextTable:
    """What happened to each unstable trial."""
    keys = [*report.summary.axes, *(["seed"] if report.table["seed"].nunique() > 1 else [])]
    steps = {
        "non_finite_step": "not finite at",
        "nan_step": "NaN at",
        "relapse_step": "relapses at",
    }
    places = report.event_rows[:most]
    rows: list[Any] = report.table.iloc[places].to_dict("records")
    groups = [report.summary.groups[index] for index in report.summary.group_of[places]]
    listed = [
        {
            "run": cell(row.get("run_name")),
            **{key: cell(row[key]) for key in keys},
            "lr": number(row["lr"], group.rates.digits),
            "× limit": number(row["lr"] / row["lr_limit"]),
            "outcome": row["outcome"],
            "unstable because": cell(row["unstable_because"]).removeprefix("outcome"),
            **{name: _whole(row[key]) for key, name in steps.items()},
            "error": cell(row["error"]),
        }
        for row, group in zip(rows, groups, strict=True)
    ]
    return _text_table(listed, len(report.event_rows))


def sensitivity(report: Report, most: int) -> TextTable:
    """How much each group's result hangs on its rate."""
    frame = report.frame[report.frame["lr_min"] < report.frame["lr_max"]].dropna(
        subset="lr_sensitivity"
    )
    rows: list[Any] = frame.head(most).to_dict("records")
    listed = [
        {
            **{key: cell(row[key]) for key in report.summary.axes},
            "over the rates": words.span(row["lr_min"], row["lr_max"]),
            "stable": f"{row['stable_share']:.0%}",
            "best loss": number(row["best_loss"], 5),
            "sensitivity": number(row["lr_sensitivity"]),
        }
        for row in rows
    ]
    return _text_table(listed, len(frame))
