"""What the terminal, Markdown and HTML forms of a report share."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from gdbench import words
from gdbench.report.summary import Summary
from gdbench.results.columns import Outcome
from gdbench.results.record import SweepRecord

_TIMINGS = {
    "shared": "timing=shared: a trial's time is its share of the block that it ran in",
    "solo": "timing=solo: each trial ran alone on the uncompressed data",
    "logged": "The time from each run's start to its end, as it was logged",
}


class Report:
    """A finished sweep: its table in groups, and its record."""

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

    @functools.cached_property
    def event_rows(self) -> np.ndarray[Any, Any]:
        """The unstable trials: each group's lowest rate first, then its second, and so on."""
        broken = self.table[~self.table["stable"]]
        groups = self.summary.group_of[broken.index]
        rank = broken["lr"].groupby(groups).rank(method="first")
        return np.asarray(broken.index)[np.lexsort((groups, rank))]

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
