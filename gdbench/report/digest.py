"""The tables and sentences that the terminal, Markdown and HTML reports share."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gdbench import words
from gdbench.report.summary import Summary
from gdbench.results.columns import LimitKind, Outcome
from gdbench.results.record import SweepRecord
from gdbench.search.groups import Group
from gdbench.words import cell, number

_KINDS = {
    LimitKind.EXACT: "",
    LimitKind.MEAN_SQUARE: " (mean square)",
    LimitKind.SAFE_BOUND: " (safe bound)",
}
_TIMINGS = {
    "shared": "timing=shared: a trial's time is its share of the block that it ran in",
    "solo": "timing=solo: each trial ran alone on the uncompressed data",
    "logged": "The time from each run's start to its end, as it was logged",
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


class Grid(NamedTuple):
    """A table of text; `omitted` rows did not fit."""

    header: list[str]
    rows: list[list[str]]
    omitted: int = 0


def _grid(rows: list[dict[str, str]], total: int) -> Grid:
    """Columns that are empty throughout are left out."""
    header = [key for key in rows[0] if any(row[key] for row in rows)] if rows else []
    return Grid(header, [[row[key] for key in header] for row in rows], total - len(rows))


def _whole(value: float) -> str:
    return f"{value:,.0f}" if math.isfinite(value) else ""


class Digest:
    """A finished sweep: its table in groups, its record, and the text tables made of them."""

    def __init__(self, summary: Summary, record: SweepRecord) -> None:
        self.summary, self.table, self.record = summary, summary.table, record

    @functools.cached_property
    def frame(self) -> pd.DataFrame:
        """The rows of summary.csv."""
        return self.summary.frame()

    @functools.cached_property
    def headline(self) -> str:
        """How many trials there are, and how they ended."""
        counts = self.table["outcome"].value_counts()
        outcomes = ", ".join(f"{counts[o.value]:,} {o}" for o in Outcome if o.value in counts)
        reused = int(self.table["reused"].sum())
        note = f" ({reused:,} reused from earlier sweeps)" if reused else ""
        unstable = int((~self.table["stable"]).sum())
        total = words.count(len(self.table), "trial")
        return f"{total}{note}: {outcomes}; {unstable:,} unstable in all."

    @functools.cached_property
    def solo_machines(self) -> int:
        """How many machines the trials with `timing=solo` were timed on."""
        return int(self.table.loc[self.table["timing"] == "solo", "machine"].nunique())

    @functools.cached_property
    def timing(self) -> str:
        """What the trials' times mean."""
        return "; ".join(_TIMINGS[kind] for kind in self.table["timing"].unique()) + "."

    @functools.cached_property
    def warnings(self) -> list[str]:
        """What a reader should know before trusting the tables."""
        found, frame = [], self.frame
        several = (frame["lr_min"] < frame["lr_max"]) & (frame["fastest_steps"] != 0)
        for end, remedy in (("lr_max", "try larger ones"), ("lr_min", "try smaller ones too")):
            at_end = frame[several & (frame["recommended_lr"] == frame[end])]
            if len(at_end):
                names = (at_end["optimizer"] + " on " + at_end["dataset"]).unique().tolist()
                found.append(
                    f"The best rate is at the end of the grid for {words.some(names, 3)}: {remedy}."
                )
        if self.solo_machines > 1:
            found.append(
                f"Solo times (*) come from {self.solo_machines} machines and cannot be compared. "
                "Measure them again with rerun=true."
            )
        errors = self.table["error"].dropna()
        if len(errors):
            found.append(
                f"{words.count(len(errors), 'trial')} crashed. The first: {errors.iloc[0]}"
            )
        return found

    def stability(self, most: int, compact: bool = False) -> Grid:
        """Each group's rates. `compact` keeps the columns that fit a terminal."""
        figures: list[Any] = self.frame.head(most).to_dict("records")
        rows = [
            self._stability_row(*pair) for pair in zip(self.summary.groups, figures, strict=False)
        ]
        if compact:
            swept = [key.removeprefix("optimizer.") for key in self.summary.axes]
            timed = ["passes", "seconds"] if (self.frame["timing"] == "solo").any() else []
            kept = [*swept, *_COMPACT, *timed]
            rows = [{key: row[key] for key in kept} for row in rows]
            for row in rows:
                first, *others = row["stable rates"].split("; ")
                row["stable rates"] = f"{first}; {len(others)} more" if others else first
        return _grid(rows, len(self.frame))

    def _stability_row(self, group: Group, row: Mapping[str, Any]) -> dict[str, str]:
        digits, (limit, kind) = group.rates.digits, group.rates.limit
        predicted = number(limit, digits) + _KINDS[kind] if kind else ""
        if math.isfinite(row["lr_guide"]):
            predicted = f"{number(row['lr_guide'])} for gd (guide)"
        steps, has_seeds = row["fastest_steps"], row["seeds"] > 1 and row["fastest_lr"] > 0
        pace = f"{steps:,.0f} steps to gap {number(row['fastest_level'])}"
        fastest = f"{number(row['fastest_lr'], digits)}: {pace}"
        is_apart = row["timing"] == "solo" and self.solo_machines > 1 and math.isfinite(steps)
        accuracy, needed = row["validation_accuracy"], row["recommended_steps"]
        loss = number(row["recommended_loss"], 4)
        return {
            **{key.removeprefix("optimizer."): cell(row[key]) for key in self.summary.axes},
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
            "seeds converged": f"{row['converged_share']:.0%} of {row['seeds']}"
            if has_seeds
            else "",
            "gap over seeds": words.span(row["gap_min"], row["gap_max"]) if has_seeds else "",
        }

    @functools.cached_property
    def event_rows(self) -> np.ndarray[Any, Any]:
        """The unstable trials: each group's lowest rate first, then its second, and so on."""
        broken = self.table[~self.table["stable"]]
        groups = self.summary.group_of[broken.index]
        rank = broken["lr"].groupby(groups).rank(method="first")
        return np.asarray(broken.index)[np.lexsort((groups, rank))]

    def events(self, most: int) -> Grid:
        """What happened to each unstable trial."""
        keys = [*self.summary.axes, *(["seed"] if self.table["seed"].nunique() > 1 else [])]
        steps = {
            "non_finite_step": "not finite at",
            "nan_step": "NaN at",
            "relapse_step": "relapses at",
        }
        places = self.event_rows[:most]
        rows: list[Any] = self.table.iloc[places].to_dict("records")
        groups = [self.summary.groups[index] for index in self.summary.group_of[places]]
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
        return _grid(listed, len(self.event_rows))

    def sensitivity(self, most: int) -> Grid:
        """How much each group's result hangs on its rate."""
        frame = self.frame[self.frame["lr_min"] < self.frame["lr_max"]].dropna(
            subset="lr_sensitivity"
        )
        rows: list[Any] = frame.head(most).to_dict("records")
        listed = [
            {
                **{key: cell(row[key]) for key in self.summary.axes},
                "over the rates": words.span(row["lr_min"], row["lr_max"]),
                "stable": f"{row['stable_share']:.0%}",
                "best loss": number(row["best_loss"], 5),
                "sensitivity": number(row["lr_sensitivity"]),
            }
            for row in rows
        ]
        return _grid(listed, len(frame))

    def profile(self) -> dict[str, Any]:
        """Dolan and Moré's profile: each optimizer's passes over the best one's, on each problem.

        A problem counts as solved at the tightest level that any optimizer reached on it.
        """
        frame = self.frame.assign(
            problem=[self.summary.column("problem_id")[g.rows[0]] for g in self.summary.groups]
        )
        problems = frame["problem"].nunique()
        solved = frame[
            frame["fastest_level"] == frame.groupby("problem")["fastest_level"].transform("min")
        ]
        cost = (
            (
                solved["fastest_epochs"]
                * (solved["fastest_evaluations"] / solved["fastest_steps"]).fillna(1)
            )
            .clip(lower=1e-12)
            .groupby([solved["problem"], solved["optimizer"]])
            .min()
            .dropna()
        )
        ratio = cost / cost.groupby(level="problem").transform("min")
        found = {name: sorted(part.tolist()) for name, part in ratio.groupby(level="optimizer")}
        return {
            "problems": problems,
            "ratios": {name: found.get(name, []) for name in frame["optimizer"].unique()},
        }

    def provenance(self) -> list[tuple[str, str]]:
        """What was run, where, and with which versions."""
        record = self.record
        versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
        entries = [
            *((problem["title"], problem["description"]) for problem in record["problems"][:50]),
            ("Wall time", self.timing),
            ("Machine", words.some(self.table["machine"].dropna().unique().tolist())),
            ("Versions", versions),
            ("Sweep", record["name"]),
        ]
        return [(name, text) for name, text in entries if text]
