"""What the rules may look at: a run's summary, and the scales that follow from it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdbench.facts import Noise
from gdbench.kernels.layout import Array
from gdbench.verdict.samples import Spread
from gdbench.verdict.tally import Summary
from gdbench.verdict.yardstick import Yardstick

_FEW_POINTS, _MANY_POINTS = 4, 100
# A lucky first batch seldom lies this many times nearer to the bottom than the mean does.
_BEYOND_LUCK = 10
# As a share of the start's height above the bottom, and of the scale.
_CLEARLY_ABOVE, _FLATTERY = 0.2, 0.02


@dataclass(frozen=True)
class Evidence:
    """All that was seen of several runs. The last axis of every array is the run.

    Stability is judged by differences between losses, and never by the assumed floor, so that
    neither the loss's units nor a constant added to it can matter.

    Attributes:
        seen: the losses that the verdict rests on: exact ones, checkpoints or local means.
        samples: the batches' own losses, where there are any.
        noisy: whether each run is random.
        has_broken: whether a loss or a weight was not finite.
        peak: the highest loss that was more than one unlucky batch.
        gradient_is_zero: whether it has been 0 for the last part of the run.
        output_spread: as in an `Ending`; NaN where outputs cannot be seen.
        rechecked, recheck_error: the two columns of an `Ending`'s `recheck`, or NaN.
    """

    yardstick: Yardstick
    seen: Summary
    samples: Summary | None
    noisy: Array
    has_broken: Array
    peak: Array
    gradient_is_zero: Array
    output_spread: Array
    rechecked: Array
    recheck_error: Array

    @cached_property
    def is_any_noisy(self) -> bool:
        """Whether the rules for noise are needed at all."""
        return bool(self.noisy.any())

    @cached_property
    def low(self) -> Array:
        """The least loss in each quarter."""
        low: Array = np.minimum(self.seen.low[0::2], self.seen.low[1::2])
        return low

    @cached_property
    def high(self) -> Array:
        """The highest loss in each quarter."""
        high: Array = np.maximum(self.seen.high[0::2], self.seen.high[1::2])
        return high

    @cached_property
    def mean(self) -> Array:
        """The mean loss in each quarter."""
        mean: Array = self.seen.mean[0::2] / 2 + self.seen.mean[1::2] / 2
        return mean

    @cached_property
    def rise(self) -> Array:
        """The most that the loss stood above its best so far, in the last quarter."""
        rise: Array = self.seen.rise[-2:].max(axis=0)
        return rise

    @cached_property
    def end(self) -> Array:
        """Where the loss ends: the last one, or with noise the mean of the last eighth."""
        facts, seen = self.yardstick.facts, self.seen
        # An eighth that is shorter than a pass sees only some of the data.
        updates = (self.samples or seen).points.sum() - 1
        if facts.noise is Noise.LOSSES and updates / 8 < facts.pass_length <= updates / 4:
            return seen.final
        return np.where(self.noisy, seen.mean[-1], seen.final)

    @cached_property
    def resolution(self) -> Array:
        """The change in loss that rounding alone could cause."""
        start, final = abs(self.seen.start), abs(self.seen.final)
        resolution: Array = self.yardstick.precision * (final + np.sqrt(final) * np.sqrt(start))
        return resolution

    @cached_property
    def spread(self) -> Spread:
        """How the samples of the second half lie about their mean."""
        series = self.samples or self.seen
        mean, points = series.mean[4:].mean(axis=0), np.maximum(series.points[4:].sum(axis=0), 1)
        low, high = series.low[4:].min(axis=0), series.high[4:].max(axis=0)
        return Spread(low, mean - low, high - mean, points)

    @cached_property
    def noise(self) -> Array:
        """How far below the late losses' mean one loss could lie by chance, or by rounding."""
        if not self.is_any_noisy:
            return self.resolution
        series, spread = self.samples or self.seen, self.spread
        # A trend widens the spread, but hardly that within an eighth or between neighbours.
        nearby = np.maximum(3.5 * series.move, 2.5 * (series.mean - series.low))
        chance = np.minimum(spread.below + spread.further_below, nearby[4:].mean(axis=0))
        # A run that has been thrown high is very noisy there, which is no excuse.
        quietest = np.where(series.points >= _FEW_POINTS, nearby, np.inf).min(axis=0)
        chance = np.minimum(chance, 4 * quietest)
        noise: Array = np.where(self.noisy, chance, 0) + self.resolution
        return noise

    @cached_property
    def noise_of_mean(self) -> Array:
        """How far the mean of an eighth could be off by chance, or by rounding."""
        share = np.minimum(3 / np.sqrt(self.spread.points), 1)
        noise: Array = np.maximum(share * self.noise, self.resolution)
        return noise

    @cached_property
    def ends_above_start(self) -> Array:
        """Whether the loss ends above its start by more than its noise."""
        start, series = self.seen.start, self.samples or self.seen
        above: Array = self.end > start + self.noise
        # The recheck may have drawn one of the few worst batches, which the ceiling allows for.
        bar = np.fmax(start, self.yardstick.facts.constant_loss)
        bar = np.maximum(bar, self.yardstick.facts.start_ceiling)
        is_worse: Array = self.rechecked > bar + _CLEARLY_ABOVE * (bar - self.bottom)
        above |= is_worse
        if not self.is_any_noisy:
            return above
        clearly = self.end - self.noise_of_mean > start + self.noise
        # Wild noise may hide that. It cannot hide that the loss never comes back to its start.
        stays_above = self.spread.low - self.spread.further_below > start + self.resolution
        is_unsteady = np.ptp(series.mean, axis=0) > 2 * self.noise_of_mean
        stays_above |= is_unsteady & (series.low[1:].min(axis=0) > start + self.resolution)
        # The first batch may have been a very lucky one.
        clearly = (clearly | stays_above) & ~(self.end <= self.yardstick.facts.start_ceiling)
        clearly |= is_worse | self._ends_far_above_start
        return np.where(self.noisy, clearly, above)

    def is_flattered_by(self, loss: Array) -> Array:
        """Whether a loss of the batches' own is clearly lower than the final weights deserve.

        On sorted data, weights that chase each batch do well on the next and badly on the rest.
        """
        flattered: Array = self.rechecked - self.recheck_error > loss + _FLATTERY * self.scale
        return flattered

    @property
    def _ends_far_above_start(self) -> Array:
        """Whether the late mean is out of all proportion to the start, however noisy it is."""
        start, facts, spread = self.seen.start, self.yardstick.facts, self.spread
        is_exact = facts.noise is Noise.UPDATES
        series = self.samples or self.seen
        error = series.move[-2:].mean(axis=0) / np.sqrt(
            np.maximum(series.points[-2:].sum(axis=0), 1)
        )
        at_least = self.seen.low[-1] if is_exact else np.minimum(self.end, self.mean[3] - 2 * error)
        # The start may be a lucky batch, which these are not.
        has_ceiling = not np.isnan(facts.start_ceiling)
        sure = np.full_like(start, facts.start_ceiling if has_ceiling else facts.constant_loss)
        margin = _CLEARLY_ABOVE if has_ceiling else 0.5
        if is_exact and self.samples is not None:
            # A start that is exact needs no help. Batch losses show about this much of a rise.
            sure, margin = start, 1.0
        bar = np.maximum(start, sure)
        far: Array = at_least > bar + margin * (bar - self.bottom)
        if np.isnan(sure).all() and not is_exact:
            # With most samples near the bottom, the mean is all that shows a blow-up.
            lasting = self.seen.mean[-3:].min(axis=0)
            far = lasting - self.bottom > _BEYOND_LUCK * (start - self.bottom)
            far &= spread.is_skewed | (spread.points >= _MANY_POINTS)
        return far

    @cached_property
    def unskilled(self) -> Array:
        """The loss of having learned nothing: a constant prediction's, or else the start's."""
        constant = self.yardstick.facts.constant_loss
        return self.seen.start if np.isnan(constant) else np.full_like(self.seen.start, constant)

    @cached_property
    def bottom(self) -> Array:
        """The optimum or lower bound, or else the least loss that the run itself has shown."""
        least = self.seen.best if self.samples is None else self.samples.best
        bottom: Array = np.fmin(self.yardstick.bottom, np.fmin(least, self.seen.best))
        return bottom

    @cached_property
    def scale(self) -> Array:
        """How much there is to learn: the size against which a bounce or a gain is large."""
        stick = self.yardstick
        if stick.facts.convex or stick.has_optimum:
            return stick.unit
        scale: Array = self.unskilled - self.bottom
        if np.isnan(stick.bottom):
            # A run that has not yet beaten the constant shows how much there is by its own fall.
            scale = np.maximum(scale, (self.seen.start - self.bottom) / 20)
        if np.isnan(stick.bottom) or not self.is_predictor:
            scale = np.maximum(scale, self.noise)
        return scale

    @cached_property
    def is_within_tol(self) -> Array:
        """Whether the run ends within `tol` of a floor, by a unit that can be trusted."""
        stick, seen = self.yardstick, self.seen
        within = np.isfinite(seen.since[-1]) & ~self.floor_is_false
        within &= ~self.is_flattered_by(seen.final)
        # A millionth of an absurd start is no success, so the loss itself must be near the floor.
        is_near = seen.final - stick.floor <= np.sqrt(stick.tol) * np.maximum(abs(stick.floor), 1)
        trusted: Array = within & (is_near | ~stick.hangs_on_start)
        return trusted

    @property
    def is_at_optimum(self) -> Array:
        """Whether the run ends at a known optimum, or very near it."""
        stick = self.yardstick
        near: Array = self.end - stick.facts.optimum_loss <= 1e-3 * stick.unit + self.resolution
        return near

    @cached_property
    def floor_is_false(self) -> Array:
        """Whether a loss went below the assumed floor, so that no gap is known."""
        least = self.seen.best if self.samples is None else self.samples.best
        is_false: Array = self.yardstick.is_assumed & (np.fmin(least, self.seen.best) < 0)
        return is_false

    @property
    def is_predictor(self) -> bool:
        """Whether the problem is a network: not convex, and with a constant prediction to beat."""
        facts = self.yardstick.facts
        return not facts.convex and not np.isnan(facts.constant_loss)
