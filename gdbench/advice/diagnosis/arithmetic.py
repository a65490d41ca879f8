"""Puts the origin of a bad value into words."""

import math

from gdbench import words
from gdbench.advice.diagnosis.failure import Failure
from gdbench.advice.diagnosis.origin import Hazard, Origin, Stage
from gdbench.advice.diagnosis.places import finding_at
from gdbench.results.finding import Finding

# What went wrong in the forward pass, what in the backward pass, and what to write.
_WORDS = {
    Hazard.LOG: (
        "a log is not finite at 0 or below",
        "a log's slope is not finite at 0",
        "Compute the loss from logits (log_softmax, logsigmoid, logaddexp), or keep the log's "
        "argument above a small number.",
    ),
    Hazard.ROOT: (
        "a root or a fractional power is not defined below 0",
        "a root has no slope at 0",
        "Keep the root's argument above a small number, such as 1e-12.",
    ),
    Hazard.DIVISION: (
        "a division by 0 is not finite",
        "a quotient's slope is not finite where the divisor is near 0",
        "Add a small number to the divisor.",
    ),
    Hazard.EXP: (
        "an exponential overflows",
        "an exponential's slope overflows",
        "Subtract the largest value first, use logsumexp or softplus, or limit the argument.",
    ),
    Hazard.DOMAIN: (
        "the function is finite only inside -1 to 1",
        "the function has no slope at -1 or 1",
        "Clamp its argument a little inside its range.",
    ),
    Hazard.EMPTY: (
        "it averages over too few values, which is 0/0",
        "the spread of equal values has no slope",
        "Handle the case in which nothing is selected, or all values are equal.",
    ),
    Hazard.MASK: (
        "the infinity written here reaches the loss",
        "the infinity written here reaches the gradient",
        "Mask with a large finite number, and check that no target is masked.",
    ),
    Hazard.ALL_MASKED: (
        "every position is masked, and a softmax over nothing is 0/0",
        "every position is masked, and a softmax over nothing has no slope",
        "Leave at least one position unmasked in each row.",
    ),
    Hazard.MASK_IN_SUM: (
        "a mask's infinity meets 0 or another infinity, which gives NaN",
        "a mask's infinity meets 0 in the gradient, which gives NaN",
        "Mask with a large finite number, and leave at least one position unmasked in each row.",
    ),
}


def rows_in_words(rows: tuple[int, ...]) -> str:
    """Such as "row 5", or "rows 3, 8 and 12 more"."""
    return f"row {rows[0]}" if len(rows) == 1 else f"rows {words.some([*map(str, rows)], 4)}"


def _value(origin: Origin) -> str:
    assert origin.value is not None
    if origin.value == 0:
        return "exactly 0"
    digits = 8 if origin.hazard in (Hazard.DOMAIN, Hazard.LABEL) else 3
    return "NaN" if math.isnan(origin.value) else words.number(origin.value, digits)


def _when(origin: Origin, failure: Failure) -> str:
    stage = {Stage.BACKWARD: "the backward pass", Stage.UPDATE: "the update"}.get(origin.stage)
    if failure.in_evaluation:
        stage = "the evaluation"
    when = f"in {stage} of step {origin.step:,}" if stage else f"at step {origin.step:,}"
    return f"{when}, in {origin.module}" if origin.module else when


def what_happened(origin: Origin, failure: Failure) -> str:
    """The operation that failed and when, as a clause."""
    return f"the operation {origin.operation} gives infinity or NaN {_when(origin, failure)}"


def unsafe_arithmetic(origin: Origin, failure: Failure) -> Finding:
    """An operation that failed on ordinary numbers."""
    forward, backward, remedy = _WORDS.get(origin.hazard, ("", "", "Guard its arguments."))
    reason = backward if origin.stage is Stage.BACKWARD else forward
    if origin.hazard is Hazard.ROOT and origin.value == 0 and origin.stage is not Stage.BACKWARD:
        reason = "one over a root is not finite at 0"
    reason = reason or f"{origin.operation or 'it'} has no finite value there"
    rows = rows_in_words(origin.rows) if origin.rows else ""
    if rows and origin.in_batch:
        rows += " of the batch"
    if origin.value is not None and origin.hazard not in (Hazard.EMPTY, Hazard.OVERFLOW):
        operand = "divisor" if origin.hazard is Hazard.DIVISION else "argument"
        cause = f"the {operand} is {_value(origin)}{f' in {rows}' if rows else ''}, and {reason}"
    else:
        cause = f"in {rows}, {reason}" if rows else reason
    evidence = f"{cause} ({_when(origin, failure)})."
    return finding_at(origin.place, "unsafe_arithmetic", evidence, remedy)


def bad_data(origin: Origin) -> Finding:
    """A NaN, an infinity or a label out of range that was given to the code."""
    holder = origin.array or (f"a weight of {origin.module}" if origin.module else "a tensor")
    if origin.hazard is Hazard.LABEL:
        holder = origin.array or "the batch"
    found = f"{holder} holds {_value(origin)}"
    if origin.rows:
        found += f" in {rows_in_words(origin.rows[:1])}"
        if len(origin.rows) > 1:
            found += f" (and a bad value in {words.count(len(origin.rows) - 1, 'more row')})"
    if origin.in_batch or not origin.array:
        found += f", at step {origin.step:,}"
    if origin.hazard is Hazard.DATA:
        return Finding("bad_data", f"Bad data: {found}.", remedy="Drop or fill in those values.")
    taker = "the embedding" if origin.operation == "embedding" else "the loss"
    evidence = f"a label is out of range: {found}, and {taker} takes 0 to {origin.highest:,}."
    remedy = "Number the labels from 0, or make the layer wide enough for them."
    return finding_at(origin.place, "bad_data", evidence, remedy)
