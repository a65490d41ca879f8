"""An answer for each problem: what to use, what became of the user's own setting, and why."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from gdbench import words
from gdbench.advice import sentences
from gdbench.advice.data_causes import data_causes
from gdbench.advice.lab import Finding, Lab, Result, result
from gdbench.advice.run_causes import run_causes
from gdbench.plan import spelling
from gdbench.problems.builtin.supervised import Supervised
from gdbench.report.summary import Group, Summary
from gdbench.results.columns import Outcome
from gdbench.session.record import longest_budgets, problems_of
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


class _Choice(NamedTuple):
    sentences: list[str]
    result: Result | None = None


class _Answer:
    def __init__(
        self, lab: Lab, summary: Summary, groups: list[Group], asked: Collection[Trial]
    ) -> None:
        self._lab, self._groups, self._summary = lab, groups, summary
        self._trials, self._rows = lab.session.trials, lab.session.rows
        self._first = self._trials[groups[0].rows[0]]
        self._own = list(self._own_settings(asked))

    def _own_settings(self, asked: Collection[Trial]) -> Iterator[tuple[Group, int]]:
        """A handful of rates are settings to explain; more are a grid."""
        found = [
            (g, [row for row in g.rates.row if self._trials[row] in asked])
            for g in longest_budgets(self._lab.session, self._groups)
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

    def _result(self, place: int) -> Result:
        return self._trials[place], self._rows[place]

    def write(self, title: str, examine: bool) -> dict[str, Any]:
        text = [
            sentences.explain(self._label(group), *self._result(place), group.edge.get("lr"))
            for group, place in self._own
        ]
        best = best_group(self._groups)
        choice = (examine and self._beside_the_sweep(best)) or self._in_the_sweep(best)
        answer = {
            "title": title,
            "description": self._first.setup.problem.describe(),
            "sentences": text + choice.sentences,
            "details": [],
            "charts": [],
            "findings": [
                finding._asdict() | {"where": None, "cure": None}
                for finding in self._findings(choice)
            ]
            if examine
            else [],
        }
        if choice.result is None:
            return answer | {"code": [], "fit": "", "recommended": None}
        trial, row = choice.result
        if examine and row["outcome"] != Outcome.CONVERGED:
            answer["sentences"] = [
                *text,
                *choice.sentences,
                *sentences.steps_needed(self._lab, trial, row),
            ]
        code = (
            spelling.repeat(trial, self._lab.session.planner.outline),
            sentences.torch_line(trial),
        )
        return answer | {
            "code": list(filter(None, code)),
            "fit": sentences.fit(trial, row),
            "recommended": trial.setup.columns | {"lr": trial.lr, "iterations": trial.iterations},
        }

    def _findings(self, choice: _Choice) -> list[Finding]:
        """The data is examined through the user's own setting, or one that feels its curvature."""
        own = [self._result(place) for _, place in self._own]
        noticed = [*own, *([choice.result] if choice.result else [])]
        every = [self._result(place) for group in self._groups for place in group.rows]
        with_limit = [(trial, row) for trial, row in every if trial.setup.limit.kind]
        focus, _ = (own or with_limit or noticed or every)[0]
        return [*data_causes(self._lab, focus), *run_causes(self._lab, noticed + every, noticed)]

    def _beside_the_sweep(self, best: Group | None) -> _Choice | None:
        """A better rate, for a sweep that has none to recommend or tried only the user's own."""
        only_own = len(self._groups) == 1 and len(self._own) == len(self._groups[0].rates.lr)
        if not isinstance(self._first.setup.problem, Supervised) or (best and not only_own):
            return None
        tuned = self._lab.tune(self._first)
        if not tuned or not tuned.beats(best.rates.pace(best.recommended or 0) if best else None):
            return None
        trial = tuned.trial.setup.trial(tuned.trial.lr, self._first.iterations)
        row = self._lab.run(trial)
        sentence = (
            f"Use {self._label(self._groups[0])} at lr={words.number(trial.lr)} instead: "
            f"in a run beside this sweep it {result(row)}."
        )
        return _Choice([sentence], (trial, row)) if row["stable"] else None

    def _in_the_sweep(self, best: Group | None) -> _Choice:
        if best is None or best.recommended is None:
            any_stable = any(group.rates.stable.any() for group in self._groups)
            lack = (
                "No stable rate has a stable one above it" if any_stable else "No rate was stable"
            )
            return _Choice([f"{lack}, so none is recommended. `gdbench advise` searches for one."])
        trial, row = self._result(best.rates.row[best.recommended])
        seeds = len(self._summary.seeds_of(best, best.recommended))
        setting = f"{self._label(best)} at lr={words.number(trial.lr)}"
        how = result(row) + (f", and is stable on all {seeds} seeds" if seeds > 1 else "")
        advice = f"Use {setting}: it {how}."
        if row["outcome"] != Outcome.CONVERGED:
            outcomes = {self._rows[place]["outcome"] for g in self._groups for place in g.rows}
            nothing = "Nothing with a safe margin" if Outcome.CONVERGED in outcomes else "Nothing"
            advice = (
                f"{nothing} converges to tol={trial.setup.tol:g}. "
                f"Use {setting}, which comes closest: it {how}."
            )
        return _Choice([advice, sentences.margin(trial, row, best)], (trial, row))
