"""`lr=auto` for a PyTorch model: a grid around the rate at which one update raises the loss."""

import inspect
import math
from collections.abc import Callable

from gdbench.optimizers.catalog import Optimizer, TorchClass
from gdbench.problems import auto_rates

# The search for a critical rate goes by factors of ten this far, and then halves the last.
_LOWEST, _FIRST, _HIGHEST, _HALVINGS = 1e-30, 1e-2, 1e5, 2
# The grid reaches this far below and above it.
_BELOW, _ABOVE = 3000, 25
_WITHOUT_CENTRE = (1e-6, 10.0)
_MOST_COSTLY_RATES = 16


def least_rising(rises: Callable[[float], bool]) -> float:
    """The rate from which `rises` is true, to within a third; NaN if there is none."""
    rate, is_above = _FIRST, rises(_FIRST)
    factor = 0.1 if is_above else 10
    while rises(rate * factor) == is_above:
        rate *= factor
        if not _LOWEST < rate < _HIGHEST:
            return math.nan
    low, high = sorted((rate, rate * factor))
    for _ in range(_HALVINGS):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if rises(middle) else (middle, high)
    return math.sqrt(low * high)


def default_rate(optimizer: Optimizer) -> float:
    """The rate that a class has when it is given none; NaN if there is none."""
    if not isinstance(optimizer, TorchClass):
        return math.nan
    default = getattr(inspect.signature(optimizer.cls).parameters.get("lr"), "default", None)
    return float(default) if isinstance(default, int | float) and default > 0 else math.nan


def around(critical_rate: float, usual_rate: float, is_costly: bool) -> list[float]:
    """The grid for a critical rate, widened to hold the usual one. Either may be NaN.

    The first update says little of an optimizer that finds its own step length.
    """
    low, high = _WITHOUT_CENTRE
    if critical_rate > 0:
        low, high = critical_rate / _BELOW, critical_rate * _ABOVE
    if usual_rate < low or usual_rate > high:
        low, high = min(low, usual_rate / 10), max(high, usual_rate * 10)
    return grid(low, high, is_costly)


def grid(low: float, high: float, is_costly: bool) -> list[float]:
    """Round rates between two ends. If each is costly to try, they are thinned to 16 or fewer."""
    rates = auto_rates.grid(low, high)
    for digits in (("1.0", "2.0", "5.0"), ("1.0", "2.0"), ("1.0",)):
        if is_costly and len(rates) > _MOST_COSTLY_RATES:
            rates = [rate for rate in rates if f"{rate:.1e}".startswith(digits)]
    return rates
