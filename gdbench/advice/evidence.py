"""What the runs of a suggested setting showed, in losses, R² or accuracy."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gdbench import words
from gdbench.advice.options import Option
from gdbench.report import phrases
from gdbench.results.columns import Row
from gdbench.search.rates import columns_of, learned
from gdbench.words import number

# A seed is stuck if it has under this share of the best seed's gain, and so many times its loss.
_MOST_OF_THE_GAIN, _FAR_BEHIND = 0.8, 10


def _quality(option: Option) -> str:
    """R² or accuracy on the training rows, from the start to the end, where it is known."""
    setup, rows = option.trial.setup, option.rows
    table = setup.problem.table_form
    if table and table.classes and len(rows[0]["weights"]):
        weights = [table.start(setup.init, setup.seed), *(row["weights"] for row in rows)]
        start, *ends = table.evaluate(np.array(weights), "float64")[1]
        # At weights of 0 every class ties, and no row has a prediction.
        since = "" if setup.init == "zeros" else f"from {start:.0%} "
        return f", and the accuracy {since}to {np.mean(ends):.1%}"
    if table and table.has_squared_error and not table.l2 and table.constant_loss > 0:
        losses = [np.median([row[key] for row in rows]) for key in ("start_loss", "final_loss")]
        first, last = (number(round(1 - loss / table.constant_loss, 4)) for loss in losses)
        return f", and R² from {first} to {last}"
    return ""


def _held_out(rows: Sequence[Row]) -> Iterator[str]:
    loss = float(np.mean([row["validation_loss"] for row in rows]))
    accuracy = np.mean([row["validation_accuracy"] for row in rows])
    if math.isfinite(loss):
        share = f" and the accuracy {accuracy:.1%}" if math.isfinite(accuracy) else ""
        yield f"On held-out data the loss is {number(loss)}{share}."
        if loss >= (constant := rows[0]["constant_loss"]):
            yield f"That is no better than a constant's training loss of {number(constant)}."


def seed_split(rows: Sequence[Row]) -> str | None:
    """How many seeds learn, if only some do."""
    learns = learned(columns_of(rows), np.arange(len(rows)))
    losses = np.array([row["final_loss"] for row in rows])
    if not learns.any():
        return None
    gains = np.fmin(rows[0]["start_loss"], rows[0]["constant_loss"]) - losses
    if (best := gains[learns].max()) > 0 and math.isnan(rows[0]["optimum_loss"]):
        keeps_up = (gains >= _MOST_OF_THE_GAIN * best) & [row["stable"] for row in rows]
        learns = keeps_up | (learns & (losses < _FAR_BEHIND * abs(losses[learns].min())))
    if learns.all():
        return None
    others = losses[~learns]
    rest = f"end at {number(others.min())} or more" if np.isfinite(others).all() else "fail"
    return (
        f"{learns.sum()} of {len(rows)} seeds learn, and end at a loss of "
        f"{number(losses[learns].max())} or less; the others {rest}."
    )


def evidence(option: Option, searching: bool) -> Iterator[str]:
    """What the runs of an option showed."""
    rows, first = option.rows, option.rows[0]
    start = float(np.median([row["start_loss"] for row in rows]))
    moved = phrases.change(start, [row["final_loss"] for row in rows])
    within = (
        "The"
        if phrases.converged(rows)
        else f"In {words.count(phrases.steps_run(rows), 'step')} the"
    )
    yield f"{within} loss goes {moved}{_quality(option)}."
    if not phrases.converged(rows) and first["gap"] > 1e-3 and math.isfinite(first["optimum_loss"]):
        digits = words.digits_to_part(first["final_loss"], first["optimum_loss"])
        yield f"The least possible loss is {number(first['optimum_loss'], digits)}."
    yield from _held_out(rows)
    if split := seed_split(rows):
        yield split
    seeds = f"on all {len(rows)} seeds" if len(rows) > 1 and not split else ""
    if held := [part for part in (seeds, _confirmation(option)) if part]:
        yield f"It is stable {', and '.join(held)}."
    if searching and not option.checks:
        yield "There was no time to confirm it on a longer run or on other seeds."


def _confirmation(option: Option) -> str:
    if not (checks := option.checks):
        return ""
    length = phrases.steps_run(checks)
    steps, held = words.count(length, "step"), sum(row["stable"] for row in checks)
    if checks[0]["seed"] in {row["seed"] for row in option.rows}:
        return f"for {steps} too" if length > phrases.steps_run(option.rows) else ""
    share = "" if held == len(checks) else f"{held} of "
    return f"for {steps} on {share}{words.count(len(checks), 'fresh seed')}"
