"""Puts the checks in order, and decides whether the rate is to blame."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from gdbench import usercode
from gdbench.advice.case import Case, Diagnosis
from gdbench.advice.diagnosis import breakdown, stall
from gdbench.advice.diagnosis.cures import (
    POOR,
    Cures,
    best_first,
    has_hardly_moved,
    has_progressed,
    learns,
    progress,
)
from gdbench.advice.diagnosis.failure import Failure, find_failure
from gdbench.advice.diagnosis.focus import focus_of, has_broken_down, split_by_seed
from gdbench.advice.diagnosis.gradient import gradient_fault, wrong_gradient
from gdbench.advice.diagnosis.probes import mistakes
from gdbench.advice.diagnosis.start import bad_start
from gdbench.advice.lab import Lab, Result
from gdbench.problems.gradient_check import GradientFault
from gdbench.results.columns import Outcome, Row
from gdbench.results.finding import Cure, Finding
from gdbench.results.record import Chart
from gdbench.session.live import OutOfTimeError
from gdbench.words import number

log = logging.getLogger("gdbench")
_NOT_THE_RATE = "The rate is not the cause"
_SETTINGS = ("rate", "unlucky_start")


def diagnose(lab: Lab, case: Case) -> Diagnosis:
    """The causes of one problem's trouble, the likeliest first."""
    try:
        return _diagnose(lab, case)
    except OutOfTimeError:
        raise
    except usercode.FAILURES as error:
        # The sweep's results stand without a diagnosis, and code may refuse to run again.
        log.warning("The runs could not be examined. %s", usercode.explain(error))
        return Diagnosis()


def _diagnose(lab: Lab, case: Case) -> Diagnosis:
    case = case._replace(own=case.own or split_by_seed(lab, case.every))
    focus = focus_of(case)
    if fault := gradient_fault([focus, *case.every]):
        return Diagnosis([wrong_gradient(fault)], _no_rate_with(fault, focus[1]))
    in_any_step = mistakes(focus[0])
    if not case.thorough:
        return Diagnosis(in_any_step)
    found = _Examination(lab, case, focus).diagnosis()
    # A NaN from the data or from one operation has no other cause; the rest may follow from these.
    first = [f for f in found.findings if f.kind in ("bad_data", "unsafe_arithmetic")]
    later = [
        f for f in found.findings if f not in first and not (in_any_step and f.kind in _SETTINGS)
    ]
    reason = found.not_the_rate
    if in_any_step and not reason and not any(learns(row) for _, row in case.every):
        reason = f"{_NOT_THE_RATE}: no rate learns."
    elif (
        not reason
        and not has_progressed(focus[1])
        and any(f.kind == "stale_gradient" for f in in_any_step)
    ):
        reason = "No rate is recommended until the gradients are cleared."
    return Diagnosis([*first, *in_any_step, *later], reason, found.charts)


def _no_rate_with(fault: GradientFault, row: Row) -> str:
    """A positive factor only rescales the rate, and a run that learns anyway keeps its advice."""
    if fault.point == 0 and fault.given @ fault.measured < 0:
        return f"{_NOT_THE_RATE}: the gradient points uphill."
    if fault.factor or has_progressed(row):
        return ""
    return "No rate is recommended until the gradient is right."


class _Examination:
    """The checks of one run that take further runs."""

    def __init__(self, lab: Lab, case: Case, focus: Result) -> None:
        self._lab, self._case, self._focus = lab, case, focus
        self._trial, self._row = focus
        self._cures = Cures(lab, focus, case.every)
        self._charts: list[Chart] = []
        self._reason = ""
        same_seed = (row for trial, row in case.every if trial.setup.seed == self._trial.setup.seed)
        self._some_rate_progresses = any(map(has_progressed, same_seed))

    def diagnosis(self) -> Diagnosis:
        """Stops at a cause that leaves nothing to explain."""
        failure = self._failure()
        # Where the user named no rate, a high one's failure matters only if the code is at fault.
        is_asked = bool(self._case.own) or not self._some_rate_progresses
        cause = None
        if is_asked and (progress(self._row) < POOR or has_hardly_moved(self._row)):
            cause = breakdown.precision(self._trial, failure, self._cures)
        if failure and not cause:
            cause = breakdown.cause_of(self._lab, self._focus, failure, self._cures)
        if not (failure or cause) and self._case.own and progress(self._row) >= POOR:
            cause = breakdown.past_the_budget(self._lab, self._trial, self._cures)
        if failure and (cause or is_asked) and len(failure.losses) > 2:
            self._charts.append(failure.chart())
        if cause:
            reason = self._why_not_the_rate(cause, failure)
            is_thrown = cause.kind == "unsafe_arithmetic" and failure and not failure.was_well
            also = self._too_high(True) if is_thrown and is_asked and not reason else []
            return Diagnosis([cause, *also], reason, self._charts)
        if not is_asked and self._trial.setup.problem.function_form:
            start = bad_start(self._lab, self._focus, self._cures)
            return Diagnosis([start] if start else [])
        if not is_asked or (
            self._row["outcome"] == Outcome.ERROR and not self._some_rate_progresses
        ):
            return Diagnosis()
        findings = self._mechanisms()
        last = [*self._too_high(bool(findings)), *self._unlucky(findings)]
        # A seed that blows up is near the edge, and one that settles badly began badly.
        last = last[::-1] if self._row["outcome"] == Outcome.COLLAPSED else last
        return Diagnosis([*findings, *last], self._reason, self._charts)

    def _failure(self) -> Failure | None:
        trial, setup = self._trial, self._trial.setup
        if has_broken_down(self._row) and setup.problem.is_users_code:
            # A replay under torch.optim rounds differently, and may fail a little later.
            last = np.fmin(2 * self._row["non_finite_step"], trial.iterations)
            return find_failure(trial, int(last))
        # One batch's loss can be NaN while the weights, and so the verdict, stay finite.
        if setup.problem.torch_form and setup.batch and self._row["stable"]:
            return find_failure(
                trial, min(trial.iterations, math.ceil(2 * setup.updates_per_epoch))
            )
        return None

    def _mechanisms(self) -> list[Finding]:
        row, is_poor = self._row, progress(self._row) < POOR
        start = bad_start(self._lab, self._focus, self._cures) if self._is_far_out() else None
        found = stall.explosion(self._focus, self._cures) if is_poor else None
        is_settled = row["stable"] or row["outcome"] == Outcome.COLLAPSED
        if not found and is_settled and (is_poor or math.isnan(row["constant_loss"])):
            found = stall.blocked_gradient(self._focus, self._cures)
        if found:
            self._charts += found.charts
            if found.at_any_rate:
                self._reason = f"{_NOT_THE_RATE}: a whole layer is dead before the first update."
        findings = [finding for finding in (found and found.finding, start) if finding]
        # Units that die after an absurd start die of it.
        return findings[::-1] if found and found.finding.kind != "exploding_gradient" else findings

    def _is_far_out(self) -> bool:
        """A function can fall a long way from an absurd start, and still be nowhere."""
        return progress(self._row) < POOR or bool(self._trial.setup.problem.function_form)

    def _too_high(self, has_mechanism: bool) -> list[Finding]:
        lower = self._cures.lower_rate()
        if self._row["stable"] or not lower:
            return []
        others = [] if has_mechanism else [*self._cures.clipping(), *self._cures.warm_up()]
        evidence = f"lr={number(self._trial.lr)} is too high: it fails, and a lower rate learns."
        return [Finding("rate", evidence, cures=best_first([*lower, *others]))]

    def _unlucky(self, mechanisms: Sequence[Finding]) -> list[Finding]:
        trial, row = self._focus
        unseeded = self._lab.seeded(trial.setup, 0)
        seeds = [
            (other.setup.seed, its_row)
            for other, its_row in self._case.own
            if other.lr == trial.lr and self._lab.seeded(other.setup, 0) is unseeded
        ]
        cures = [Cure({"seed": seed}, its_row) for seed, its_row in seeds]
        cures += [c for finding in mechanisms for c in finding.cures if "seed" in c.settings]
        is_stuck = row["outcome"] in (Outcome.PLATEAU, Outcome.COLLAPSED) and progress(row) < POOR
        if len(seeds) == 1 and is_stuck and not mechanisms:
            cures += self._cures.other_seeds()
        left = 1 - progress(row)
        lucky = [cure for cure in cures if left > 0.2 and 1 - progress(cure.row) < left / 5]
        if not lucky:
            return []
        evidence = (
            f"The seed decides: at this rate seed {trial.setup.seed} does not learn what seed "
            f"{lucky[0].settings['seed']} does."
        )
        return [Finding("unlucky_start", evidence, cures=(lucky[0],))]

    def _why_not_the_rate(self, cause: Finding, failure: Failure | None) -> str:
        rows = [row for _, row in self._case.every]
        if failure is None or self._row["stable"]:
            return ""
        if any("lr" in cure.settings and cure.works for cure in cause.cures):
            return ""
        if all(map(has_broken_down, rows)):
            steps = {row["non_finite_step"] for row in rows}
            if len(steps) > 1 or math.isnan(step := steps.pop()):
                return f"{_NOT_THE_RATE}: every rate fails."
            when = f"at step {step:,.0f}" if step else "before the first update"
            return f"{_NOT_THE_RATE}: every rate fails {when}."
        if cause.kind == "unsafe_arithmetic" and failure.was_well:
            return (
                f"{_NOT_THE_RATE}: at lr={number(self._trial.lr)} the loss falls from "
                f"{number(failure.losses[0])} to {number(failure.last_loss)}, until the very step "
                f"at which it fails ({failure.step:,})."
            )
        return "" if any(map(learns, rows)) else f"{_NOT_THE_RATE}: no rate learns."
