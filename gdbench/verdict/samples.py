"""Losses that are random samples, such as each batch's own: their local means, and their noise."""

from typing import NamedTuple

import numpy as np

from gdbench.kernels.layout import Array

# Independent noise turns the loss at two points in three, a trend at none, and a cycle of two
# steps at every one.
_FEWEST_TURNS, _MOST_TURNS = 0.3, 0.97
_FEW_POINTS = 16
_SKEWED = 1.75


class Spread(NamedTuple):
    """The lowest of some samples, and how far they reach below and above their mean."""

    low: Array
    below: Array
    above: Array
    points: Array

    @property
    def further_below(self) -> Array:
        """How much lower than the lowest one more sample could be by chance."""
        further: Array = self.below * (0.05 + 10 / self.points)
        return further

    @property
    def is_skewed(self) -> Array:
        """Whether they reach much further above their mean than below it."""
        return self.above > _SKEWED * self.below


class LocalMeans:
    """Averages each run's losses over the stretches that end at `steps`."""

    def __init__(self, steps: Array, runs: int) -> None:
        self._steps = steps
        self._sums, self._counts = np.zeros((len(steps), runs)), np.zeros((len(steps), runs))

    def add(self, steps: Array, values: Array, runs: Array) -> None:
        """Take in the next points, of runs that are all different."""
        cells = self._steps.searchsorted(steps)
        places = (cells[:, None] * self._sums.shape[1] + runs).ravel()
        # This adds in order, so the sums do not depend on how the series is cut.
        np.add.at(self._sums.reshape(-1), places, values.ravel())
        self._counts[:, runs] += np.bincount(cells, minlength=len(self._steps))[:, None]

    def means(self) -> Array:
        """Steps by runs; NaN where a run did not get that far."""
        means: Array = self._sums / self._counts
        return means


class Roughness:
    """Tells noisy losses from smooth ones by how often they turn from falling to rising or back."""

    def __init__(self, budget: int, runs: int, precision: float) -> None:
        self._halfway, self._precision = budget // 2, precision
        self._last_two = np.full((2, runs), np.nan)
        # Over the whole run, and over its second half.
        self._turns, self._chances = np.zeros((2, runs)), np.zeros((2, 1))

    def add(self, steps: Array, values: Array, runs: Array) -> None:
        """Take in the next points, of runs that are all different."""
        joined = np.concatenate([self._last_two[:, runs], values])
        self._last_two[:, runs] = joined[-2:]
        moves = joined[1:] - joined[:-1]
        signs = np.sign(moves) * (abs(moves) > self._precision * abs(joined[1:]))
        turns = signs[1:] * signs[:-1] < 0
        for part, after in enumerate((1, max(self._halfway, 1))):
            counted = turns[steps.searchsorted(after, "right") :]
            self._turns[part, runs] += counted.sum(axis=0)
            self._chances[part] += len(counted)

    def is_rough(self) -> Array:
        """Which runs turn as often as noise does."""
        # Noise may turn a few points less often by chance.
        expected = _FEWEST_TURNS * self._chances - np.where(self._chances < _FEW_POINTS, 1, 0)
        whole, late = self._turns >= np.maximum(expected, 1)
        rough: Array = whole | late
        return rough

    def keeps_turning(self) -> Array:
        """Which runs still turn now and then in their second half, as a pass over batches does."""
        turning: Array = self._turns[1] >= 3
        return turning

    def alternates(self) -> Array:
        """Which runs end by going up and down in strict turn, as noise does not."""
        turns, chances = self._turns[1], self._chances[1]
        strict: Array = (turns > _MOST_TURNS * chances) & (chances >= _FEW_POINTS)
        return strict
