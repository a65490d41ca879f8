"""The one search: it proposes trials, is told their results, and finds an edge and a rate."""

import math
from collections.abc import Iterable, Sequence
from decimal import ROUND_FLOOR, Context

import numpy as np

from gdbench.facts import Limit
from gdbench.results.columns import LimitKind, Outcome, Row
from gdbench.results.record import Edge
from gdbench.search import policy
from gdbench.search.edges import EdgeFinder
from gdbench.search.probes import Effort, Probe, Rounds
from gdbench.search.rates import Rates, columns_of

# A rate is confirmed on a run this many times as long.
LONGER = 3
# The seeds that it is confirmed on, where trials are cheap and where they are costly.
FRESH_SEEDS, FEW_FRESH_SEEDS = 3, 2
_NEIGHBOURS = (0.8, 0.9, 0.95, 1.05, 1.1)
_NEAR_FASTEST = (0.5, 0.65, 0.8, 1.25, 1.6)
_NEAR_EDGE = (0.99 * policy.MARGIN, 0.75, 0.6)
_SHARES_OF_LIMIT = (policy.MARGIN, 0.75, 0.6, 0.45, 0.3, 0.15, 0.05, 0.01)
_ROUNDS, _USUAL_RUNS = 4, 14


def round_down(value: float, digits: int = 2) -> float:
    """The nearest number of so many digits that is not larger."""
    return float(Context(digits, ROUND_FLOOR).create_decimal(repr(float(value))))


class Search:
    """Studies the rate of one group. Each stage is a generator of rounds, and may be cut short.

    Attributes:
        rows: the results of the kept trials, by rate and seed.
        checks: the longer runs of each rate that was put to them.
    """

    def __init__(
        self, grid: Sequence[float], seeds: Sequence[int], budget: int, limit: Limit, effort: Effort
    ) -> None:
        self._grid, self.seeds, self._budget = grid, seeds, budget
        self._limit, self.effort = limit, effort
        self._is_exact = limit.kind is LimitKind.EXACT
        self.rows: dict[tuple[float, int], Row] = {}
        self.checks: dict[float, list[Row]] = {}
        self.recommends = True
        self._refuted: list[float] = []
        self._edges = EdgeFinder(effort, budget, self._is_exact)
        self._rates: tuple[int, Rates] | None = None

    @property
    def rates(self) -> Rates:
        """The kept trials, pooled over their seeds."""
        if not self._rates or self._rates[0] != len(self.rows):
            rows = [self.rows[key] for key in sorted(self.rows)]
            self._rates = len(rows), Rates.pooled(columns_of(rows), np.arange(len(rows)))
        return self._rates[1]

    @property
    def edge(self) -> Edge:
        """What has been found so far, as the sweep's record keeps it."""
        return self._edges.found | {"refuted": list(self._refuted), "recommends": self.recommends}

    @property
    def recommended(self) -> float | None:
        """The rate to use, by what is known so far."""
        index = policy.recommended(self.rates, self.edge) if self.rows else None
        return None if index is None else float(self.rates.lr[index])

    @property
    def usual_steps(self) -> int:
        """About how many steps a thrifty search takes, in all its runs before the confirmation."""
        return (_USUAL_RUNS + len(self.seeds)) * self._budget

    @property
    def steps_to_confirm(self) -> int:
        """How many steps a thrifty search's first confirmation takes."""
        return FEW_FRESH_SEEDS * LONGER * self._budget

    def _keep(self, rates: Iterable[float], seeds: Sequence[int]) -> Rounds:
        wanted = sorted({(float(lr), seed) for lr in rates for seed in seeds} - set(self.rows))
        if wanted:
            rows = yield [Probe(seed, lr, self._budget) for lr, seed in wanted]
            self.rows.update(zip(wanted, rows, strict=True))

    def glance(self) -> Rounds:
        """Enough for a good rate, with no edge: a few rates under a limit, or a thinned grid."""
        rates = self._grid[:: math.ceil(len(self._grid) / 16)]
        if self._is_exact:
            rates = [round_down(share * self._limit.rate) for share in _SHARES_OF_LIMIT]
        yield from self._keep(rates, self.seeds)

    def step_down(self) -> Rounds:
        """Run the grid's top rate on every seed, and then lower ones until one will do."""
        for halvings in range(_ROUNDS):
            if self.recommended is None:
                rate = self._grid[-1]
                yield from self._keep(
                    [round_down(rate / 2**halvings) if halvings else rate], self.seeds
                )

    def survey(self) -> Rounds:
        """Run the grid. A thrifty search takes a rate every half decade or so, or fewer."""
        if not self.effort.thrifty:
            yield from self._keep(self._grid, self.seeds)
            return
        decades = math.log10(self._grid[-1] / self._grid[0])
        coarse = self._grid[:: max(1, round(len(self._grid) / min(2 * decades + 1, 10)))]
        if not self.effort.shares_steps:
            yield from self._walk_outwards(coarse)
        if self.effort.shares_steps or not self.rates.learns.any():
            yield from self._keep(coarse, self.seeds[:1])
        if not self.rates.learns.any():
            yield from self._keep(coarse[1::2], self.seeds)

    def _walk_outwards(self, grid: Sequence[float]) -> Rounds:
        """Take every other rate: from the middle down past the best, and then up to a failure."""
        middle = len(grid) // 2
        for rate in grid[middle::-2]:
            yield from self._keep([rate], self.seeds[:1])
            best = self._best_of_all()
            if best is not None and self.rates.lr[best] > rate and self.rates.stable[0]:
                break
        for rate in grid[middle + 2 :: 2]:
            above = self.rates.first_unstable
            if above is not None and self.rates.lr[above] < rate and self.rates.learns.any():
                break
            yield from self._keep([rate], self.seeds[:1])

    def refine(self) -> Rounds:
        """Find the edge, and try rates around the best."""
        if self.effort.thrifty:
            yield from self._close_in_on_best()
            yield from self._settle()
            yield from self._find_edge()
            if not len(policy.candidates(self.rates, self.edge)) and (edge := self.edge["lr"]):
                yield from self._keep([round_down(s * edge) for s in _NEAR_EDGE], self.seeds[:1])
        else:
            yield from self._find_edge()
            edge, fastest = self.edge["lr"], self.rates.fastest()
            wanted = [share * edge for share in _NEAR_EDGE] if edge else []
            if fastest is not None:
                near = (share * self.rates.lr[fastest] for share in _NEAR_FASTEST)
                wanted += [rate for rate in near if rate < (edge or math.inf)]
            yield from self._keep(map(round_down, wanted), self.seeds)
            yield from self._find_edge()
        yield from self._settle()

    def _best_of_all(self) -> int | None:
        """The best rate that learns, however near to the edge it is."""
        return policy.best_of(self.rates, np.flatnonzero(self.rates.stable & self.rates.learns))

    def _best_on_any_seed(self) -> int | None:
        return policy.best_of(self.rates, policy.candidates(self.rates, self.edge))

    def _close_in_on_best(self) -> Rounds:
        """Halve the distance to the best rate's neighbours, or go on past an end of the grid."""
        for _ in range(_ROUNDS):
            if (best := self._best_of_all()) is None:
                return
            lr = self.rates.lr
            beside = np.concatenate([[lr[0] / 10], lr, [lr[-1] * 10]])[[best, best + 2]]
            far = [rate for rate in beside if not 1 / 2.2 < rate / lr[best] < 2.2]
            halfway = [float(f"{math.sqrt(rate * lr[best]):.2g}") for rate in far]
            yield from self._keep(halfway, self.seeds[:1])

    def _settle(self) -> Rounds:
        """Run the best rate on every seed and, if cheap, its neighbours: they may move it."""
        for _ in range(_ROUNDS):
            if (best := self._best_on_any_seed()) is None:
                return
            rate, known = float(self.rates.lr[best]), len(self.rows)
            around = [] if self.effort.thrifty else [float(f"{s * rate:.3g}") for s in _NEIGHBOURS]
            yield from self._keep([rate, *around], self.seeds)
            if len(self.rows) == known:
                return
            if self._edges.has_begun:
                yield from self._find_edge()

    def _find_edge(self) -> Rounds:
        """Narrow the edge down, and keep the trials on both sides of it."""
        rates = self.rates
        first, last = rates.main_interval or (0, -1)
        if last >= 0 and not rates.learns[first : last + 1].any() and not self._limit.kind:
            return  # Where nothing learns, an edge would only part two ways of failing.
        hardest = self._hardest_seed()
        yield from self._edges.narrow(
            self.rows, rates.lr[first] if len(rates.intervals) > 1 else 0, hardest
        )
        if (worst := self._edges.lowest).edge:
            seeds = [hardest] if self.effort.thrifty else self.seeds
            yield from self._keep([worst.low, worst.high], seeds)

    def _hardest_seed(self) -> int:
        """The seed that ends the main interval."""
        above = self.rates.first_unstable
        ending = None if above is None else self.rates.lr[above]
        failing = (s for (lr, s), row in self.rows.items() if lr == ending and not row["stable"])
        return next(failing, self.seeds[0])

    def confirm(self, seeds: Sequence[int]) -> Rounds:
        """Run the recommended rate for longer on these seeds, and lower it until it holds."""
        collapses = 0
        for _ in range(3 if self.effort.thrifty else 12):
            if (rate := self.recommended) is None:
                return
            rows = yield [Probe(seed, rate, LONGER * self._budget, False) for seed in seeds]
            self.checks[rate] = rows
            failures = {row["outcome"] for row in rows if not row["stable"]}
            if not failures:
                return
            collapses = collapses + 1 if failures == {Outcome.COLLAPSED} else 0
            if collapses == 2 and any(row["stable"] for row in rows):
                self._refuted.pop()  # A lower rate did not help that seed: its start is to blame.
                return
            self._refuted.append(rate)
            if self._best_on_any_seed() is None:
                yield from self._keep([round_down(rate / 2)], self.seeds)
            yield from self._settle()
        self.recommends = False
