"""The rule for a run that has learned nothing and cannot learn any more."""

import numpy as np

from gdbench.facts import Noise
from gdbench.kernels.layout import Array
from gdbench.verdict.evidence import Evidence

# All in shares of the scale. A gain of up to the first is about as bad as none.
_NO_GAIN, _THROW = 0.1, 0.25
# After each throw, the most gain that is still a collapse. After a mild one a small gain may be all
# that the data allow. After a violent one it is what the few units that survived could learn.
_GAIN_AFTER_THROW = {_THROW: 0.03, 1.0: _NO_GAIN, 4.0: 0.2}
# Outputs that differ less than this between inputs hardly depend on them.
_FAINT_SPREAD = 0.01
# Outputs that differ less than this between inputs differ by rounding, in any number format.
_LARGEST_ROUNDING = 2e-6


def _throw(run: Evidence) -> Array:
    """How far the loss rose early on. A late spike did not bring a run to where it already was."""
    # Beside a start far above the constant's loss, a small rise is only a wobble.
    head = np.maximum(run.seen.start - run.unskilled, 0)
    throw: Array = run.high[:2].max(axis=0) - run.unskilled - (1 + _THROW) * head - run.resolution
    if run.yardstick.facts.noise is Noise.LOSSES:
        # The earliest local means are single batches, which may be as high as any by chance, and
        # whose noise grows with the loss.
        chance = (2 + 20 / run.spread.points) * np.maximum(run.spread.above, run.noise)
        chance *= 1 + head / run.scale
        if not run.is_predictor:
            # Skewed losses are those of a model that gets most rows right, or follow a lucky start.
            chance[run.spread.is_skewed] = np.inf
        throw -= np.where(run.noisy, chance, 0)
    return throw


def _has_unlearned(run: Evidence) -> Array:
    """Whether it was once clearly better than it is now, and than having learned nothing."""
    lost = np.minimum(run.end, run.unskilled) - run.seen.low[:-1].min(axis=0)
    unlearned: Array = lost > _THROW * run.scale + run.noise
    return unlearned


def _did_well_lately(run: Evidence) -> Array:
    """Whether it clearly beat a constant prediction at some point of the last quarter."""
    luck = run.noise if run.yardstick.facts.noise is Noise.LOSSES else run.resolution
    did_well: Array = run.low[3] < run.unskilled - _THROW * run.scale - luck
    return did_well


def has_lost_its_skill(run: Evidence) -> Array:
    """Whether a network that had learned ends about as bad as a constant prediction."""
    ends_badly = run.unskilled - run.end <= _NO_GAIN * run.scale
    has_lost: Array = (_has_unlearned(run) | _did_well_lately(run)) & ends_badly & run.is_predictor
    return has_lost


def _is_stuck(run: Evidence) -> Array:
    """Whether the run shows no sign of getting anywhere."""
    seen = run.seen
    if run.is_predictor:
        # A fall towards the constant's loss may be the bias alone, so it must look set to pass it.
        projected = run.end - 4 * (run.mean[2] - run.mean[3])
        is_hopeful = projected < run.unskilled - _THROW * run.scale
        is_hopeful |= run.end > run.unskilled + run.scale
        falls = (seen.mean[-3:] < seen.mean[-4:-1]).all(axis=0) & (seen.high[-1] <= seen.low[-4])
        stuck: Array = ~((is_hopeful & falls) | _did_well_lately(run)) | (
            run.output_spread < _FAINT_SPREAD
        )
    else:
        # Without a constant prediction to compare with, only a loss that lies flat shows it.
        height = seen.peak - seen.best
        stuck = run.high[3] - run.low[3] <= 0.01 * height + run.noise
        stuck &= abs(run.mean[3] - run.mean[2]) <= 0.002 * height + run.noise / 2
        # A warm start that comes back to where it was is far better than weights of 0.
        is_warm = run.yardstick.facts.untrained_loss - run.end > 10 * run.scale
        stuck &= ~is_warm | run.ends_above_start
    return stuck


def has_collapsed(run: Evidence) -> Array:
    """Whether it is about as bad as a constant prediction, and thrown there, blind or frozen."""
    stick, facts = run.yardstick, run.yardstick.facts
    if not facts.can_collapse:
        return np.zeros_like(run.noisy)
    # A start is one sample, and may have been an unlucky one.
    gain = run.unskilled - run.end - (run.resolution if run.is_predictor else run.noise)
    is_blind = run.output_spread <= min(16 * facts.rounding, _LARGEST_ROUNDING)
    is_stuck, throw = _is_stuck(run), _throw(run)
    is_dead = is_blind | run.gradient_is_zero | (_has_unlearned(run) & is_stuck)
    collapsed: Array = is_dead & (gain <= _NO_GAIN * run.scale)
    for least_throw, most_gain in _GAIN_AFTER_THROW.items():
        collapsed |= is_stuck & (throw > least_throw * run.scale) & (gain <= most_gain * run.scale)
    collapsed &= ~(run.is_at_optimum | (run.is_within_tol & ~stick.is_assumed))
    return collapsed
