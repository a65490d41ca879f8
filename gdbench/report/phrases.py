"""How runs went, as the ends of sentences."""

import math
from collections.abc import Sequence

import numpy as np

from gdbench import words
from gdbench.results.columns import Instability, LimitKind, Outcome, Row
from gdbench.words import number

LIMIT_NAMES = {
    LimitKind.EXACT: "limit",
    LimitKind.MEAN_SQUARE: "mean-square limit",
    LimitKind.SAFE_BOUND: "safe bound",
}
# A loss that passed this was about to leave float32's range at least.
_HUGE = 1e30


def change(start: float, ends: Sequence[float]) -> str:
    """Such as "from 2.3 to 0.04", with enough digits to show a small change."""
    low, high = min(ends), max(ends)
    digits = words.digits_to_part(start, high)
    end = number(low, digits)
    if end != number(high, digits):
        end = f"between {end} and {number(high, digits)}"
    return f"from {number(start, digits)} to {end}"


def steps_run(rows: Sequence[Row]) -> int:
    """The fewest steps that these runs took. A user's loop may end before its budget."""
    return min(int(row["curve_steps"][-1]) if row["stable"] else row["iterations"] for row in rows)


def converged(rows: Sequence[Row]) -> str | None:
    """Such as "converges in 62 to 93 steps"; None unless every seed does."""
    if any(row["outcome"] != Outcome.CONVERGED for row in rows):
        return None
    steps = [row["steps_to_tol"] for row in rows]
    fewest = f"{min(steps):,.0f} to " if min(steps) < max(steps) else ""
    most = max(row["evaluations_to_tol"] for row in rows)
    cost = f", which take up to {most:,.0f} gradients" if most > 1.5 * max(steps) else ""
    return f"converges in {fewest}{words.count(max(steps), 'step')}{cost}"


def result(rows: Sequence[Row]) -> str:
    """What one setting did on its seeds, as a predicate."""
    if failed := [row for row in rows if not row["stable"]]:
        share = f" on {len(failed)} of {len(rows)} seeds" if len(failed) < len(rows) else ""
        return f"fails{share}: {fate(failed[0])}"
    start = float(np.median([row["start_loss"] for row in rows]))
    moved = change(start, [row["final_loss"] for row in rows])
    return converged(rows) or f"takes the loss {moved} in {words.count(steps_run(rows), 'step')}"


def _not_finite(row: Row) -> str:
    first, nan = row["non_finite_step"], row["nan_step"]
    what = "the weights are" if len(row["weights"]) else "the run is"
    weights = f"{what} NaN at step {nan:,.0f}"
    if first == nan:
        return weights
    has_overflowed = row["peak_loss"] > _HUGE or np.isposinf(row["curve_loss"]).any()
    event = "the loss overflows" if has_overflowed else "the run stops being finite"
    return f"{event} at step {first:,.0f}" + ("" if math.isnan(nan) else f" and {weights}")


def fate(row: Row) -> str:
    """Why an unstable run is so, as a clause."""
    moved = change(row["start_loss"], [row["final_loss"]])
    if row["unstable_because"] == Instability.PAST_LIMIT:
        return "it is past the limit, though this run is too short to show that it diverges"
    if row["unstable_because"] == Instability.OVERSHOOT:
        peak = change(row["start_loss"], [row["peak_loss"]])
        return f"the loss shoots up {peak} on the way"
    match row["outcome"]:
        case Outcome.ERROR:
            return f"it crashes with {row['error']}"
        case Outcome.NON_FINITE:
            return _not_finite(row)
        case Outcome.DIVERGING:
            return f"the loss goes {moved} and is still growing"
        case Outcome.COLLAPSED:
            return f"it stops learning, at a loss of {number(row['final_loss'])}"
        case Outcome.RELAPSED:
            return f"it settles, and then bursts out at step {row['relapse_step']:,.0f}"
        case Outcome.OSCILLATING:
            return f"the loss keeps bouncing far above its best of {number(row['best_loss'])}"
    return f"the loss rises {moved}"
