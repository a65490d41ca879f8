"""The runs behind the answers, in their order: grids, diagnoses, edges and confirmations."""

import contextlib
import math
import time
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from gdbench.advice.case import Case, Diagnosis
from gdbench.advice.countdown import countdown
from gdbench.advice.lab import Lab, Result, Study
from gdbench.advice.options import best_option
from gdbench.report.summary import Summary
from gdbench.results import table
from gdbench.results.record import Edge
from gdbench.search import policy
from gdbench.search.groups import Group
from gdbench.session.live import OutOfTimeError, Session
from gdbench.session.record import problems_of
from gdbench.trials import Trial

# Findings take runs of their own, so a sweep over very many problems gets them for its first.
MOST_EXAMINED = 12
# A handful of rates are settings to explain; more are a grid.
_FEW_RATES, _MOST_EXPLAINED = 3, 6
# The shares of a time budget by which the grid, the diagnosis and the edges must be done.
_GRID_SHARE, _DIAGNOSIS_SHARE, _EDGE_SHARE = 0.5, 0.6, 0.7


class Subject(NamedTuple):
    """One problem of a sweep.

    Attributes:
        own: each rate that the user asks about, with its group, as an index into its rates.
    """

    title: str
    groups: list[Group]
    own: list[tuple[Group, int]]


class Inquiry:
    """Runs a sweep and, if `searching`, all that `advise` adds to it.

    Attributes:
        diagnoses: by the problem's title.
        is_cut_short: whether the time budget ended some stage early.
    """

    def __init__(self, session: Session, searching: bool) -> None:
        self.session, self.searching, self.lab = session, searching, Lab(session)
        self.diagnoses: dict[str, Diagnosis] = {}
        self.is_cut_short = False
        self._studies: list[Study] = []
        self._withheld: dict[str, Edge] = {}
        self._started = time.monotonic()
        self._seconds = 60 * (session.planner.outline.options["minutes"] or math.inf)
        self._summary: tuple[object, Summary] | None = None
        grids = session.planner.outline.grids
        self._given_rates = {lr for grid in grids for lr in grid.axes["lr"]}
        self._asked: set[Trial] = set()

    @contextlib.contextmanager
    def within(self, share: float = 1.0) -> Iterator[None]:
        """Leave the block once this share of the time budget is spent."""
        self.session.deadline = self._started + self._seconds * share
        try:
            yield
        except OutOfTimeError:
            self.is_cut_short = True
        finally:
            self.session.deadline = math.inf

    def run(self, trials: Sequence[Trial]) -> None:
        """Run the planned trials, and what follows from them."""
        asked = [trial for trial in trials if trial.lr in self._given_rates]
        self._asked = set(asked)
        with contextlib.ExitStack() as shown:
            if self.searching:
                studies = self._plan_studies(trials)
                if all(study.setup.problem.is_users_code for study in self._studies):
                    shown.enter_context(countdown(self.session, self._studies, self._seconds))
                self._survey(studies, asked)
            else:
                self.session.include(trials)
            self._follow_up()

    def _follow_up(self) -> None:
        with self.within(_DIAGNOSIS_SHARE):
            self._diagnose()
        studies = [s for s in self._studies if s.search.rows and s.search.recommends]
        with self.within(_EDGE_SHARE):
            self.lab.drive([(s, s.search.refine()) for s in studies], keep=True)
        with self.within():
            self._confirm(studies)

    def _plan_studies(self, trials: Sequence[Trial]) -> dict[Hashable, Study]:
        """One for each setup and budget, whatever the seed."""
        families: dict[Hashable, tuple[Trial, dict[int, None]]] = {}
        for trial in {(t.setup, t.iterations): t for t in trials}.values():
            setup = trial.setup
            key = self.lab.seeded(setup, 0), trial.iterations
            families.setdefault(key, (trial, {}))[1][setup.seed] = None
        studies = {key: self.lab.study(t, list(seeds)) for key, (t, seeds) in families.items()}
        self._studies = list(studies.values())
        return studies

    def _survey(self, studies: dict[Hashable, Study], asked: Sequence[Trial]) -> None:
        with self.within(_GRID_SHARE):
            try:
                self.session.include(asked)
                self.lab.drive([(s, s.search.survey()) for s in self._studies], keep=True)
            finally:
                for trial, row in zip(self.session.trials, self.session.rows, strict=True):
                    search = studies[self.lab.seeded(trial.setup, 0), trial.iterations].search
                    search.rows[trial.lr, trial.setup.seed] = row

    def _diagnose(self) -> None:
        for subject in self.subjects()[:MOST_EXAMINED]:
            if self.first_trial(subject).setup.problem.convex:
                continue
            from gdbench.advice.diagnosis import diagnose

            own = [result for place in subject.own for result in self.results(*place)]
            every = [self.result(row) for group in subject.groups for row in group.rows]
            diagnosis = diagnose(self.lab, Case(own, every, self.searching))
            self.diagnoses[subject.title] = diagnosis
            for group in subject.groups if diagnosis.not_the_rate else ():
                if study := self.study_of(group):
                    study.search.recommends = False
                else:
                    key = self.session.trials[group.rows[0]].id
                    self._withheld[key] = policy.NO_EDGE | {"recommends": False}

    def _confirm(self, studies: list[Study]) -> None:
        """Every cheap study's rate, and of the costly ones only each problem's best."""
        waiting = [study for study in studies if not study.search.effort.thrifty]
        done: set[Study] = set()
        while True:
            stages = [(s, s.search.confirm(self.lab.fresh_seeds(s))) for s in waiting]
            self.lab.drive(stages, keep=True)
            done.update(waiting)
            if done == set(studies):
                return
            leaders = (best_option(self.session, self.summary, s.groups) for s in self.subjects())
            leading = [self.study_of(best.group) for best in leaders if best and best.group]
            if not (waiting := [study for study in leading if study and study not in done]):
                return

    @property
    def edges(self) -> dict[str, Edge]:
        """What was found for each group, under the id of one of its trials."""
        searches = (study.search for study in self._studies if study.search.rows)
        return self._withheld | {s.rows[min(s.rows)]["trial_id"]: s.edge for s in searches}

    @property
    def summary(self) -> Summary:
        """Of the trials so far."""
        state = len(self.session.rows), self.edges
        if not self._summary or self._summary[0] != state:
            self._summary = state, Summary(table.from_rows(self.session.rows), self.edges)
        return self._summary[1]

    def study_of(self, group: Group) -> Study | None:
        """The study that a group's trials belong to; None in a plain sweep."""
        trial = self.session.trials[group.rows[0]]
        key = trial.lr, trial.setup.seed
        rows = ((study, study.search.rows.get(key)) for study in self._studies)
        return next((study for study, row in rows if row and row["trial_id"] == trial.id), None)

    def subjects(self) -> list[Subject]:
        """The sweep's problems."""
        summary = self.summary
        found = []
        for title, indices in problems_of(summary).items():
            groups = [summary.groups[index] for index in indices]
            found.append(Subject(title, groups, self._own_rates(groups)))
        return found

    def _own_rates(self, groups: list[Group]) -> list[tuple[Group, int]]:
        own: list[tuple[Group, int]] = []
        for group in (group for group in groups if group.is_longest):
            trials = (self.session.trials[row] for row in group.rates.row)
            indices = [index for index, trial in enumerate(trials) if trial in self._asked]
            own += [(group, index) for index in indices]
            if len(indices) > _FEW_RATES or len(own) > _MOST_EXPLAINED:
                return []
        return own

    def result(self, row: int) -> Result:
        """The trial and the results at one place in the table."""
        return self.session.trials[row], self.session.rows[row]

    def results(self, group: Group, index: int) -> list[Result]:
        """One rate of a group, on each of its seeds."""
        return [self.result(row) for row in self.summary.seeds_of(group, index)]

    def first_trial(self, subject: Subject) -> Trial:
        """A trial that stands for the problem."""
        return self.session.trials[int(subject.groups[0].rows[0])]
