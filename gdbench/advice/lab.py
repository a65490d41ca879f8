"""Small experiments that advice rests on."""

import math
from decimal import ROUND_FLOOR, Context
from typing import NamedTuple

from gdbench import words
from gdbench.engines.blocks import step_work
from gdbench.plan import planner
from gdbench.plan.request import Settings
from gdbench.report.summary import Summary
from gdbench.results import table
from gdbench.results.columns import LimitKind, Outcome, Row
from gdbench.search.rates import MARGIN, Pace
from gdbench.session.live import Session
from gdbench.trials import Setup, Trial

_SHARES_OF_LIMIT = (MARGIN, 0.75, 0.6, 0.45, 0.3, 0.15, 0.05, 0.01)
# In multiply-adds on packs: about a fiftieth of a second, and about a second.
QUICK_WORK, _TUNING_WORK = 5e7, 2e9
_SHORTEST_TRY, _LONG_TRY = 20, 10_000

Result = tuple[Trial, Row]


class Finding(NamedTuple):
    kind: str
    text: str


class Attempt(NamedTuple):
    """A setup at the rate that would be recommended for it."""

    trial: Trial
    row: Row
    pace: Pace

    def beats(self, other: Pace | None) -> bool:
        """By enough to be worth a change."""
        if other is None or math.isnan(other.level) > math.isnan(self.pace.level):
            return True
        if self.row["outcome"] == Outcome.CONVERGED:
            return self.pace.level < other.level or self.pace.steps < 0.7 * other.steps
        return self.pace.gap < 0.5 * other.gap


def round_down(value: float, digits: int = 2) -> float:
    return float(Context(digits, ROUND_FLOOR).create_decimal(repr(float(value))))


def result(row: Row) -> str:
    """How a trial ended, as a predicate."""
    steps = words.count(row["iterations"], "step")
    if not row["stable"]:
        return f"is unstable ({row['outcome']})"
    if row["outcome"] == Outcome.CONVERGED:
        return f"converges in {words.count(row['steps_to_tol'], 'step')}"
    if math.isnan(row["gap"]):
        return f"ends at a loss of {words.number(row['final_loss'])} after {steps}"
    return f"ends at a gap of {words.number(row['gap'], 2)} after {steps}"


class Lab:
    def __init__(self, session: Session) -> None:
        self.session = session

    def vary(self, trial: Trial, changes: Settings) -> Trial:
        """The same rate and budget under other settings."""
        return self.session.planner.variation(trial.setup, changes).trial(
            trial.lr, trial.iterations
        )

    def run(self, trial: Trial) -> Row:
        """A trial's results. It stays out of the sweep's table and the store."""
        return self.session.probe([trial])[0]

    def run_all(self, trials: list[Trial]) -> list[Row]:
        """The same for several, which engines may advance together."""
        return self.session.probe(trials)

    def tune(self, trial: Trial) -> Attempt | None:
        """The trial's setup over a grid of rates, for fewer steps if they are costly.

        None if no rate can be recommended.
        """
        budget = min(trial.iterations, max(_SHORTEST_TRY, int(_TUNING_WORK / step_work(trial))))
        budget = min(budget, max(_LONG_TRY, int(QUICK_WORK / step_work(trial))))
        trials = [trial.setup.trial(lr, budget) for lr in _rates(trial.setup)]
        rows = self.session.probe(trials)
        (group,) = Summary(table.from_rows(rows), {}).groups
        if group.recommended is None:
            return None
        chosen = group.rates.row[group.recommended]
        return Attempt(trials[chosen], rows[chosen], group.rates.pace(group.recommended))


def _rates(setup: Setup) -> list[float]:
    if setup.limit.kind == LimitKind.EXACT:
        return [round_down(share * setup.limit.rate) for share in _SHARES_OF_LIMIT]
    rates = planner.rates(setup)
    return rates[:: math.ceil(len(rates) / 16)]
