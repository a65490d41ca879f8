"""An answer for each problem: what to do, what became of the user's own setting, and why."""

import dataclasses
from collections.abc import Iterator

from gdbench import machine
from gdbench.advice import options, sentences
from gdbench.advice.case import Diagnosis
from gdbench.advice.data_causes import data_causes
from gdbench.advice.evidence import evidence
from gdbench.advice.inquiry import MOST_EXAMINED, Inquiry, Subject
from gdbench.advice.no_rate import why_no_rate
from gdbench.advice.options import Option
from gdbench.advice.run_causes import run_causes
from gdbench.advice.torch_lines import torch_lines
from gdbench.plan import spelling
from gdbench.report import causes
from gdbench.results.columns import Cell
from gdbench.results.finding import Finding
from gdbench.results.record import Answer, Chart
from gdbench.trials import Trial

_MOST_ANSWERS = 200


def answers(inquiry: Inquiry) -> list[Answer]:
    """One for each problem, once the inquiry has run."""
    subjects = enumerate(inquiry.subjects()[:_MOST_ANSWERS])
    return [_Writer(inquiry, subject).write(place < MOST_EXAMINED) for place, subject in subjects]


def _settings(trial: Trial) -> dict[str, Cell]:
    return trial.setup.columns | {"lr": trial.lr, "iterations": trial.iterations}


class _Writer:
    """Gathers what there is to say about one problem."""

    def __init__(self, inquiry: Inquiry, subject: Subject) -> None:
        self._inquiry, self._subject, self._lab = inquiry, subject, inquiry.lab
        self._diagnosis = inquiry.diagnoses.get(subject.title, Diagnosis())
        self._ranked = options.ranked_options(inquiry.session, inquiry.summary, subject.groups)
        longest = next(group for group in subject.groups if group.is_longest)
        self._like = inquiry.session.trials[longest.rows[0]]
        self._seeds = sorted(set(inquiry.summary.column("seed")[longest.rows].tolist()))
        self._findings = list(self._diagnosis.findings)
        self._charts: list[Chart] = list(self._diagnosis.charts)
        self._given = self._confirmed(self._ranked[0]) if self._ranked else None
        self._cure: Option | None = None
        self._outlook: list[str] = []

    def _confirmed(self, option: Option) -> Option:
        study = self._inquiry.study_of(option.group) if option.group else None
        checks = study.search.checks.get(option.trial.lr, ()) if study else ()
        return dataclasses.replace(option, checks=checks)

    def write(self, examine: bool) -> Answer:
        """If `examine`, trials are run beside the sweep to find causes and cures."""
        if examine:
            with self._inquiry.within(), machine.serial_blas():
                self._examine()
        given, lead = self._given, self._cure or self._given
        outline = self._inquiry.session.planner.outline
        return Answer(
            title=self._subject.title,
            description=self._like.setup.problem.describe(),
            sentences=list(self._opening()),
            code=[spelling.repeat(lead.trial, outline), *torch_lines(lead.trial)] if lead else [],
            findings=[causes.in_words(finding) for finding in self._findings],
            details=list(self._details()),
            fit=sentences.fit(lead) if lead else "",
            charts=self._charts,
            recommended=_settings(given.trial) if given else None,
        )

    def _examine(self) -> None:
        inquiry = self._inquiry
        if not self._diagnosis.not_the_rate:
            self._given = self._better_rate() or self._given
        self._findings = self._with_causes(self._findings)
        like = self._given.trial if self._given else self._like
        self._cure = options.leading_cure(
            self._lab, self._findings, self._given, like.iterations, self._seeds, inquiry.searching
        )
        if lead := self._cure or self._given:
            self._outlook = list(sentences.outlook(self._lab, lead))
        group = self._given and self._given.group
        has_time = inquiry.searching and not inquiry.is_cut_short
        if has_time and self._given and group and not like.setup.problem.convex:
            from gdbench.advice.diagnosis import sharpness_charts

            above = group.rates.first_unstable
            failing = [] if above is None else inquiry.results(group, above)
            first = next((trial for trial, row in failing if not row["stable"]), None)
            self._charts += sharpness_charts(self._lab, self._given.trial, first)

    def _better_rate(self) -> Option | None:
        """For a plain sweep of a built-in model that has no rate to offer but the user's own."""
        groups = [group for group in self._subject.groups if group.is_longest]
        rates = groups[0].rates
        only_own = len(groups) == 1 and len(self._subject.own) == len(rates.lr)
        is_wanted = not self._inquiry.searching and (only_own or not self._given)
        if not is_wanted or self._like.setup.problem.is_users_code:
            return None
        if (tuned := self._lab.tune(self._like)) is None:
            return None
        if not options.is_better(Option(tuned.trial, [tuned.row], ""), self._given, 1.5):
            return None
        whole = self._like.setup.trial(tuned.trial.lr, self._like.iterations)
        found = options.proven(self._lab, whole, self._seeds, {}, confirm=False)
        if not found or not options.is_better(found, self._given, 1.5):
            return None
        above = rates.first_unstable
        if rates.main_interval and above is not None and rates.lr[above] <= found.trial.lr:
            return None  # The sweep itself saw a lower rate fail.
        return dataclasses.replace(found, label=options.label_of(groups[0], groups))

    def _with_causes(self, diagnosed: list[Finding]) -> list[Finding]:
        """The data is examined through the user's own setting, or one that feels its curvature."""
        inquiry, given = self._inquiry, self._given
        own = [inquiry.results(*place)[0] for place in self._subject.own]
        noticed = [*own, *([(given.trial, given.rows[0])] if given else [])]
        every = [inquiry.result(row) for group in self._subject.groups for row in group.rows]
        longest = [result for result in every if result[0].iterations == self._like.iterations]
        with_limit = [(trial, row) for trial, row in longest if trial.setup.limit.kind]
        focus, _ = (own or with_limit or noticed or longest)[0]
        found = [*data_causes(self._lab, focus), *run_causes(self._lab, noticed + every, noticed)]
        mechanisms = [f for f in diagnosed if f.kind not in ("unlucky_start", "rate")]
        return [*mechanisms, *found, *(f for f in diagnosed if f not in mechanisms)]

    def _opening(self) -> Iterator[str]:
        inquiry, subject, lead = self._inquiry, self._subject, self._cure or self._given
        if self._diagnosis.not_the_rate:
            yield self._diagnosis.not_the_rate
        elif lead and not self._cure and self._findings and self._findings[0].remedy:
            yield sentences.code_first(self._findings[0])
        elif not lead:
            yield from why_no_rate(inquiry, subject)
        if lead:
            yield sentences.headline(lead)
            yield " ".join(evidence(lead, inquiry.searching))
        if not self._diagnosis.not_the_rate:
            for group, index in subject.own:
                rows = [row for _, row in inquiry.results(group, index)]
                if not lead or rows[0]["trial_id"] != lead.rows[0]["trial_id"]:
                    label = options.label_of(group, subject.groups)
                    yield sentences.own_rate(label, group, index, rows)

    def _details(self) -> Iterator[str]:
        given, inquiry = self._given, self._inquiry
        if self._cure and given:
            yield sentences.second_best(given, self._cure)
        elif self._cure and not self._diagnosis.not_the_rate:
            yield "Without that change, no rate is recommended."
        if given and given.group:
            yield " ".join(sentences.ranges(given, inquiry.session.rows))
            yield from sentences.ties(self._ranked)
        yield from self._outlook
        if inquiry.is_cut_short:
            yield "The time budget ran out, so this is the best answer so far."
