"""What an answer says: what to do, the evidence for it, and how much room there is."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gdbench import words
from gdbench.advice import options
from gdbench.advice.inquiry import Inquiry, Subject
from gdbench.advice.lab import QUICK_WORK, Lab
from gdbench.advice.options import Option
from gdbench.engines.blocks import step_work
from gdbench.kernels.layout import Array
from gdbench.problems.builtin.supervised import LOSS_NAMES
from gdbench.report import causes, phrases
from gdbench.results.columns import LimitKind, Outcome, Row
from gdbench.search import policy
from gdbench.search.groups import Group
from gdbench.search.rates import columns_of, learned
from gdbench.trials import Trial
from gdbench.words import number

_ACTIONS = {
    "scale=standard": "Standardize the columns",
    "scale=orthogonal": "Make the columns uncorrelated",
}
# A seed that gains less than this share of the best seed's gain has not learned what that one has.
_MOST_OF_THE_GAIN = 0.8


def headline(option: Option) -> str:
    """The thing to do."""
    change = causes.spelled(option.changes)
    action = f"{_ACTIONS[change]} ({change})" if change in _ACTIONS else f"Set {change}"
    use = f"{action} and use {option.named}" if change else f"Use {option.named}"
    speed = phrases.converged(option.rows)
    return f"{use}: it {speed}." if speed else f"{use}."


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
    if (
        table
        and LOSS_NAMES[table.model.loss] == "squared error"
        and not table.l2
        and table.constant_loss > 0
    ):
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


def seed_split(rows: Sequence[Row]) -> str | None:
    """How many seeds learn, if only some do."""
    learns = learned(columns_of(rows), np.arange(len(rows)))
    losses = np.array([row["final_loss"] for row in rows])
    if not learns.any():
        return None
    gains = np.fmin(rows[0]["start_loss"], rows[0]["constant_loss"]) - losses
    if (best := gains[learns].max()) > 0 and math.isnan(rows[0]["optimum_loss"]):
        learns &= gains >= _MOST_OF_THE_GAIN * best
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
        "The" if phrases.converged(rows) else f"In {words.count(first['iterations'], 'step')} the"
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
    steps, held = words.count(checks[0]["iterations"], "step"), sum(r["stable"] for r in checks)
    if checks[0]["seed"] in {row["seed"] for row in option.rows}:
        return f"for {steps} too"
    share = "" if held == len(checks) else f"{held} of "
    return f"for {steps} on {share}{words.count(len(checks), 'fresh seed')}"


def second_best(given: Option, cure: Option) -> str:
    """The best rate for the problem as it was given."""
    change = causes.spelled(cure.changes) or cure.label
    return f"Without {change}, use {given.named}: it {phrases.result(given.rows)}."


def own_rate(label: str, group: Group, index: int, rows: Sequence[Row]) -> str:
    """What became of a rate that the user gave, and where it lies against the limit or the edge."""
    (bound, kind), edge = group.rates.limit, group.edge["lr"]
    name = phrases.LIMIT_NAMES[kind] if kind else "edge"
    if edge and kind is not LimitKind.EXACT:
        bound, name = edge, "edge"
    ratio = group.rates.lr[index] / bound
    digits = words.digits_to_part(ratio, 1, 2)
    share = f"{number(ratio, digits)} times" if ratio >= 1 else f"{number(100 * ratio, digits)}% of"
    place = f", {share} the {name} of {number(bound)}," if ratio > 0 else ""
    told = f"Your {label} at lr={group.rates.shown(index)}{place} {phrases.result(rows)}."
    return f"{told} {split}" if (split := seed_split(rows)) else told


def ranges(option: Option, table: Sequence[Row]) -> Iterator[str]:
    """Where the option's optimizer is stable, and which rates do nearly as well."""
    group = option.group
    assert group and group.rates.main_interval
    rates, (first, last), above = group.rates, group.rates.main_interval, group.rates.first_unstable
    stable = f"from {rates.shown(first, last)}" if first < last else f"at {rates.shown(last)}"
    ending = ", the largest rate tried"
    if above is not None:
        failing = [table[row] for row in group.rows if table[row]["lr"] == rates.lr[above]]
        crashes = any(row["outcome"] == Outcome.ERROR for row in failing)
        ending = f" and {'crashes' if crashes else 'fails'} at {rates.shown(above)}"
    elif group.edge["stable_up_to"] > rates.lr[last]:
        ending = f", and the search found no edge up to {number(group.edge['stable_up_to'])}"
    limit, kind = rates.limit
    theory = (
        f"; theory's {phrases.LIMIT_NAMES[kind]} is {number(limit, rates.digits)}" if kind else ""
    )
    yield f"As given, {option.label} is stable {stable}{ending}{theory}."
    if len(rates.intervals) > 1:
        yield "Some rates outside that range are stable too."
    assert group.recommended is not None
    good = policy.good(rates, group.edge, group.recommended)
    if good[0] < good[1]:
        yield f"Good rates: {rates.shown(*good)}."
    if refuted := group.edge.get("refuted"):
        yield f"lr={number(min(refuted), rates.digits)} failed in a longer run."


def ties(ranked: Sequence[Option]) -> Iterator[str]:
    """Names the settings whose results, over the seeds, overlap the best one's."""
    best, *others = options.standings(ranked)
    tied = [
        option.named for option, other in zip(ranked[1:], others, strict=True) if best.ties(other)
    ]
    if tied:
        reason = ": their ranges over the seeds overlap" if len(ranked[0].rows) > 1 else ""
        yield f"{ranked[0].label} is in a tie with {words.some(tied, 3)}{reason}."


def is_contradicted(trial: Trial, group: Group) -> bool:
    """Whether a rate from beside the sweep lies above one that the sweep saw fail after success."""
    rates = group.rates
    above = rates.first_unstable
    return bool(rates.main_interval and above is not None and rates.lr[above] <= trial.lr)


def why_no_rate(inquiry: Inquiry, subject: Subject) -> Iterator[str]:
    """The opening of an answer that recommends nothing."""
    groups = [group for group in subject.groups if group.is_longest]
    rows = [inquiry.session.rows[row] for group in groups for row in group.rows]
    learning = [(g, int(i)) for g in groups for i in np.flatnonzero(g.rates.learns)]
    if learning:
        yield from _almost(inquiry, subject, learning)
    elif all(row["outcome"] == Outcome.ERROR for row in rows):
        yield f"Every trial crashed, so no rate is recommended. The first: {rows[0]['error']}"
    elif stable := [row for row in rows if row["stable"]]:
        best = min(stable, key=lambda row: row["final_loss"])
        constant = best["constant_loss"]
        against = f"; a constant prediction has {number(constant)}" if constant > 0 else ""
        yield (
            "Nothing learns, so no rate is recommended. The best stable trial, "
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
        lack = f"the {words.count(len(refuted), 'rate')} put to a longer run all failed it"
    elif inquiry.is_cut_short:
        lack = "there was no time to run one on every seed"
    else:
        lack = "each one that learns is too near to one that fails, or above it"
    yield f"No rate is recommended: {lack}. The best, {name}, {phrases.result(rows)}."


def outlook(lab: Lab, option: Option) -> Iterator[str]:
    """How many steps a trial that has not converged needs, where its optimum is known."""
    trial, row = option.trial, option.rows[0]
    setup = trial.setup
    is_plain = setup.schedule.is_constant and not setup.noisy and setup.problem.convex
    if not is_plain or row["outcome"] != Outcome.SLOW:
        return
    if (longer := int(QUICK_WORK / step_work(trial))) > 2 * trial.iterations:
        row = lab.run(setup.trial(trial.lr, longer))
    if math.isfinite(row["first_tol_step"]):
        yield f"A longer run gets to the least loss at step {row['first_tol_step']:,.0f}."
    elif row["iterations"] > trial.iterations:
        yield f"After {row['iterations']:,} steps it has still not converged."


def fit(option: Option) -> str:
    """The weights of a linear fit in the data's own units, beside the optimum's."""
    table, weights = option.trial.setup.problem.table_form, option.rows[0]["weights"]
    if not table or not 0 < len(weights) == len(table.weight_names):
        return ""

    def listed(values: Array) -> str:
        named = table.design.in_original_units(values).items()
        return words.some([f"{name} {number(value, 5)}" for name, value in named], 30)

    best = table.optimum.weights
    optimum = f" The optimum: {listed(best)}." if best is not None else ""
    return f"Its fit in the original units: {listed(weights)}.{optimum}"
