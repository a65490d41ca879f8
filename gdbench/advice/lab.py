"""Runs what searches propose, and the small experiments that advice rests on."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gdbench.engines.blocks import step_work
from gdbench.engines.choice import engine_for
from gdbench.plan.request import Settings
from gdbench.results.columns import Row
from gdbench.search.policy import Standing
from gdbench.search.probes import Effort, Probe, Rounds
from gdbench.search.search import FEW_FRESH_SEEDS, FRESH_SEEDS, Search
from gdbench.session.live import Session
from gdbench.trials import Setup, Trial

# In a block's units of work: about a fiftieth of a second, and about a second.
QUICK_WORK, _TUNING_WORK = 5e7, 2e9
_SHORTEST_TRY, _LONG_TRY = 20, 10_000

Result = tuple[Trial, Row]


class Attempt(NamedTuple):
    """A setup at the rate that would be recommended for it."""

    trial: Trial
    row: Row

    def beats(self, other: "Attempt | None") -> bool:
        """Whether it is better by enough to be worth a change."""
        return Standing.of([self.row]).beats(other and Standing.of([other.row]), 1.5)


class Study(NamedTuple):
    """A search, with one of the setups that it is about. The others differ in their seed."""

    setup: Setup
    search: Search


class Lab:
    """All trials here stay out of the sweep's table, but for those that a study keeps."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._trials: dict[str, Trial] = {}
        self._seeded: dict[tuple[Setup, int], Setup] = {}

    def vary(self, trial: Trial, changes: Settings) -> Trial:
        """The same rate and budget under other settings."""
        setup = self.session.planner.variation(trial.setup, changes)
        return setup.trial(trial.lr, trial.iterations)

    def seeded(self, setup: Setup, seed: int) -> Setup:
        """The setup under another seed; the same one if nothing in it is random."""
        if (setup, seed) not in self._seeded:
            self._seeded[setup, seed] = self.session.planner.variation(setup, {"seed": seed})
        return self._seeded[setup, seed]

    def run(self, trial: Trial) -> Row:
        """A trial's results."""
        return self.run_all([trial])[0]

    def run_all(self, trials: Sequence[Trial]) -> list[Row]:
        """The results of several trials, which engines may advance together."""
        self._trials.update((trial.id, trial) for trial in trials)
        return self.session.probe(trials)

    def trial_of(self, row: Row) -> Trial:
        """The trial that gave a row, here or in the sweep."""
        wanted = row["trial_id"]
        return self._trials.get(wanted) or next(t for t in self.session.trials if t.id == wanted)

    def study(
        self, trial: Trial, seeds: Sequence[int], grid: Sequence[float] | None = None
    ) -> Study:
        """A new search on a trial's setup and budget, over `lr=auto` unless a grid is given."""
        setup = trial.setup
        engine = engine_for(setup)
        if not engine.is_compiled:
            effort = Effort(width=1, thrifty=True, shares_steps=engine.shares_steps(setup))
        elif step_work(trial) * trial.iterations < 4 * QUICK_WORK:
            effort = Effort(width=16, thrifty=False)
        else:
            effort = Effort(width=8, thrifty=True)
        rates = grid or setup.auto_rates
        return Study(setup, Search(rates, seeds, trial.iterations, setup.limit, effort))

    def fresh_seeds(self, study: Study) -> list[int]:
        """Seeds that had no part in choosing a rate; the study's own if nothing is random."""
        seeds, unused = study.search.seeds, max(study.search.seeds) + 1
        if self.seeded(study.setup, unused) is self.seeded(study.setup, seeds[0]):
            return [seeds[0]]
        count = FEW_FRESH_SEEDS if study.search.effort.thrifty else FRESH_SEEDS
        return list(range(unused, unused + count))

    def drive(self, stages: Iterable[tuple[Study, Rounds]], keep: bool) -> None:
        """Run searches to the end of a stage, sharing their rounds.

        If `keep`, the trials that they keep join the sweep.
        """
        asking = [(study, rounds, next(rounds, None)) for study, rounds in stages]
        while asking := [(study, rounds, probes) for study, rounds, probes in asking if probes]:
            wanted = [
                (self.seeded(study.setup, probe.seed).trial(probe.lr, probe.budget), probe.kept)
                for study, _, probes in asking
                for probe in probes or ()
            ]
            kept = [trial for trial, is_kept in wanted if is_kept]
            if keep:
                self.session.include(kept)
            else:
                self.run_all(kept)
            rows = iter(self.session.probe([trial for trial, _ in wanted], impatient=True))
            asking = [
                (study, rounds, _send(rounds, [next(rows) for _ in probes or ()]))
                for study, rounds, probes in asking
            ]

    def tune(self, trial: Trial) -> Attempt | None:
        """The trial's setup at a good rate, for fewer steps if they are costly; None if none is."""
        work = step_work(trial)
        budget = min(trial.iterations, max(_SHORTEST_TRY, math.floor(_TUNING_WORK / work)))
        budget = min(budget, max(_LONG_TRY, math.floor(QUICK_WORK / work)))
        study = self.study(trial.setup.trial(trial.lr, budget), [trial.setup.seed])
        self.drive([(study, study.search.glance())], keep=False)
        if (rate := study.search.recommended) is None:
            return None
        return Attempt(trial.setup.trial(rate, budget), study.search.rows[rate, trial.setup.seed])


def _send(rounds: Rounds, rows: list[Row]) -> list[Probe] | None:
    """The next round's trials; None at the stage's end."""
    try:
        return rounds.send(rows)
    except StopIteration:
        return None
