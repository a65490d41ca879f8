"""The cause of a run that ended in NaN, infinity or an exception, if it is not a blow-up."""

import math

import numpy as np

from gdbench import words
from gdbench.advice.diagnosis import arithmetic
from gdbench.advice.diagnosis.cures import SIXTEEN_BITS, Cures, best_first
from gdbench.advice.diagnosis.failure import Failure, find_failure
from gdbench.advice.diagnosis.focus import has_broken_down
from gdbench.advice.diagnosis.origin import Hazard, Origin, Stage
from gdbench.advice.diagnosis.places import finding_at
from gdbench.advice.diagnosis.start import overflowing_start
from gdbench.advice.lab import Lab, Result
from gdbench.results.columns import Row
from gdbench.results.finding import Cure, Finding
from gdbench.trials import Trial

# A lower rate must last this many budgets to count as a cure, and not as a delay.
_LONGER = 3
# Until this step, a failure may be a throw that the losses do not show yet.
_EARLY = 5
# No weights make these right or wrong: they follow from the data and the code.
_STRUCTURAL = (Hazard.ALL_MASKED, Hazard.MASK_IN_SUM, Hazard.MASK, Hazard.EMPTY)


def cause_of(lab: Lab, result: Result, failure: Failure, cures: Cures) -> Finding | None:
    """Bad data, a short batch, or an operation that failed while training was well."""
    trial, origin = result[0], failure.origin
    if finding := _batch_of_one(trial, failure, cures):
        return finding
    if origin is None:
        return None
    if origin.hazard in (Hazard.DATA, Hazard.LABEL):
        # A weight that is bad by now is a symptom of an earlier step.
        if origin.hazard is Hazard.DATA and origin.step and (origin.module or not origin.array):
            return None
        tried = [] if origin.in_batch else cures.without(origin.rows)
        finding = arithmetic.bad_data(origin)._replace(cures=tuple(tried))
        return finding._replace(remedy="") if tried and origin.hazard is Hazard.DATA else finding
    if origin.hazard in (Hazard.EXP, Hazard.OVERFLOW) and origin.step == 0:
        if finding := overflowing_start(lab, trial, cures):
            return finding
        if origin.hazard is Hazard.OVERFLOW:
            evidence = f"{arithmetic.what_happened(origin, failure)}, before any update."
            remedy = "Start from smaller weights, and scale the inputs to about 1."
            return finding_at(origin.place, "bad_start", evidence, remedy)
    if origin.stage is Stage.UPDATE and not origin.place:
        return _zero_over_zero(trial, origin, failure, cures)
    if not _is_to_blame(origin, failure, cures):
        return None
    # Where other rows fail next, these were only the first.
    tried = [cure for cure in cures.without(() if origin.in_batch else origin.rows) if cure.works]
    tried += _lasting_lower_rate(lab, failure, cures)
    return arithmetic.unsafe_arithmetic(origin, failure)._replace(cures=best_first(tried))


def past_the_budget(lab: Lab, trial: Trial, cures: Cures) -> Finding | None:
    """For a run that learns: an operation that fails at its rate once it has run for longer.

    The longer run is made only if a faster rate broke down while its loss was low.
    """
    faster = (row for other, row in cures.on_any_seed if other.lr > trial.lr)
    if not trial.setup.problem.is_users_code or not any(map(_broke_down_low, faster)):
        return None
    longer = trial.setup.trial(trial.lr, _LONGER * trial.iterations)
    row = lab.run(longer)
    failure = find_failure(longer, longer.iterations) if has_broken_down(row) else None
    if not (failure and failure.was_well and failure.origin and failure.origin.place):
        return None
    if failure.origin.hazard in (Hazard.OVERFLOW, Hazard.DATA, Hazard.LABEL):
        return None
    finding = arithmetic.unsafe_arithmetic(failure.origin, failure)
    when = f"The run reaches that step only if it goes on past its {trial.iterations:,} steps."
    return finding._replace(evidence=f"{finding.evidence} {when}")


def _broke_down_low(row: Row) -> bool:
    losses = row["curve_loss"][np.isfinite(row["curve_loss"])]
    return has_broken_down(row) and len(losses) > 1 and bool(losses[-1] < losses[0])


def _is_to_blame(origin: Origin, failure: Failure, cures: Cures) -> bool:
    if origin.hazard is Hazard.OVERFLOW:
        return False
    if origin.step == 0 or fails_alike(failure, cures):
        return True
    # Sound code keeps such an argument in its range, wherever the weights are thrown.
    if origin.hazard in (Hazard.LOG, Hazard.ROOT, Hazard.DOMAIN) and origin.value is not None:
        return True
    if origin.hazard in _STRUCTURAL and not _has_blown_up(failure):
        return True
    if failure.step < _EARLY:
        return not _has_blown_up(failure) and not cures.lower_rate()
    return failure.was_well


def _has_blown_up(failure: Failure) -> bool:
    return any(failure.last_loss - start > 3 * abs(start) for start in failure.losses[:1])


def fails_alike(failure: Failure, cures: Cures) -> bool:
    """Whether the lowest rate, which is far lower than the highest, fails no later than this."""
    rates = sorted(cures.other_rates, key=lambda result: result[0].lr)
    if not rates or rates[-1][0].lr < 100 * rates[0][0].lr:
        return False
    return bool(rates[0][1]["non_finite_step"] <= failure.step)


def _lasting_lower_rate(lab: Lab, failure: Failure, cures: Cures) -> list[Cure]:
    """A lower rate works only if it gets as far as the failing one did, and lasts."""
    for cure in cures.lower_rate():
        trial = lab.trial_of(cure.row)
        longer = lab.run(trial.setup.trial(trial.lr, _LONGER * trial.iterations))
        if not longer["stable"]:
            return [Cure(cure.settings, longer, False, "in a longer run")]
        if cure.row["final_loss"] <= min(filter(math.isfinite, failure.losses), default=math.inf):
            return [cure]
    return []


def _zero_over_zero(trial: Trial, origin: Origin, failure: Failure, cures: Cures) -> Finding | None:
    if trial.setup.hyperparameters.get("eps") != 0:
        return None
    evidence = (
        f"With eps=0 the optimizer divides by 0: {arithmetic.what_happened(origin, failure)}."
    )
    return Finding("zero_over_zero", evidence, cures=tuple(cures.larger_eps()))


def _batch_of_one(trial: Trial, failure: Failure, cures: Cures) -> Finding | None:
    """BatchNorm raises an exception on one row, and a standard deviation is NaN."""
    if failure.batch_size != 1 or trial.setup.batch == 1 or not failure.step:
        return None
    origin = failure.origin
    if not (origin.hazard is Hazard.EMPTY if origin else "1 value" in str(failure.error)):
        return None
    what = "a statistic over the batch" if origin else "BatchNorm"
    kind, place = ("unsafe_arithmetic", origin.place) if origin else ("bad_data", None)
    evidence = f"the batch of step {failure.step:,} has one row, and {what} needs more."
    if not trial.setup.batch:
        remedy = "Leave the last batch out, as with DataLoader(drop_last=True)."
        return finding_at(place, kind, evidence, remedy)
    left = words.count(trial.setup.problem.rows, "row")
    evidence += f" Batches of {trial.setup.batch:,} leave one over from {left}."
    return finding_at(place, kind, evidence)._replace(cures=tuple(cures.full_batches()))


def _only_starts_in_32_bits(failure: Failure | None, wider: Cure) -> bool:
    return failure is not None and not failure.step and math.isfinite(wider.row["start_loss"])


def precision(trial: Trial, failure: Failure | None, cures: Cures) -> Finding | None:
    """A run that fails in 16 bits, or does not learn in them, and does well in 32."""
    origin, tried = failure.origin if failure else None, cures.more_bits()
    what = arithmetic.what_happened(origin, failure) if origin and failure else ""
    if tried and (tried[0].works or _only_starts_in_32_bits(failure, tried[0])):
        narrow = trial.setup.dtype if trial.setup.dtype in SIXTEEN_BITS else trial.setup.autocast
        evidence = f"{what}. That happens in {narrow}, and not in 32 bits."
        if not what:
            evidence = f"it does not learn in {narrow}, and does in 32 bits."
        if origin and origin.stage is Stage.UPDATE:
            eps = cures.larger_eps()
            tried += eps
            if eps and origin.hazard is Hazard.DIVISION and narrow == "float16":
                evidence += " The optimizer's eps rounds to 0 in float16."
        return finding_at(origin.place if origin else None, "precision", evidence)._replace(
            cures=best_first(tried)
        )
    # Where the code chooses its own types, no run in 32 bits can be made.
    if tried or not (origin and failure and origin.dtype == "float16") or _has_blown_up(failure):
        return None
    if origin.hazard is Hazard.OVERFLOW or origin.stage is Stage.UPDATE:
        evidence = f"{what}. That is in float16, which holds only 6e-08 to 65,504."
        remedy = "Keep the weights in float32, and use bfloat16 if 16 bits are needed."
        return finding_at(origin.place, "precision", evidence, remedy)
    return None
