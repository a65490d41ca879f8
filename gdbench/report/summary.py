"""summary.csv: a row for each group of trials, in which only rates and seeds are pooled."""

import math

import numpy as np
import pandas as pd

from gdbench.results.columns import Cell, Outcome, is_metric
from gdbench.search import policy
from gdbench.search.groups import Group, Groups

_NUMBERS = (
    *("recommended_lr", "good_lr_min", "good_lr_max", "largest_stable_lr", "smallest_unstable_lr"),
    *("lr_limit", "edge_lr", "fastest_lr", "fastest_level", "fastest_steps", "fastest_epochs"),
    *("fastest_evaluations", "fastest_time_s", "floor_loss", "best_gap", "best_loss"),
    *("recommended_loss", "recommended_steps", "seeds", "stable_share", "converged_share"),
    *("gap_min", "gap_max", "validation_loss", "validation_accuracy", "lr_sensitivity"),
    *("lr_min", "lr_max", "edge_lr_max", "lr_guide"),
)

__all__ = ["Group", "Summary"]


class Summary(Groups):
    """A results table in groups, with the figures that sum up each."""

    def frame(self) -> pd.DataFrame:
        """The rows of summary.csv."""
        return pd.DataFrame([self._row(group) for group in self.groups])

    def _row(self, group: Group) -> dict[str, Cell]:
        column, rates, rows = self.column, group.rates, group.rows
        floors = self.floors.get(column("problem_id")[rows[0]], math.nan)
        row: dict[str, Cell] = group.where | dict.fromkeys(_NUMBERS, math.nan)
        row |= {
            "lr_limit": rates.limit.rate,
            "lr_limit_kind": rates.limit.kind and rates.limit.kind.value,
            "lr_guide": np.fmax.reduce(column("lr_guide")[rows]),
            "edge_lr": group.edge["lr"] or math.nan,
            "edge_lr_max": group.edge["highest"] or math.nan,
            "floor_loss": floors,
            "stable_rates": "; ".join(rates.shown(*ends) for ends in rates.intervals),
            "seeds": len(set(column("seed")[rows])),
            "stable_share": column("stable")[rows].mean(),
            "lr_min": np.fmin.reduce(column("lr")[rows]),
            "lr_max": np.fmax.reduce(column("lr")[rows]),
            "timing": column("timing")[rows[0]],
            "machines": len({m for m in column("machine")[rows] if isinstance(m, str)}),
        }
        marked = {
            "recommended_lr": group.recommended,
            "largest_stable_lr": rates.main_interval and rates.main_interval[1],
            "smallest_unstable_lr": rates.first_unstable,
        }
        if group.recommended is not None:
            good = policy.good(rates, group.edge, group.recommended)
            marked["good_lr_min"], marked["good_lr_max"] = good
        row |= {key: rates.lr[index] for key, index in marked.items() if index is not None}
        if group.fastest is not None:
            row |= self._at_fastest(group, group.fastest)
        if group.recommended is not None:
            row |= self._at_recommended(group, group.recommended)
        return row

    def seconds_a_step(self, group: Group) -> float:
        """The median over the group: one trial's share of its block's time varies a lot."""
        updates = np.fmin(*(self.column(key)[group.rows] for key in ("nan_step", "iterations")))
        seconds = self.column("wall_time_s")[group.rows] / np.maximum(updates, 1)
        known = seconds[np.isfinite(seconds)]
        return float(np.median(known)) if len(known) else math.nan

    def _at_recommended(self, group: Group, index: int) -> dict[str, Cell]:
        seeds, metrics = self.seeds_of(group, index), filter(is_metric, self.table.columns)
        return {
            "recommended_loss": group.rates.loss[index],
            "recommended_steps": group.rates.steps[index, -1],
            **{key: self.column(key)[seeds].mean() for key in metrics},
        }

    def _at_fastest(self, group: Group, index: int) -> dict[str, Cell]:
        column, pace, seeds = self.column, group.rates.pace(index), self.seeds_of(group, index)
        capped = np.fmin(column("final_loss")[group.rows], column("start_loss")[group.rows])
        capped = capped[np.isfinite(capped)]
        steps, gaps = column("iterations")[seeds], column("gap")[seeds]
        evaluations = pace.steps * (column("gradient_evaluations")[seeds] / steps).mean()
        if pace.level == group.rates.levels[-1]:
            evaluations = column("evaluations_to_tol")[seeds].max()
        return {
            "fastest_lr": group.rates.lr[index],
            "fastest_level": pace.level,
            "fastest_steps": pace.steps,
            "fastest_epochs": pace.steps * group.passes_per_step,
            "fastest_evaluations": evaluations,
            "fastest_time_s": pace.steps * self.seconds_a_step(group),
            "best_gap": np.fmin.reduce(column("gap")[group.rows]),
            "best_loss": np.fmin.reduce(column("final_loss")[group.rows]),
            "converged_share": (column("outcome")[seeds] == Outcome.CONVERGED.value).mean(),
            "gap_min": gaps.min(),
            "gap_max": gaps.max(),
            # Wortsman et al. (2023): what a rate drawn from the grid costs, on average.
            "lr_sensitivity": capped.mean() - capped.min(),
        }
