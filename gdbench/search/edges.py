"""Finds the edge of one search: of each seed, or of them all if trials are costly."""

import math
from collections.abc import Mapping

from gdbench.results.columns import Row
from gdbench.results.record import Edge
from gdbench.search.bracket import Bracket, is_calm
from gdbench.search.probes import Effort, Probe, Rounds

# Just past an exact limit, growth takes this many steps to show.
_PATIENT_STEPS = 5000


class EdgeFinder:
    """Keeps the brackets. `is_exact` says that theory gives an exact limit, which they check."""

    def __init__(self, effort: Effort, budget: int, is_exact: bool) -> None:
        self._effort, self._is_exact = effort, is_exact
        self._budget = max(budget, _PATIENT_STEPS) if is_exact else budget
        self._runs_longer = self._budget > budget
        self._precision = 1.002 if is_exact else 1.1 if effort.thrifty else 1.02
        self._brackets: dict[int, Bracket] = {}
        self._probed: set[float] = set()

    @property
    def has_begun(self) -> bool:
        """Whether an edge has been looked for."""
        return bool(self._brackets)

    @property
    def lowest(self) -> Bracket:
        """The bracket of the seed that fails first."""
        return min(self._brackets.values(), key=lambda bracket: bracket.high, default=Bracket())

    @property
    def found(self) -> Edge:
        """What is known so far."""
        edges = [b.edge for b in self._brackets.values() if b.edge] if self.lowest.edge else []
        return Edge(
            lr=min(edges, default=None),
            highest=max(edges) if edges and max(edges) > 1.005 * min(edges) else None,
            stable_up_to=self.lowest.low,
        )

    def narrow(self, kept: Mapping[tuple[float, int], Row], least: float, hardest: int) -> Rounds:
        """Go on from the `kept` trials, by rate and seed. Failures below `least` are no edge.

        A thrifty search runs the `hardest` seed only.
        """
        for (lr, seed), row in kept.items():
            if not (self._is_exact and lr in self._probed):
                calm = self._bracket_of(seed).calm
                calm[lr] = calm.get(lr, True) and is_calm(row)
        while probes := self._next_probes(least, hardest):
            for probe, row in zip(probes, (yield probes), strict=True):
                self._bracket_of(probe.seed).calm[probe.lr] = is_calm(row)
                self._probed.add(probe.lr)

    def _bracket_of(self, seed: int) -> Bracket:
        return self._brackets.setdefault(0 if self._effort.thrifty else seed, Bracket())

    def _next_probes(self, least: float, hardest: int) -> list[Probe]:
        probes: list[Probe] = []
        for own, bracket in self._brackets.items():
            bracket.update(least)
            doubtful = self._doubtful(bracket) if self._runs_longer else []
            rates = doubtful or bracket.next_rates(self._effort.width, self._precision)
            seed = hardest if self._effort.thrifty else own
            probes += [Probe(seed, lr, self._budget, kept=False) for lr in rates]
        return probes

    def _doubtful(self, bracket: Bracket) -> list[float]:
        """Under an exact limit, a short run can hide slow growth, or show a passing rise."""
        if {bracket.low, bracket.high} - {0, math.inf} <= self._probed:
            return []
        failing = sorted(rate for rate, calm in bracket.calm.items() if not calm)
        return sorted({bracket.low, *failing[:7]} - {0} - self._probed) or [bracket.high]
