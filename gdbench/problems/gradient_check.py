"""Checks a function's gradient against differences of its loss.

A slope counts as wrong only where differences over several lengths agree with each other, and
over no length agree with the gradient. So kinks, rounding, noise and bad scaling raise no alarm.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gdbench.kernels.layout import Array

LossAndGradient = Callable[[Array], tuple[float, Array]]

# Slopes this close, relative to their size, count as equal.
_TOLERANCE = 0.02
# So does an error this small beside the weight's steepest slope, such as an eps in a log makes.
_NEGLIGIBLE = 1e-3
# The lengths of the differences, relative to the weight. The usual one is tried first.
_LENGTHS, _USUAL_LENGTH = 10.0 ** -np.arange(1, 12.1, 0.5), 1e-5
_MOST_WEIGHTS_CHECKED = 32


class GradientFault(NamedTuple):
    """Where a gradient is not the slope of its loss.

    Attributes:
        point: the place, among the points given, of the first that shows the fault.
        weights: the flat indices of the weights whose slope could be measured there.
        given, measured: for each of them, the function's slope and the one from differences.
        wrong: for each of them, whether the two differ.
    """

    point: int
    weights: Array
    given: Array
    measured: Array
    wrong: Array

    @property
    def factor(self) -> float | None:
        """The one number by which the gradient is the true one's multiple, if there is one."""
        if not self.measured[self.wrong].all():
            return None
        factor = float(np.median(self.given[self.wrong] / self.measured[self.wrong]))
        fits = np.isclose(self.given, factor * self.measured, rtol=_TOLERANCE / 2, atol=0)
        return factor if factor and fits.all() else None


def check_gradient(at: LossAndGradient, points: Sequence[Array]) -> GradientFault | None:
    """The first fault that the points show. `at` takes flat weights."""
    rng = np.random.default_rng(0)
    steepest: Array | float = 0.0
    with np.errstate(all="ignore"):
        for place, point in enumerate(points):
            # Starts and optima often lie on a kink, or where a wrong term vanishes.
            nearby = point + 1e-4 * _sizes(point) * rng.uniform(0.5, 1, point.size)
            slopes = _Slopes(at, nearby)
            if not slopes.can_be_measured:
                continue
            steepest = np.maximum(steepest, abs(slopes.gradient))
            if fault := _compare(slopes, _NEGLIGIBLE * steepest, place, rng):
                return fault
    return None


def _sizes(point: Array) -> Array:
    sizes: Array = np.maximum(abs(point), 1e-2)
    return sizes


def _differ(given: float, measured: float) -> bool:
    return not abs(given - measured) <= _TOLERANCE * min(abs(given), abs(measured))


class _Slopes:
    """The slopes of the loss at one point."""

    def __init__(self, at: LossAndGradient, point: Array) -> None:
        self._at, self.point = at, point
        self._loss, self.gradient = self._evaluate(point)
        is_finite = math.isfinite(self._loss) and np.isfinite(self.gradient).all()
        # A function that draws its own batches or noise gives other values each time.
        self.can_be_measured = is_finite and all(
            loss == self._loss and np.allclose(gradient, self.gradient, rtol=1e-4, atol=0)
            for loss, gradient in map(self._evaluate, [point, point])
        )

    def _evaluate(self, point: Array) -> tuple[float, Array]:
        try:
            return self._at(point)
        except Exception:  # The point lies outside the function's domain, so it shows nothing.
            return math.nan, np.full(point.size, np.nan)

    def _one_sided(self, direction: Array, length: float) -> tuple[float, float]:
        ahead, behind = (self._evaluate(self.point + h * direction)[0] for h in (length, -length))
        return (ahead - self._loss) / length, (self._loss - behind) / length

    def along(self, direction: Array) -> float:
        """The slope by differences; NaN where they do not settle."""
        given = float(self.gradient @ direction)
        if not _differ(given, usual := sum(self._one_sided(direction, _USUAL_LENGTH)) / 2):
            return usual
        sides = np.array([self._one_sided(direction, length) for length in _LENGTHS])
        central = sides.mean(axis=1)
        if agreeing := [slope for slope in central if not _differ(given, slope)]:
            return float(agreeing[-1])
        if not sides.any():
            # A flat loss shows a fault only if the promised change would have outlasted rounding.
            return 0.0 if abs(given) * _LENGTHS[0] > 1e-4 * abs(self._loss) else math.nan
        threes = np.lib.stride_tricks.sliding_window_view(central, 3)
        spread = np.ptp(threes, axis=1) / abs(threes[:, 1])
        # At a kink the two sides stay apart however short the difference is.
        is_smooth = abs(sides[2:, 0] - sides[2:, 1]) < 0.25 * abs(central[2:] - given)
        settled = np.flatnonzero(is_smooth & (spread < _TOLERANCE / 10))
        return float(threes[settled[spread[settled].argmin()], 1]) if settled.size else math.nan

    def of_weight(self, index: int) -> float:
        """One weight's slope by differences."""
        direction = np.zeros(self.point.size)
        direction[index] = _sizes(self.point[index])
        return self.along(direction) / float(direction[index])


def _suspect(slopes: _Slopes, rng: np.random.Generator) -> list[int]:
    """One of very many weights that may be wrong, found by halving a random direction."""
    direction = _sizes(slopes.point) * rng.choice([-1.0, 1.0], slopes.point.size)

    def is_wrong(indices: Array) -> bool:
        part = np.zeros_like(direction)
        part[indices] = direction[indices]
        measured = slopes.along(part)
        return not math.isnan(measured) and _differ(float(slopes.gradient @ part), measured)

    suspects = np.arange(direction.size)
    if not is_wrong(suspects):
        return []
    while suspects.size > 1:
        first, second = np.array_split(suspects, 2)
        suspects = first if is_wrong(first) else second
    return [int(suspects[0])]


def _compare(
    slopes: _Slopes, negligible: Array, place: int, rng: np.random.Generator
) -> GradientFault | None:
    size = slopes.point.size
    weights = np.linspace(0, size - 1, min(size, _MOST_WEIGHTS_CHECKED)).round().astype(int)
    if size > weights.size:
        weights = np.unique([*weights, *_suspect(slopes, rng)])
    measured = np.array([slopes.of_weight(index) for index in weights])
    weights, measured = weights[~np.isnan(measured)], measured[~np.isnan(measured)]
    given = slopes.gradient[weights]
    differ = np.array([_differ(*pair) for pair in zip(given, measured, strict=True)], bool)
    noticeable = np.maximum(negligible[weights], 1e-3 * negligible.max())
    if not (differ & (abs(given - measured) > noticeable)).any():
        return None
    return GradientFault(place, weights, given, measured, differ)
