"""Closes in on an edge, from what runs at other rates have shown."""

import math

import numpy as np

from gdbench.results.columns import Instability, Row

# How far beyond the rates that were known at first an edge is looked for.
_FARTHEST = 1e4


def is_calm(row: Row) -> bool:
    """Whether a run is stable but for theory's limit, which the search is to check."""
    return row["stable"] or row["unstable_because"] == Instability.PAST_LIMIT


class Bracket:
    """The top of the lowest interval of calm rates, and the rate above it.

    Attributes:
        calm: what is known, by rate.
        low, high: 0 and infinity where no such rate is known.
    """

    def __init__(self) -> None:
        self.calm: dict[float, bool] = {}
        self.low, self.high = 0.0, math.inf
        self._reach: tuple[float, float] | None = None

    def update(self, lowest: float) -> None:
        """Find the two ends anew. Failures below `lowest` end no interval."""
        first = min(
            (rate for rate, calm in self.calm.items() if calm and rate >= lowest), default=0
        )
        failing = [rate for rate, calm in self.calm.items() if not calm and rate > first]
        self.high = min(failing, default=math.inf)
        self.low = max((rate for rate in self.calm if first <= rate < self.high), default=0.0)
        self._reach = self._reach or (min(self.calm) / _FARTHEST, max(self.calm) * _FARTHEST)

    @property
    def edge(self) -> float | None:
        """Halfway between the ends, if both are known."""
        return math.sqrt(self.low * self.high) if 0 < self.low * self.high < math.inf else None

    def next_rates(self, count: int, precision: float) -> list[float]:
        """The rates to run next; none once the ends are within a factor of `precision`."""
        assert self._reach
        least, most = self._reach
        # Beyond the known rates, one leap to the end could pass over a band that fails.
        count = count if self.edge else max(count, 3)
        if self.edge:
            is_open = self.high / self.low > precision
            rates = np.geomspace(self.low, self.high, count + 2)[1:-1]
        elif self.low:
            is_open, rates = self.low < 0.99 * most, np.geomspace(self.low, most, count + 1)[1:]
        else:
            is_open, rates = (
                self.high > 1.01 * least,
                np.geomspace(least, self.high, count + 1)[:-1],
            )
        digits = 5 if precision < 1.01 else 3
        return (
            sorted({float(f"{rate:.{digits}g}") for rate in rates} - set(self.calm))
            if is_open
            else []
        )
