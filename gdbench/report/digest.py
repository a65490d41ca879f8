"""The tables and sentences that the terminal, Markdown and HTML reports share."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gdbench import words
from gdbench.report.summary import Summary
from gdbench.results.columns import Outcome, Row
from gdbench.words import cell, number

# A sweep's own facts, as sweep.json holds them.
Record = Mapping[str, Any]
_KINDS = {"exact": "", "mean_square": " (mean square)", "safe_bound": " (safe bound)"}
_BREAKS = [Outcome.NON_FINITE, Outcome.DIVERGING, Outcome.RELAPSED, Outcome.ERROR]


class Grid(NamedTuple):
    """A table of text; `omitted` rows did not fit."""

    header: list[str]
    rows: list[list[str]]
    omitted: int = 0


def _grid(rows: list[dict[str, str]], total: int) -> Grid:
    """Columns that are empty throughout are left out."""
    header = [key for key in rows[0] if any(row[key] for row in rows)] if rows else []
    return Grid(header, [[row[key] for key in header] for row in rows], total - len(rows))


class Digest:
    def __init__(self, summary: Summary, record: Record) -> None:
        self.summary, self.table, self.record = summary, summary.table, record

    @functools.cached_property
    def frame(self) -> pd.DataFrame:
        return self.summary.frame()

    @functools.cached_property
    def headline(self) -> str:
        counts = self.table["outcome"].value_counts()
        outcomes = ", ".join(f"{counts[o.value]:,} {o}" for o in Outcome if o.value in counts)
        reused = int(self.table["reused"].sum())
        note = f" ({reused:,} reused from earlier sweeps)" if reused else ""
        return f"{words.count(len(self.table), 'trial')}{note}: {outcomes}."

    @functools.cached_property
    def solo_machines(self) -> int:
        return int(self.table.loc[self.table["timing"] == "solo", "machine"].nunique())

    @functools.cached_property
    def timing(self) -> str:
        meanings = {
            "shared": "timing=shared: a trial's time is its share of the block that it ran in",
            "solo": "timing=solo: each trial ran alone on the uncompressed data",
        }
        return "; ".join(meanings[kind] for kind in self.table["timing"].unique()) + "."

    @functools.cached_property
    def warnings(self) -> list[str]:
        found, frame = [], self.frame
        several = frame["lr_min"] < frame["lr_max"]
        several &= (frame["fastest_steps"] != 0) & frame["edge_lr"].isna()
        for end, remedy in (
            ("lr_max", "try larger ones"),
            ("lr_min", "try rates on both sides of it"),
        ):
            at_end = frame[several & (frame["fastest_lr"] == frame[end])]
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

    @functools.cached_property
    def _has_batches(self) -> bool:
        return bool((self.frame["fastest_epochs"] < self.frame["fastest_steps"]).any())

    def stability(self, most: int, compact: bool = False) -> Grid:
        rows: list[Any] = self.frame.head(most).to_dict("records")
        return _grid([self._stability_row(row, compact) for row in rows], len(self.frame))

    def _stability_row(self, row: Row, compact: bool) -> dict[str, str]:
        limit = number(row["lr_limit"]) + _KINDS.get(row["lr_limit_kind"], "")
        if math.isfinite(row["lr_guide"]):
            limit = f"{number(row['lr_guide'])} (guide)"
        intervals = row["stable_rates"].split("; ")
        if compact and len(intervals) > 1:
            intervals[1:] = [f"{len(intervals) - 1} more"]
        edge, highest = row["edge_lr"], row["edge_lr_max"]
        steps, seeds = row["fastest_steps"], row["seeds"]
        pace = f"{steps:,.0f} steps to {number(row['fastest_level'])}"
        if math.isnan(steps):
            has_gap = math.isfinite(row["gap_max"])
            pace = (
                f"gap {number(row['gap_max'], 2)}"
                if has_gap
                else f"loss {number(row['best_loss'])}"
            )
        solo = row["timing"] == "solo"
        mark = "*" * (solo and self.solo_machines > 1 and math.isfinite(steps))
        spread = seeds > 1 and math.isfinite(row["fastest_lr"])
        return {
            **{key.removeprefix("optimizer."): cell(row[key]) for key in self.summary.axes},
            "stable rates": "; ".join(intervals) or "none",
            "first unstable": number(row["smallest_unstable_lr"]),
            "predicted": limit,
            "edge": words.span(edge, highest) if highest > edge else number(edge),
            "fastest": f"{number(row['fastest_lr'])}: {pace}"
            if math.isfinite(row["fastest_lr"])
            else "",
            "passes": number(row["fastest_epochs"]) * self._has_batches,
            "seconds": (number(row["fastest_time_s"], 2) + mark) * (solo or not compact),
            "use": number(row["recommended_lr"]),
            "seeds converged": f"{row['converged_share']:.0%} of {seeds}" * spread,
            "gap over seeds": words.span(row["gap_min"], row["gap_max"]) * (spread and not compact),
            "held-out loss": number(row["validation_loss"]),
            "accuracy": f"{row['validation_accuracy']:.1%}"
            * math.isfinite(row["validation_accuracy"]),
        }

    @functools.cached_property
    def event_rows(self) -> np.ndarray[Any, Any]:
        """The trials that broke: each group's lowest rate first, then its second, and so on."""
        broken = self.table[self.table["outcome"].isin(_BREAKS)]
        groups = self.summary.group_of[broken.index]
        rank = broken["lr"].groupby(groups).rank(method="first")
        return np.asarray(broken.index)[np.lexsort((groups, rank))]

    def events(self, most: int) -> Grid:
        keys = [*self.summary.axes, *(["seed"] if self.table["seed"].nunique() > 1 else [])]
        steps = {
            "non_finite_step": "overflows at",
            "nan_step": "NaN at",
            "relapse_step": "relapses at",
        }
        rows: list[Any] = self.table.iloc[self.event_rows[:most]].to_dict("records")
        listed = [
            {
                **{key: cell(row[key]) for key in keys},
                "lr": number(row["lr"]),
                "× limit": number(row["lr"] / row["lr_limit"]),
                "outcome": row["outcome"],
                **{
                    name: f"{row[key]:,.0f}" * math.isfinite(row[key])
                    for key, name in steps.items()
                },
                "error": cell(row["error"]),
            }
            for row in rows
        ]
        return _grid(listed, len(self.event_rows))

    def sensitivity(self, most: int) -> Grid:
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
            solved["fastest_epochs"]
            .clip(lower=1e-12)
            .groupby([solved["problem"], solved["optimizer"]])
            .min()
        )
        ratio = cost / cost.groupby(level="problem").transform("min")
        found = {name: sorted(part.tolist()) for name, part in ratio.groupby(level="optimizer")}
        return {
            "problems": problems,
            "ratios": {name: found.get(name, []) for name in frame["optimizer"].unique()},
        }

    def provenance(self) -> list[tuple[str, str]]:
        record = self.record
        versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
        return [
            *((problem["title"], problem["description"]) for problem in record["problems"][:50]),
            ("Wall time", self.timing),
            ("Machine", words.some(self.table["machine"].dropna().unique().tolist())),
            ("Versions", versions),
            ("Sweep", record["name"]),
        ]
