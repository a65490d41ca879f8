"""The rules that say how a run ends. docs/verdicts.md states them in words."""

import numpy as np

from gdbench.kernels.layout import Array
from gdbench.results.columns import Outcome
from gdbench.verdict.collapse import has_collapsed, has_lost_its_skill
from gdbench.verdict.evidence import Evidence

# How far a loss must stand above its best to be oscillating, as a share of the scale. Noise is no
# fault, and neither are the bounces of a network that trains at the edge of stability.
_BOUNCE, _NETWORK_BOUNCE, _NOISY_BOUNCE = 0.01, 0.25, 0.5
_LOST_FOR_LONG, _LOST_AT_THE_END = 1 / 3, 1 / 2
# With fewer points than this, growth counts only once it has passed the starting loss.
_ENOUGH_POINTS = 40


def _is_diverging(run: Evidence) -> Array:
    """Whether the loss is growing, with no sign of an end to that."""
    low, high, mean, best = run.low, run.high, run.mean, run.seen.best
    points, above_start = run.seen.points.sum(axis=0), run.ends_above_start
    # Each late quarter lies above the one before, and the growth is not slowing.
    grows = (low[3] > high[2] + run.resolution) & (low[2] >= high[1])
    grows &= (high[3] - high[2] >= 0.9 * (high[2] - high[1])) | (points < 8)
    grows &= high[3] - high[1] > 1e-12 * run.scale
    if run.is_any_noisy:
        ordered = run.noisy & (low[3] > mean[2]) & (low[2] > mean[1]) & (mean[1] > mean[0])
        ordered &= mean[3] - mean[2] >= 0.8 * (mean[2] - mean[1])
        grows |= ordered & (mean[3] - mean[1] > run.noise)
    is_sure = ~run.noisy & (points >= _ENOUGH_POINTS) & (not run.is_predictor)
    if not run.yardstick.facts.convex:
        # A slow creep, as under weight decay, is not the growth of an unstable direction.
        is_sure &= (high[3] - high[2] > 2 * (high[2] - high[1])) | (run.rise > _BOUNCE * run.scale)
    steady = grows & (is_sure | above_start)
    # Or, through noise, it has left its early range far behind and is still climbing.
    early, middle, late = (high[quarter] - best for quarter in (0, 1, 3))
    erratic = (low[3] - best > 10 * early) & (late > 10 * middle) & (low[3] > low[1])
    erratic &= late > run.scale
    # Or it is taking off as the budget ends.
    last, before = run.seen.final - best, run.seen.high[:-1].max(axis=0) - best
    taking_off = (run.seen.final >= high[3]) & (last > 10 * np.maximum(before, run.scale))
    diverging: Array = steady | erratic | (taking_off & above_start)
    if np.isnan(run.yardstick.facts.lower_bound):
        diverging |= _runs_off_downward(run)
    return diverging


def _runs_off_downward(run: Evidence) -> Array:
    """Whether the loss has no minimum: it is hugely negative, and falls ever faster."""
    falls = run.low[:-1] - run.low[1:]
    speeds_up = (falls[0] > 0) & (falls[1:] > 2 * falls[:-1]).all(axis=0)
    runs_off: Array = speeds_up & (run.seen.final < -1e6 * np.maximum(abs(run.seen.start), 1))
    return runs_off


def _has_relapsed(run: Evidence) -> Array:
    """Whether it settled at an optimum or a target, and then burst out of it."""
    stick = run.yardstick
    relapsed: Array = np.isfinite(run.seen.relapse_step) & stick.is_reachable
    if not stick.has_optimum:
        # A network that meets its target again has had a spike, which is no fault.
        relapsed &= ~run.is_within_tol
    return relapsed


def _is_dying_down(run: Evidence) -> Array:
    """Whether the loss's swings above its best are getting smaller."""
    best = run.seen.best
    quarters, eighths = run.high - best, run.seen.high[-6:] - best
    quickly = (quarters[1:] < 0.8 * quarters[:-1]).all(axis=0)
    falls = (eighths[1:] < eighths[:-1]) | (run.seen.points[-5:] == 0)
    steadily = falls.all(axis=0) & (eighths[-1] < 0.9 * eighths[0])
    # Peaks also fall while a run settles into a cycle, but then its mean does not follow them.
    means = run.mean - best
    follows = (means[3] / means[1:3] < np.sqrt(quarters[3] / quarters[1:3])).all(axis=0)
    # Above its start, only a run that no longer climbs is on its way back.
    seen = run.seen
    travel = (seen.move[-2:] * seen.points[-2:]).sum(axis=0)
    is_erratic = run.ends_above_start & (travel > 1.2 * (seen.low[-3] - seen.final))
    dying_down: Array = (quickly | steadily) & follows & ~is_erratic
    return dying_down


def _bounces(run: Evidence) -> Array:
    """Whether the loss stands well above its own best, late in the run."""
    seen, stick = run.seen, run.yardstick
    share = np.where(run.noisy, _NOISY_BOUNCE, _NETWORK_BOUNCE if run.is_predictor else _BOUNCE)
    allowed = np.maximum(share, stick.tol) * run.scale
    if stick.facts.convex:
        bounce = np.where(run.noisy, np.minimum(run.rise, run.mean[3] - seen.best), run.rise)
        bounces: Array = bounce > allowed + run.resolution
        return bounces
    # One spike is no cycle: each of the last three eighths must stand above the best.
    bounce = np.minimum(seen.mean[-3:] - seen.best, seen.rise[-3:]).min(axis=0)
    strays: Array = bounce > allowed + run.noise
    # Nor has a run recovered that ends in a spike, or far above where it once stayed.
    strays |= run.end - seen.best > np.maximum(_LOST_AT_THE_END, stick.tol) * run.scale + run.noise
    lost = seen.mean[-2:].min(axis=0) - seen.mean.min(axis=0)
    strays |= lost > np.maximum(_LOST_FOR_LONG, stick.tol) * run.scale + run.noise_of_mean
    strays |= has_lost_its_skill(run)
    # A run that rests at the optimum may have swung through a deeper well on its way.
    strays &= ~(run.is_at_optimum & (run.high[3] - run.low[3] <= allowed + run.resolution))
    return strays


def _is_improving(run: Evidence, dying_down: Array) -> Array:
    """Whether the loss is still falling."""
    low, high, mean = run.low, run.high, run.mean
    falling = (high[3] <= low[2]) & (low[3] < low[2] - run.resolution)
    trend = (mean[3] < mean[2]) & (mean[1] - mean[3] > (high[3] - low[3]) / 2 + run.resolution)
    improving: Array = falling | trend | (dying_down & (run.rise > _BOUNCE * run.scale))
    if not run.yardstick.facts.convex:
        # Near a local minimum the gains shrink quickly, and all that remain are negligible.
        before, last = mean[1] - mean[2], mean[2] - mean[3]
        left = np.fmin(run.seen.final - run.yardstick.bottom, run.scale)
        improving &= (last > 0.75 * before) | (last > 1e-3 * left)
    return improving


def _has_not_left_its_start(run: Evidence) -> Array:
    """Whether the loss has moved by no more than rounding or noise."""
    unmoved: Array = run.high.max(axis=0) - run.low.min(axis=0) <= 8 * run.resolution
    if not run.yardstick.facts.convex:
        unmoved |= run.noisy & (abs(run.mean - run.seen.start).max(axis=0) <= run.noise)
    return unmoved


def outcomes(run: Evidence) -> Array:
    """Each run's outcome, as text: the first whose rule it fits."""
    dying_down = _is_dying_down(run)
    improving = _is_improving(run, dying_down)
    rules = {
        Outcome.NON_FINITE: run.has_broken,
        Outcome.DIVERGING: _is_diverging(run),
        Outcome.COLLAPSED: has_collapsed(run),
        Outcome.RELAPSED: _has_relapsed(run),
        Outcome.OSCILLATING: _bounces(run) & ~dying_down,
        Outcome.CONVERGED: run.is_within_tol,
        Outcome.SLOW: improving | _has_not_left_its_start(run),
        Outcome.PLATEAU: np.ones_like(improving),
    }
    first = np.argmax(list(rules.values()), axis=0)
    names: Array = np.array([outcome.value for outcome in rules], object)[first]
    return names
