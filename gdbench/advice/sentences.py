"""What an answer says: what to do, what became of the user's rate, and how much room there is."""

import math
from collections.abc import Iterator, Sequence

from gdbench import words
from gdbench.advice import options
from gdbench.advice.evidence import seed_split
from gdbench.advice.lab import QUICK_WORK, Lab
from gdbench.advice.options import Option
from gdbench.engines.blocks import step_work
from gdbench.kernels.layout import Array
from gdbench.report import causes, phrases
from gdbench.results.columns import LimitKind, Outcome, Row
from gdbench.results.finding import Finding
from gdbench.search import policy
from gdbench.search.groups import Group
from gdbench.words import number

_ACTIONS = {
    "scale=standard": "Standardize the columns",
    "scale=orthogonal": "Make the columns uncorrelated",
}


def _in_full(option: Option) -> str:
    """Such as "adam at lr=0.01 with scale=standard"."""
    change = causes.spelled(option.changes)
    return f"{option.named} with {change}" if change else option.named


def headline(option: Option) -> str:
    """The thing to do."""
    change = causes.spelled(option.changes)
    action = f"{_ACTIONS[change]} ({change})" if change in _ACTIONS else f"Set {change}"
    use = f"{action} and use {option.named}" if change else f"Use {option.named}"
    speed = phrases.converged(option.rows)
    return f"{use}: it {speed}." if speed else f"{use}."


def code_first(finding: Finding) -> str:
    """Opens an answer whose rate is the best only for code that has a fault."""
    place = f" at {finding.where}" if finding.where else ""
    return f"First fix the code{place}. {finding.remedy} What follows is for the code as it is."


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
    place = f", {share} the {name} of {number(bound)}," if 0 < ratio < math.inf else ""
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
    yield f"{option.label} is stable {stable}{ending}{theory}."
    if rates.is_complete.mean() < 0.5:
        yield "Most rates were run on one seed only."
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


def outlook(lab: Lab, option: Option) -> Iterator[str]:
    """How many steps a trial that has not converged needs, where its optimum is known."""
    trial, row = option.trial, option.rows[0]
    setup = trial.setup
    is_plain = setup.schedule.is_constant and not setup.noisy and setup.problem.convex
    if not is_plain or row["outcome"] != Outcome.SLOW:
        return
    if (longer := int(QUICK_WORK / step_work(trial))) > 2 * trial.iterations:
        row = lab.run(setup.trial(trial.lr, longer))
    name = _in_full(option)
    if row["outcome"] == Outcome.CONVERGED:
        yield f"Run for longer, {name} converges at step {row['steps_to_tol']:,.0f}."
    elif row["iterations"] > trial.iterations:
        yield f"After {row['iterations']:,} steps, {name} has still not converged."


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
    return f"The fit of {_in_full(option)}, in the original units: {listed(weights)}.{optimum}"
