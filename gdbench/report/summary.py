"""A row for each problem, optimizer and other swept setting: only rates and seeds are pooled."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gdbench import words
from gdbench.kernels.layout import Array
from gdbench.results.columns import GAP_LEVELS, Outcome, Row
from gdbench.results.table import settings_of
from gdbench.search.rates import Rates

_STEP_COLUMNS = [*GAP_LEVELS, "steps_to_tol"]
_NUMBERS = (
    *("largest_stable_lr", "smallest_unstable_lr", "lr_limit", "edge_lr", "fastest_lr"),
    *("recommended_lr", "fastest_level", "fastest_steps", "fastest_epochs", "fastest_time_s"),
    *("best_gap", "best_loss", "seeds", "stable_share", "converged_share", "gap_min", "gap_max"),
    *("validation_loss", "validation_accuracy", "lr_sensitivity", "lr_min", "lr_max"),
    *("edge_lr_max", "lr_guide"),
)


def swept_settings(table: pd.DataFrame) -> list[str]:
    """`dataset`, `optimizer`, and each other setting that tells more trials apart."""
    axes = ["dataset", "optimizer"]
    groups = _numbered(table, axes)
    others = [key for key in settings_of(table) if key not in (*axes, "lr", "seed", "iterations")]
    for key in [*others, "iterations"]:
        codes, distinct = pd.factorize(table[key], use_na_sentinel=False)
        if len(distinct) > 1:
            finer = pd.factorize(groups * len(distinct) + codes)[0]
            if finer.max() > groups.max():
                axes, groups = [*axes, key], finer
    return axes


def _numbered(table: pd.DataFrame, keys: list[str]) -> Array:
    """Each row's group, counted in order of appearance, the earlier keys changing slowest."""
    codes = np.zeros(len(table), np.int64)
    for key in keys:
        own, distinct = pd.factorize(table[key], use_na_sentinel=False)
        codes = np.unique(codes * len(distinct) + own, return_inverse=True)[1]
    return codes


@dataclass(frozen=True)
class Group:
    """`rows` are its places in the results table; `fastest` and `recommended` index `rates`."""

    where: Row
    rows: Array
    rates: Rates
    edge: Mapping[str, Any]
    fastest: int | None
    recommended: int | None
    passes_per_step: float


class Summary:
    """`edges` has what searches found, each under the id of one of its group's trials."""

    def __init__(self, table: pd.DataFrame, edges: Mapping[str, Mapping[str, Any]]) -> None:
        self.table, self.axes = table, swept_settings(table)
        self.group_of = _numbered(table, self.axes)
        self._columns: dict[str, Array] = {}
        self._steps = table[_STEP_COLUMNS].to_numpy(float)
        searched = table["trial_id"].isin(edges).to_numpy().nonzero()[0]
        found = {self.group_of[row]: edges[self.column("trial_id")[row]] for row in searched}
        order = np.lexsort((self.column("seed"), self.column("lr"), self.group_of))
        parts = np.split(order, np.flatnonzero(np.diff(self.group_of[order])) + 1)
        self.groups = [self._group(rows, found.get(i, {})) for i, rows in enumerate(parts)]

    def column(self, key: str) -> Array:
        if key not in self._columns:
            self._columns[key] = self.table[key].to_numpy()
        return self._columns[key]

    def _group(self, rows: Array, edge: Mapping[str, Any]) -> Group:
        column, first = self.column, rows[0]
        ran = rows[column("outcome")[rows] != Outcome.ERROR.value]
        lr, starts = np.unique(column("lr")[ran], return_index=True)

        def worst(values: Array, pool: np.ufunc) -> Array:
            return pool.reduceat(values[ran], starts) if len(ran) else values[ran]

        tol = column("tol")[first]
        levels = np.array([*GAP_LEVELS.values(), tol])
        wanted = np.append(levels[:-1] > tol, True)
        stable = worst(column("stable"), np.logical_and)
        gap = worst(column("gap"), np.maximum)
        if np.isnan(gap[stable]).any():
            gap = worst(column("final_loss"), np.maximum)
        steps = worst(self._steps, np.maximum)[:, wanted]
        rates = Rates(lr, stable, levels[wanted], steps, gap, ran[starts])

        limit, kind = column("lr_limit")[first], column("lr_limit_kind")[first]
        measured = edge.get("lr") or math.nan
        certain = np.fmin(measured, limit if kind in ("exact", "mean_square") else math.nan)
        for _, last in rates.intervals()[:1]:
            if last + 1 < len(lr) and lr[last + 1] < 0.99 * certain:
                certain = lr[last]
        known = (certain, True) if certain > 0 else (limit, False)
        updates = np.fmin(column("nan_step")[first], column("iterations")[first])
        return Group(
            {key: column(key)[first] for key in self.axes},
            rows,
            rates,
            edge,
            rates.fastest(),
            rates.recommended(*known),
            float(column("epochs")[first] / updates),
        )

    def seeds_of(self, group: Group, index: int) -> Array:
        """The rows of all the trials at one of a group's rates."""
        rows: Array = group.rows[self.column("lr")[group.rows] == group.rates.lr[index]]
        return rows

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame([self._row(group) for group in self.groups])

    def _row(self, group: Group) -> Row:
        column, rates, first = self.column, group.rates, group.rows[0]
        intervals = rates.intervals()
        above = intervals[0][1] + 1 if intervals else 0
        row: Row = group.where | dict.fromkeys(_NUMBERS, math.nan)
        row |= {
            "largest_stable_lr": rates.lr[above - 1] if intervals else math.nan,
            "smallest_unstable_lr": rates.lr[above] if above < len(rates.lr) else math.nan,
            "lr_limit": column("lr_limit")[first],
            "lr_limit_kind": column("lr_limit_kind")[first],
            "lr_guide": column("lr_guide")[first],
            "edge_lr": group.edge.get("lr") or math.nan,
            "edge_lr_max": group.edge.get("highest") or math.nan,
            "stable_rates": "; ".join(words.span(*rates.lr[list(ends)]) for ends in intervals),
            "seeds": len(np.unique(column("seed")[group.rows])),
            "stable_share": column("stable")[group.rows].mean(),
            "lr_min": column("lr")[first],
            "lr_max": column("lr")[group.rows[-1]],
            "timing": column("timing")[first],
            "machines": len({m for m in column("machine")[group.rows] if isinstance(m, str)}),
        }
        if group.recommended is not None:
            row["recommended_lr"] = rates.lr[group.recommended]
        if group.fastest is not None:
            row |= self._at_fastest(group, group.fastest)
        return row

    def _at_fastest(self, group: Group, index: int) -> Row:
        column, pace, seeds = self.column, group.rates.pace(index), self.seeds_of(group, index)
        capped = np.fmin(column("final_loss")[group.rows], column("start_loss")[group.rows])
        seconds = column("wall_time_s")[seeds] / column("iterations")[seeds]
        gaps = column("gap")[seeds]
        return {
            "fastest_lr": group.rates.lr[index],
            "fastest_level": pace.level,
            "fastest_steps": pace.steps,
            "fastest_epochs": pace.steps * group.passes_per_step,
            "fastest_time_s": pace.steps * seconds.mean(),
            "best_gap": np.fmin.reduce(column("gap")[group.rows]),
            "best_loss": np.fmin.reduce(column("final_loss")[group.rows]),
            "converged_share": (column("outcome")[seeds] == Outcome.CONVERGED.value).mean(),
            "gap_min": gaps.min(),
            "gap_max": gaps.max(),
            "validation_loss": column("validation_loss")[seeds].mean(),
            "validation_accuracy": column("validation_accuracy")[seeds].mean(),
            # Wortsman et al. (2023): what a rate drawn from the grid costs, on average.
            "lr_sensitivity": np.nanmean(capped) - np.nanmin(capped),
        }
