"""The one place that decides whether a run is stable, and why not."""

import numpy as np

from gdbench.kernels.layout import Array
from gdbench.results.columns import Instability, Outcome
from gdbench.verdict.evidence import Evidence

_SOUND_OUTCOMES = {Outcome.CONVERGED.value, Outcome.SLOW.value, Outcome.PLATEAU.value}
_OVERSHOOT = 1000
# Where no floor is known, a run's later gains could excuse an overshoot, but hardly this one.
_HOPELESS_OVERSHOOT = 1e9


def _highest_ordinary_loss(run: Evidence) -> Array:
    facts = run.yardstick.facts
    highest: Array = np.fmax(run.seen.start, np.fmax(facts.constant_loss, facts.untrained_loss))
    return highest


def has_overshot(run: Evidence) -> Array:
    """Whether its peak stood far higher above the bottom than a start or a constant does."""
    ordinary = _highest_ordinary_loss(run)
    # A sampled start may have been a lucky one, so the height is at least the noise.
    least = np.where(run.noisy, run.noise, run.yardstick.precision * abs(ordinary))
    height = np.maximum(ordinary - run.bottom, least)
    overshot: Array = (run.peak - run.bottom > _OVERSHOOT * height) & (height > 0)
    return overshot


def has_overshot_for_good(run: Evidence) -> Array:
    """Whether it has overshot, and nothing that may follow is likely to change that."""
    if np.isnan(run.yardstick.bottom):
        size = np.maximum(abs(_highest_ordinary_loss(run)), abs(run.bottom))
        hopeless: Array = run.peak > _HOPELESS_OVERSHOOT * size
        return hopeless & has_overshot(run)
    return has_overshot(run)


def instabilities(run: Evidence, outcome: Array, rates: Array, exact_limits: Array) -> Array:
    """Why each run is not stable, as text; None if it is. A limit is NaN where none is exact."""
    is_at_floor = run.is_within_tol & ~run.yardstick.is_assumed
    # `past_limit` comes last: the edge search counts a run as calm when that is its only fault.
    faults = {
        Instability.OUTCOME.value: np.array([own not in _SOUND_OUTCOMES for own in outcome]),
        Instability.ABOVE_START.value: run.ends_above_start & ~is_at_floor,
        Instability.OVERSHOOT.value: has_overshot(run) & ~(rates < exact_limits),
        Instability.PAST_LIMIT.value: rates >= exact_limits,
        None: np.ones(len(rates), bool),
    }
    reasons: Array = np.array(list(faults), object)[np.argmax(list(faults.values()), axis=0)]
    return reasons
