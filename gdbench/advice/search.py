"""Finds each group's edge with real runs, and tries the rates around the one to recommend."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gdbench.advice.lab import QUICK_WORK, round_down, step_work
from gdbench.plan import planner
from gdbench.problems.builtin.supervised import Supervised
from gdbench.report.summary import Group, Summary
from gdbench.results import table
from gdbench.results.columns import STABLE_OUTCOMES, LimitKind
from gdbench.search.rates import MARGIN
from gdbench.session.live import Session
from gdbench.trials import Trial

# Just past an exact limit, growth takes this many steps to show.
_PATIENT_STEPS = 5000
_NEIGHBOURS = (0.8, 0.9, 0.95, 1.05, 1.1)
_NEAR_FASTEST = (0.5, 0.65, 0.8, 1.25, 1.6)
_ROUNDS = 5
# How far beyond the grid an edge is looked for.
_FARTHEST = 1e4

Edges = dict[str, dict[str, Any]]


class _Bracket:
    """One seed's highest rate known to be stable, and the unstable one above it."""

    def __init__(self, trial: Trial, low: float, high: float) -> None:
        self.trial, self.low, self.high = trial, low, high
        self._reach = low / _FARTHEST if math.isinf(high) else high / _FARTHEST, low * _FARTHEST
        exact = trial.setup.limit.kind == LimitKind.EXACT
        self._budget = max(trial.iterations, _PATIENT_STEPS) if exact else trial.iterations
        cheap = step_work(trial) * self._budget < 4 * QUICK_WORK
        built_in = isinstance(trial.setup.problem, Supervised)
        self._count = 16 if cheap and built_in else 8 if built_in else 2
        self._ratio = 1.002 if exact else 1.02 if cheap and built_in else 1.1

    def probes(self) -> list[Trial]:
        if math.isinf(self.high):
            done = self.low >= 0.99 * self._reach[1]
            rates = np.geomspace(self.low, self._reach[1], 0 if done else self._count + 1)[1:]
        elif not self.low:
            done = self.high <= 1.01 * self._reach[0]
            rates = np.geomspace(self._reach[0], self.high, 0 if done else self._count + 1)[:-1]
        else:
            done = self.high / self.low <= self._ratio
            rates = np.geomspace(self.low, self.high, 0 if done else self._count + 2)[1:-1]
        return [self.trial.setup.trial(float(f"{rate:.5g}"), self._budget) for rate in rates]

    def narrow(self, rates: list[float], calm: list[bool]) -> None:
        for rate, is_calm in zip(rates, calm, strict=True):
            if not is_calm:
                self.high = rate
                return
            self.low = rate


def _brackets(session: Session, summary: Summary, group: Group) -> Iterator[_Bracket]:
    by_seed: dict[int, list[int]] = {}
    for row in group.rows:
        if session.rows[row]["error"] is None:
            by_seed.setdefault(session.trials[row].setup.seed, []).append(row)
    for rows in by_seed.values():
        trials = [session.trials[row] for row in rows]
        if trials[0].setup.limit.kind == LimitKind.EXACT:
            patient = [t.setup.trial(t.lr, max(t.iterations, _PATIENT_STEPS)) for t in trials]
            outcomes = [row["outcome"] for row in session.probe(patient)]
        else:
            outcomes = summary.column("outcome")[rows].tolist()
        calm = [outcome in STABLE_OUTCOMES for outcome in outcomes]
        first = calm.index(True) if any(calm) else len(calm)
        high = next(
            (t.lr for t, ok in zip(trials[first:], calm[first:], strict=True) if not ok), math.inf
        )
        low = max((t.lr for t in trials[first:] if t.lr < high), default=0.0)
        yield _Bracket(trials[0], low, high if low else trials[0].lr)


def _find_edges(session: Session, summary: Summary) -> tuple[Edges, list[Trial]]:
    """Also returns the trials on either side of each edge. All searches share their rounds."""
    brackets = [list(_brackets(session, summary, group)) for group in summary.groups]
    every = [bracket for own in brackets for bracket in own]
    while any(asked := [bracket.probes() for bracket in every]):
        rows = iter(session.probe([trial for probes in asked for trial in probes]))
        for bracket, probes in zip(every, asked, strict=True):
            calm = [next(rows)["outcome"] in STABLE_OUTCOMES for _ in probes]
            bracket.narrow([probe.lr for probe in probes], calm)
    edges: Edges = {}
    beside: list[Trial] = []
    for own in filter(None, brackets):
        lowest = min(own, key=lambda bracket: bracket.high)
        found = [math.sqrt(b.low * b.high) for b in own if 0 < b.low * b.high < math.inf]
        has_edge = bool(lowest.low and found)
        edges[lowest.trial.id] = {
            "lr": min(found) if has_edge else None,
            "highest": max(found) if has_edge and max(found) > 1.005 * min(found) else None,
            "stable_up_to": lowest.low,
        }
        ends = (lowest.low, lowest.high) if has_edge else ()
        beside += [b.trial.setup.trial(rate, b.trial.iterations) for b in own for rate in ends]
    return edges, beside


def _refinements(session: Session, summary: Summary, group: Group, first: bool) -> Iterator[Trial]:
    rates, edge = group.rates, group.edge.get("lr") or math.inf
    wanted = []
    if first and group.fastest is not None:
        wanted += [round_down(share * rates.lr[group.fastest]) for share in _NEAR_FASTEST]
        wanted = [rate for rate in wanted if rate < edge]
    if first and edge < math.inf:
        wanted += [round_down(share * edge) for share in (MARGIN * 0.99, 0.75, 0.6)]
    if not first and group.recommended is not None:
        wanted += [float(f"{share * rates.lr[group.recommended]:.3g}") for share in _NEIGHBOURS]
    seeds = {session.trials[row].setup: session.trials[row].iterations for row in group.rows}
    return (setup.trial(rate, budget) for setup, budget in seeds.items() for rate in wanted)


def grids(trials: Iterable[Trial]) -> list[Trial]:
    """Where a search starts: `lr=auto` for each setup and budget, whatever rates were given."""
    setups = dict.fromkeys((trial.setup, trial.iterations) for trial in trials)
    return [setup.trial(lr, budget) for setup, budget in setups for lr in planner.rates(setup)]


def search(session: Session) -> Edges:
    """A new rate that proves unstable moves the edge, so the two steps take turns."""

    def summarize(edges: Edges) -> Summary:
        return Summary(table.from_rows(session.rows), edges)

    edges, beside = _find_edges(session, summarize({}))
    for round_ in range(_ROUNDS):
        session.include(beside)
        summary = summarize(edges)
        wanted = [
            t for group in summary.groups for t in _refinements(session, summary, group, not round_)
        ]
        if not session.include(wanted) and round_:
            break
        edges, beside = _find_edges(session, summarize({}))
    session.include(beside)
    return edges
