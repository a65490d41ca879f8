"""The settings that an answer can suggest, and the best of them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from gdbench import words
from gdbench.advice.lab import Lab
from gdbench.results.columns import Row
from gdbench.results.finding import Cure, Finding
from gdbench.results.record import Changes
from gdbench.search.groups import Group, Groups
from gdbench.search.policy import Standing
from gdbench.session.live import Session
from gdbench.trials import Trial

# A cure leads the answer if it is this many times better than the best rate without it.
_MUCH_BETTER = 3
# A cure that changes one of these minimizes another loss, or asks another question.
_OTHER_GOAL = {"l2", "reduction", "tol"}


@dataclass(frozen=True)
class Option:
    """A setting that has been run.

    Attributes:
        rows: its results, one for each seed.
        label: the optimizer, with the settings that tell it from the sweep's others.
        group: where it is in the sweep; None if it was run beside it.
        changes: what it changes in the problem as that was given.
        checks: the longer runs that confirmed it.
    """

    trial: Trial
    rows: list[Row]
    label: str
    group: Group | None = None
    changes: Changes = field(default_factory=dict)
    checks: Sequence[Row] = ()

    @property
    def named(self) -> str:
        """Such as "adam at lr=0.01"."""
        digits = self.group.rates.digits if self.group else 3
        return f"{self.label} at lr={words.number(self.trial.lr, digits)}"


def label_of(group: Group, groups: Sequence[Group]) -> str:
    """The optimizer, with the settings that tell a group from the problem's other groups."""
    own = [
        words.setting(key, value)
        for key, value in group.where.items()
        if key not in ("optimizer", "iterations")
        and len({repr(other.where[key]) for other in groups}) > 1
        and not (key.startswith("optimizer.") and not words.cell(value))
    ]
    return str(group.where["optimizer"]) + (f" ({', '.join(own)})" if own else "")


def standings(options: Sequence[Option]) -> list[Standing]:
    """How each did. One whose updates take several gradients is cut to the others' count."""
    rows = [option.rows[0] for option in options]
    least = min(row["gradient_evaluations"] / row["iterations"] for row in rows)
    return [Standing.of(option.rows, least * option.trial.iterations) for option in options]


def ranked_options(session: Session, table: Groups, groups: Sequence[Group]) -> list[Option]:
    """Each group's recommended rate, the best first. Only the longest budget counts."""
    options = []
    for group in groups:
        if group.recommended is not None and group.is_longest:
            places = table.seeds_of(group, group.recommended)
            rows = [session.rows[place] for place in places]
            options.append(Option(session.trials[places[0]], rows, label_of(group, groups), group))
    if not options:
        return []
    found = standings(options)

    def compare(one: int, other: int) -> int:
        return found[other].beats(found[one]) - found[one].beats(found[other])

    return [options[i] for i in sorted(range(len(options)), key=functools.cmp_to_key(compare))]


def best_option(session: Session, table: Groups, groups: Sequence[Group]) -> Option | None:
    """The first of `ranked_options`."""
    return next(iter(ranked_options(session, table, groups)), None)


def is_better(option: Option, other: Option | None, factor: float) -> bool:
    """Whether one option beats another by this factor."""
    if other is None:
        return True
    mine, theirs = standings([option, other])
    return mine.beats(theirs, factor)


def proven(
    lab: Lab, trial: Trial, seeds: Sequence[int], changes: Changes, confirm: bool
) -> Option | None:
    """A trial from beside the sweep, run on the user's seeds; at a lower rate if that fails."""
    setups = dict.fromkeys(lab.seeded(trial.setup, seed) for seed in seeds)
    study = lab.study(trial, [setup.seed for setup in setups], [trial.lr])
    search = study.search
    lab.drive([(study, search.step_down())], keep=False)
    if confirm:
        lab.drive([(study, search.confirm(lab.fresh_seeds(study)))], keep=False)
    if (rate := search.recommended) is None:
        return None
    rows = [search.rows[rate, seed] for seed in search.seeds]
    label = str(trial.setup.columns["optimizer"])
    checks = search.checks.get(rate, ())
    return Option(lab.trial_of(rows[0]), rows, label, None, changes, checks)


def _with_cure(lab: Lab, cure: Cure, given: Option | None) -> Option:
    """The cure's own run; on a built-in model, its best rate, with the best optimizer too."""
    changes = {key: value for key, value in cure.settings.items() if key not in ("lr", "optimizer")}
    trial = lab.trial_of(cure.row)
    best = Option(trial, [cure.row], "", None, changes)
    if trial.setup.problem.is_users_code:
        return best
    trials = [trial]
    if given and "scale" in changes:
        trials.append(lab.vary(given.trial, dict(changes)))
    for tuned in filter(None, map(lab.tune, trials)):
        other = Option(tuned.trial, [tuned.row], "", None, changes)
        best = other if is_better(other, best, 1) else best
    return best


def leading_cure(
    lab: Lab,
    findings: Sequence[Finding],
    given: Option | None,
    budget: int,
    seeds: Sequence[int],
    confirm: bool,
) -> Option | None:
    """The cure to open the answer with: one that does much better than the best `given` setting.

    The likelier cause's cure gives way only to one that ends at a much lower loss.
    """
    best = None
    for cure in (cure for finding in findings for cure in finding.cures):
        if not (cure.works and cure.settings) or _OTHER_GOAL & set(cure.settings):
            continue
        if "seed" in cure.settings and len(seeds) > 1:
            continue  # Luck is no advice for several seeds; the answer counts those that learn.
        if best and not Standing.of([cure.row]).ends_lower(Standing.of(best.rows), _MUCH_BETTER):
            continue
        if is_better(option := _with_cure(lab, cure, given), given, _MUCH_BETTER):
            whole = option.trial.setup.trial(option.trial.lr, budget)
            own_seeds = [whole.setup.seed] if "seed" in cure.settings else seeds
            found = proven(lab, whole, own_seeds, option.changes, confirm)
            best = found if found and is_better(found, given, _MUCH_BETTER) else best
    return best
