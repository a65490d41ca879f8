"""The rule for a run that has learned nothing and cannot learn any more."""

import numpy as np

from gdbench.kernels.layout import Array
from gdbench.verdict.evidence import Evidence

# A gain of less than this share of the scale is about as bad as none.
_NO_GAIN = 0.1
# A rise of this share of the scale is a throw.
_THROW = 0.25
# Outputs that differ less than this between inputs differ by rounding, in any number format.
_LARGEST_ROUNDING = 2e-6
_AT_OPTIMUM = 1e-3


def _was_thrown(run: Evidence) -> Array:
    """Whether it rose well above its start, or lost what it had learned."""
    seen, margin = run.seen, _THROW * run.scale + run.noise
    lost = seen.low[:-1].min(axis=0) < np.minimum(run.end, run.unskilled) - margin
    rose = seen.peak > np.maximum(seen.start, run.unskilled) + margin + run.noise
    # A late spike did not bring a run to where it had been all along.
    thrown: Array = lost | (rose & (seen.high[:2].max(axis=0) > seen.start + margin))
    return thrown


def _is_stuck(run: Evidence) -> Array:
    """Whether its late progress, kept up for as long again, would still gain next to nothing."""
    seen = run.seen
    if run.is_predictor:
        pace = np.maximum(run.mean[2] - run.mean[3], 0)
        is_returning = (seen.high[-1] <= seen.low[-3]) & (run.end > run.unskilled + run.scale)
        hopeful = run.end - 4 * pace < run.unskilled - _NO_GAIN * run.scale
        stuck: Array = ~(is_returning | (hopeful & (seen.high[-1] <= seen.mean[-3])))
        return stuck
    # Without a constant prediction to compare with, only a loss that lies flat shows it.
    width = run.high[3] - run.low[3]
    flat: Array = width <= 0.01 * (seen.peak - seen.best) + run.noise
    drift = abs(run.mean[3] - run.mean[2])
    return flat & (drift <= 0.002 * (seen.peak - seen.best) + run.noise / 2)


def has_collapsed(run: Evidence) -> Array:
    """Whether it is about as bad as a constant prediction, and thrown there, blind or frozen."""
    stick, facts = run.yardstick, run.yardstick.facts
    if not facts.can_collapse:
        return np.zeros_like(run.noisy)
    # A start is one sample, and may have been an unlucky one.
    doubt = run.resolution if run.is_predictor else run.noise
    has_no_skill = run.end >= run.unskilled - _NO_GAIN * run.scale - doubt
    is_blind = run.output_spread <= min(16 * facts.rounding, _LARGEST_ROUNDING)
    is_thrown = _was_thrown(run) & _is_stuck(run)
    at_optimum = run.end - facts.optimum_loss <= _AT_OPTIMUM * stick.unit
    is_done = at_optimum | (run.is_within_tol & ~stick.is_assumed)
    collapsed: Array = has_no_skill & (is_blind | run.gradient_is_zero | is_thrown) & ~is_done
    return collapsed
