"""Reads the traces of several runs, and gives each a verdict at the end of its budget."""

from collections.abc import Sequence

import numpy as np

from gdbench.facts import Facts, Noise
from gdbench.kernels.layout import Array
from gdbench.results.columns import LimitKind
from gdbench.trace import Ending, Trace
from gdbench.verdict import stability
from gdbench.verdict.evidence import Evidence
from gdbench.verdict.outcome import outcomes
from gdbench.verdict.sketch import log_steps
from gdbench.verdict.verdict import Verdict
from gdbench.verdict.watch import Watch
from gdbench.verdict.yardstick import Yardstick

__all__ = ["Judge", "log_steps"]


class Judge:
    """Judges the runs of one block at one budget. They share their problem, noise and rounding.

    `checkpoints` are the steps whose losses count, where the traces may have more; None for all.
    """

    def __init__(
        self, budget: int, facts: Sequence[Facts], rates: Array, checkpoints: Array | None
    ) -> None:
        self.budget, self._facts, self._rates = budget, facts, rates
        self._checkpoints = checkpoints
        self._exact_limits = np.array(
            [own.limit.rate if own.limit.kind is LimitKind.EXACT else np.nan for own in facts]
        )
        self._watch: Watch | None = None
        # The first steps at which a weight was not finite, or was NaN.
        self._non_finite_step = self._nan_step = np.full(len(rates), np.inf)

    @np.errstate(all="ignore")
    def observe(self, trace: Trace) -> None:
        """Take in the next stretch."""
        self._non_finite_step, self._nan_step = trace.non_finite_step, trace.nan_step
        if self._watch is None and len(trace.loss.steps):
            start = np.full(len(self._rates), np.nan)
            start[trace.runs] = trace.loss.values[0]
            self._watch = self._start_watching(start)
        if self._watch is not None and len(trace.runs):
            self._watch.add(trace)

    def _start_watching(self, start: Array) -> Watch:
        return Watch(self.budget, Yardstick(self._facts, start), start, self._checkpoints)

    def _evidence(self, watch: Watch, ending: Ending | None) -> Evidence:
        has_broken = np.minimum(self._non_finite_step, self._nan_step) <= self.budget
        return watch.evidence(has_broken, ending)

    @np.errstate(all="ignore")
    def beyond_saving(self) -> Array:
        """Which runs are unstable whatever follows, so that a search need not finish them."""
        if self._watch is None:
            return np.zeros(len(self._rates), bool)
        run = self._evidence(self._watch, None)
        overshot = stability.has_overshot_for_good(run) & ~(self._rates < self._exact_limits)
        # Whether sampled losses are noisy, and so what counts as a relapse, is not yet known.
        is_final = run.yardstick.has_optimum and run.yardstick.facts.noise is not Noise.LOSSES
        lost: Array = run.has_broken | overshot | (np.isfinite(run.seen.relapse_step) & is_final)
        return lost

    @np.errstate(all="ignore")
    def verdicts(self, ending: Ending) -> list[Verdict]:
        """Each run's verdict, once the budget has been observed."""
        watch = self._watch or self._start_watching(np.full(len(self._rates), np.nan))
        run = self._evidence(watch, ending)
        seen, every_step = run.seen, run.samples or run.seen
        outcome = outcomes(run)
        reasons = stability.instabilities(run, outcome, self._rates, self._exact_limits)

        nan_step = np.where(self._nan_step <= self.budget, self._nan_step, np.inf)
        is_sampled = run.yardstick.facts.noise is Noise.LOSSES
        broke = np.minimum((every_step if is_sampled else seen).non_finite_step, nan_step)
        broke = np.minimum(broke, self._non_finite_step)
        final = np.where(np.isfinite(nan_step), np.nan, watch.final_losses(run.noisy))
        if is_sampled:
            final = np.where(run.is_flattered_by(final), run.rechecked, final)
        gap = np.where(run.floor_is_false, np.nan, run.yardstick.gap(final))
        # Steps to a gap mean nothing where the gap does not.
        is_doubtful = run.floor_is_false | (np.isfinite(seen.since[-1]) & ~run.is_within_tol)
        since = np.where(is_doubtful | run.has_broken, np.inf, seen.since)
        first_tol = np.where(is_doubtful, np.inf, seen.first_tol_step)
        relapse = np.where(run.yardstick.is_reachable, seen.relapse_step, np.inf)
        steps = np.array([first_tol, since[-1], relapse, broke, nan_step, *since[:-1]])
        steps[steps > self.budget] = np.nan
        losses = np.array([seen.best, np.fmax(seen.peak, every_step.peak)])
        best, peak = np.where(np.isfinite(losses), losses, np.nan)

        curves = watch.curves(run.noisy, nan_step)
        is_stable = [reason is None for reason in reasons]
        numbers = (seen.start, best, peak, final, gap, every_step.spikes.astype(int))
        lists = (column.tolist() for column in (*numbers, *steps[:5], steps[5:].T))
        rows = zip(outcome, is_stable, reasons, *lists, *curves, strict=True)
        return list(map(Verdict._make, rows))
