"""An answer for each problem: what to use, what became of the user's own setting, and why."""

from collections.abc import Collection, Iterator
from typing import Any

from gdbench import words
from gdbench.advice import sentences
from gdbench.advice.data_causes import data_causes
from gdbench.advice.lab import Lab, result
from gdbench.advice.run_causes import run_causes
from gdbench.plan import spelling
from gdbench.problems.supervised import Supervised
from gdbench.records import Outcome, Row
from gdbench.report.summary import Group, Summary
from gdbench.session.record import problems_of
from gdbench.trials import Trial

# Findings take runs of their own, so a sweep over very many problems gets them for its first.
_MOST_ANSWERS, _MOST_EXAMINED = 200, 12
_FEW_RATES, _MOST_EXPLAINED = 3, 6


def best_group(groups: list[Group]) -> Group | None:
    """The one whose recommended rate converges in the fewest passes, or else comes closest."""

    def rank(group: Group) -> tuple[bool, float]:
        pace = group.rates.pace(group.recommended or 0)
        converged = pace.level == group.rates.levels[-1]
        return not converged, pace.steps * group.passes_per_step if converged else pace.gap

    return min((group for group in groups if group.recommended is not None), key=rank, default=None)


def answers(lab: Lab, summary: Summary, asked: Collection[Trial]) -> list[dict[str, Any]]:
    """`asked` are the trials whose rate the user gave."""
    problems = list(problems_of(summary).items())[:_MOST_ANSWERS]
    return [
        _Answer(lab, summary, [summary.groups[i] for i in groups], asked).write(
            title, place < _MOST_EXAMINED
        )
        for place, (title, groups) in enumerate(problems)
    ]


class _Answer:
    def __init__(
        self, lab: Lab, summary: Summary, groups: list[Group], asked: Collection[Trial]
    ) -> None:
        self._lab, self._groups, self._summary = lab, groups, summary
        self._trials, self._rows = lab.session.trials, lab.session.rows
        self._own = list(self._own_settings(asked))

    def _own_settings(self, asked: Collection[Trial]) -> Iterator[tuple[Group, int]]:
        """A handful of rates are settings to explain; more are a grid."""
        longest = {
            self._trials[g.rows[0]].setup: g
            for g in sorted(self._groups, key=lambda g: self._trials[g.rows[0]].iterations)
        }
        found = [
            (g, [row for row in g.rates.row if self._trials[row] in asked])
            for g in longest.values()
        ]
        if (
            all(len(rows) <= _FEW_RATES for _, rows in found)
            and sum(len(rows) for _, rows in found) <= _MOST_EXPLAINED
        ):
            yield from ((group, int(row)) for group, rows in found for row in rows)

    def _label(self, group: Group) -> str:
        """The optimizer, with the settings that tell it from this problem's other groups."""
        varying = [k for k in group.where if len({repr(g.where[k]) for g in self._groups}) > 1]
        own = [
            words.setting(k, group.where[k])
            for k in varying
            if k not in ("optimizer", "iterations")
        ]
        own = [
            text for text in own if not (text.startswith("optimizer.") and text.endswith("=none"))
        ]
        return str(group.where["optimizer"]) + (f" ({', '.join(own)})" if own else "")

    def write(self, title: str, examine: bool) -> dict[str, Any]:
        first = self._trials[self._groups[0].rows[0]]
        text = [
            sentences.explain(
                self._label(group), self._trials[row], self._rows[row], group.edge.get("lr")
            )
            for group, row in self._own
        ]
        noticed = [(self._trials[row], self._rows[row]) for _, row in self._own]
        chosen = self._choose(text, examine)
        code: list[str | None] = []
        if chosen:
            trial, row = chosen
            if examine and row["outcome"] != Outcome.CONVERGED:
                text += sentences.steps_needed(self._lab, trial, row)
            code = [
                spelling.repeat(trial, self._lab.session.planner.outline),
                sentences.torch_line(trial),
            ]
            noticed.append(chosen)
        findings = []
        if examine:
            results = [
                *noticed,
                *((self._trials[i], self._rows[i]) for g in self._groups for i in g.rows),
            ]
            sensitive = (
                t
                for t, _ in [*results[: len(self._own)], *results[len(noticed) :]]
                if t.setup.limit.kind
            )
            focus = noticed[0][0] if self._own else next(sensitive, results[0][0])
            findings = [*data_causes(self._lab, focus), *run_causes(self._lab, results, noticed)]
        return {
            "title": title,
            "description": first.setup.problem.describe(),
            "sentences": text,
            "code": list(filter(None, code)),
            "findings": [finding._asdict() for finding in findings],
            "fit": sentences.fit(*chosen) if chosen else "",
            "recommended": chosen[0].setup.columns
            | {"lr": chosen[0].lr, "iterations": chosen[0].iterations}
            if chosen
            else None,
        }

    def _choose(self, text: list[str], examine: bool) -> tuple[Trial, Row] | None:
        """The setting to recommend. Its sentences are added to `text`."""
        group = best_group(self._groups)
        first = self._trials[self._groups[0].rows[0]]
        only_own = len(self._own) == sum(len(g.rates.lr) for g in self._groups)
        can_look = examine and isinstance(first.setup.problem, Supervised)
        tuned = (
            self._lab.tune(first)
            if can_look and (group is None or (only_own and len(self._groups) == 1))
            else None
        )
        if tuned and tuned.beats(group.rates.pace(group.recommended or 0) if group else None):
            text.append(
                f"Use {self._label(self._groups[0])} at lr={words.number(tuned.trial.lr)} instead: "
                f"in a run beside this sweep it {result(tuned.row)}."
            )
            return tuned.trial, tuned.row
        if group is None or group.recommended is None:
            any_stable = any(g.rates.stable.any() for g in self._groups)
            lack = (
                "No stable rate has a stable one above it" if any_stable else "No rate was stable"
            )
            text.append(f"{lack}, so none is recommended. `gdbench advise` searches for one.")
            return None
        place = group.rates.row[group.recommended]
        trial, row = self._trials[place], self._rows[place]
        seeds = len(self._summary.seeds_of(group, group.recommended))
        setting = f"{self._label(group)} at lr={words.number(trial.lr)}"
        how = result(row) + (f", and is stable on all {seeds} seeds" if seeds > 1 else "")
        if row["outcome"] == Outcome.CONVERGED:
            text.append(f"Use {setting}: it {how}.")
        else:
            some = any(
                self._rows[i]["outcome"] == Outcome.CONVERGED for g in self._groups for i in g.rows
            )
            text.append(
                f"Nothing {'with a safe margin ' * some}converges to tol={trial.setup.tol:g}. "
                f"Use {setting}, which comes closest: it {how}."
            )
        text.append(sentences.margin(trial, row, group))
        return trial, row
