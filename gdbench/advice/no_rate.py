"""Says why an answer recommends nothing."""

from collections.abc import Iterator

import numpy as np

from gdbench import words
from gdbench.advice import options
from gdbench.advice.evidence import seed_split
from gdbench.advice.inquiry import Inquiry, Subject
from gdbench.facts import Noise
from gdbench.report import phrases
from gdbench.results.columns import Outcome, Row
from gdbench.search.groups import Group
from gdbench.search.rates import UNDER_CONSTANT
from gdbench.words import number


def why_no_rate(inquiry: Inquiry, subject: Subject) -> Iterator[str]:
    """The opening of an answer that recommends nothing."""
    groups = [group for group in subject.groups if group.is_longest]
    rows = [inquiry.session.rows[row] for group in groups for row in group.rows]
    learning = [(g, int(i)) for g in groups for i in np.flatnonzero(g.rates.learns)]
    if learning:
        yield from _almost(inquiry, subject, learning)
    elif all(row["outcome"] == Outcome.ERROR for row in rows):
        yield f"Every trial crashed, so no rate is recommended. The first: {rows[0]['error']}"
    elif inquiry.is_cut_short:
        tried = words.count(len(rows), "trial")
        yield f"No rate is recommended: there was time for {tried} only, and nothing learned yet."
    elif any(row["steps_to_tol"] == 0 for row in rows):
        loss, constant = rows[0]["start_loss"], rows[0]["constant_loss"]
        is_linear = inquiry.first_trial(subject).setup.problem.convex
        beyond = (
            " No linear model beats a constant here: try model=mlp."
            if is_linear and loss > 0.999 * constant
            else ""
        )
        yield (
            f"Nothing learns, so no rate is recommended: the loss of {number(loss)} at the start "
            f"is already the least.{beyond}"
        )
        return
    elif stable := [row for row in rows if row["stable"]]:
        best = min(stable, key=lambda row: row["final_loss"])
        constant = best["constant_loss"]
        against = f"; a constant prediction has {number(constant)}" if constant > 0 else ""
        is_lower = best["final_loss"] < UNDER_CONSTANT * np.fmin(best["start_loss"], constant)
        is_unsure = is_lower and inquiry.first_trial(subject).setup.noise is not Noise.NONE
        opening = "No gain stands out from the noise" if is_unsure else "Nothing learns"
        yield (
            f"{opening}, so no rate is recommended. The best stable trial, "
            f"{best['optimizer']} at lr={number(best['lr'])}, {phrases.result([best])}{against}."
        )
    else:
        yield "No rate was stable and nothing learns, so no rate is recommended."
    if not inquiry.searching:
        yield "`gdbench advise` with the same settings tries more rates, and looks for the cause."


def _almost(inquiry: Inquiry, subject: Subject, learning: list[tuple[Group, int]]) -> Iterator[str]:
    """Some rates learn, but none has room above it, holds for longer, or suits every seed."""

    def rows_of(place: tuple[Group, int]) -> list[Row]:
        return [row for _, row in inquiry.results(*place)]

    def merit(place: tuple[Group, int]) -> tuple[int, float]:
        losses = [row["final_loss"] for row in rows_of(place) if row["stable"]]
        return -len(losses), float(np.median(losses))

    group, index = min(learning, key=merit)
    rows = rows_of((group, index))
    name = f"{options.label_of(group, subject.groups)} at lr={group.rates.shown(index)}"
    if split := seed_split(rows):
        yield f"No rate works on every seed, so none is recommended. With {name}, {split}"
        return
    if refuted := group.edge.get("refuted"):
        lack = f"each one that was run for longer failed there, down to {number(min(refuted))}"
    elif inquiry.is_cut_short:
        lack = "there was no time to run one on every seed"
    else:
        lack = "each one that learns is too near to one that fails, or above it"
    yield f"No rate is recommended: {lack}. The best, {name}, {phrases.result(rows)}."
