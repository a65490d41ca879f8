"""Sorts a results table into groups: trials that differ only in their rate and seed."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gdbench.kernels.layout import Array
from gdbench.results.columns import Cell
from gdbench.results.record import Edge
from gdbench.results.table import settings_of
from gdbench.search import policy
from gdbench.search.floor import against_best_loss
from gdbench.search.rates import Rates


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
    """One optimizer with all its settings, on one problem.

    Attributes:
        where: its values of the swept settings.
        rows: its places in the results table.
        fastest, recommended: indices into `rates`.
        is_longest: false if the same settings were also run for more steps.
    """

    where: dict[str, Cell]
    rows: Array
    rates: Rates
    edge: Edge
    fastest: int | None
    recommended: int | None
    passes_per_step: float
    is_longest: bool


class Groups:
    """A table's groups. `edges` has what searches found, each under the id of a group's trial.

    Attributes:
        axes: the settings that tell groups apart.
        group_of: each row's group.
        counts: which rows say something about their rate.
        floors: by problem id, the lowest loss reached, where steps are counted towards that.
    """

    def __init__(self, table: pd.DataFrame, edges: Mapping[str, Edge]) -> None:
        self.table, self.axes = table, swept_settings(table)
        self.group_of = _numbered(table, self.axes)
        self._columns: dict[str, Array] = {}
        self.counts = self._evidence()
        self.floors = self._count_steps_to_best_losses()
        searched = table["trial_id"].isin(edges).to_numpy().nonzero()[0]
        found = {self.group_of[row]: edges[self.column("trial_id")[row]] for row in searched}
        order = np.lexsort((self.column("seed"), self.column("lr"), self.group_of))
        parts = np.split(order, np.flatnonzero(np.diff(self.group_of[order])) + 1)

        kin = _numbered(table, [key for key in self.axes if key != "iterations"])
        longer: dict[int, list[Group]] = defaultdict(list)
        made = {}
        for index in sorted(
            range(len(parts)), key=lambda i: -self.column("iterations")[parts[i][0]]
        ):
            rows, edge = parts[index], found.get(index, policy.NO_EDGE)
            made[index] = self._group(rows, edge, longer[kin[rows[0]]])
            longer[kin[rows[0]]].append(made[index])
        self.groups = [made[index] for index in range(len(parts))]

    def column(self, key: str) -> Array:
        """A results column. Where there is a floor in `floors`, steps count towards it."""
        if key not in self._columns:
            self._columns[key] = self.table[key].to_numpy()
        return self._columns[key]

    def _evidence(self) -> Array:
        """Which rows say something about a rate. A log that ends early does not."""
        counts: Array = np.isfinite(self.column("lr"))
        if "run_status" in self.table:
            is_open = self.table["run_status"].isin(["running", "killed", "unfinished"])
            counts &= ~(is_open.to_numpy() & self.column("stable"))
            counts &= self.column("outcome") != "error"
        return counts

    def _count_steps_to_best_losses(self) -> dict[str, float]:
        column, floors = self.column, {}
        is_open = self.counts & column("stable") & np.isnan(column("optimum_loss"))
        is_open &= np.isnan(column("target_loss").astype(float))
        for problem in set(column("problem_id")[is_open]):
            rows = np.flatnonzero(is_open & (column("problem_id") == problem))
            if np.isnan(column("steps_to_tol")[rows]).all():
                floors[problem], steps = against_best_loss(column, rows)
                for key, values in steps.items():
                    self._columns[key] = column(key).copy()
                    self._columns[key][rows] = values
        return floors

    def _group(self, rows: Array, edge: Edge, longer: list[Group]) -> Group:
        column, rates = self.column, Rates.pooled(self.column, rows[self.counts[rows]])
        # A rate is not recommended for a short run if a longer one shows that it fails.
        failing = [g.rates.lr[i] for g in longer if (i := g.rates.first_unstable) is not None]
        first = rows[np.argmax(column("outcome")[rows] != "error")]
        updates = np.fmin(column("nan_step")[first], column("iterations")[first])
        return Group(
            where={key: column(key)[rows[0]] for key in self.axes},
            rows=rows,
            rates=rates,
            edge=edge,
            fastest=rates.fastest(),
            recommended=policy.recommended(rates, edge, min(failing, default=math.inf)),
            passes_per_step=float(column("epochs")[first] / updates) if updates else math.nan,
            is_longest=not longer,
        )

    def seeds_of(self, group: Group, index: int) -> Array:
        """The rows of all the trials at one of a group's rates."""
        is_at_rate = self.column("lr")[group.rows] == group.rates.lr[index]
        rows: Array = group.rows[is_at_rate & self.counts[group.rows]]
        return rows
