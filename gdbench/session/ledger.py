"""Turns one block's traces into its trials' results."""

from collections import defaultdict
from collections.abc import Mapping
from typing import cast

import numpy as np

from gdbench import machine
from gdbench.engines.engine import Block
from gdbench.kernels.layout import Array
from gdbench.results.columns import MOST_WEIGHTS, Instability, Measured, Outcome, blank
from gdbench.trace import Ending, Signal, Trace
from gdbench.verdict.judge import Judge


def crashed(message: str) -> Measured:
    """The results of a trial that the user's code, or the loss of its job, cut short."""
    ending = {"outcome": str(Outcome.ERROR), "unstable_because": str(Instability.OUTCOME)}
    return cast(Measured, blank() | ending | {"stable": False, "error": message})


# Stands for the results of a trial that a search stopped, which are neither shown nor kept.
GIVEN_UP = crashed("It was stopped once it was beyond saving.")


class Ledger:
    """Has a judge for each budget, and keeps what the results need besides the verdicts.

    `checkpoints` has each budget's own, or None where every step counts.
    """

    def __init__(self, block: Block, checkpoints: Mapping[int, Array | None]) -> None:
        self._block, self._problem, leaders = block, block.setup.problem, block.leaders
        with self._problem.surroundings():
            facts, guide = [trial.setup.facts for trial in leaders], self._problem.guide
        self._facts, self._rates = facts, np.array([trial.lr for trial in leaders])
        self._judges = {
            budget: Judge(budget, facts, self._rates, own) for budget, own in checkpoints.items()
        }
        self._shared = blank() | {
            "machine": machine.description(),
            "lr_guide": guide,
            "optimum_loss": facts[0].optimum_loss,
            "constant_loss": facts[0].constant_loss,
        }
        self._errors: dict[int, str] = {}
        self._evaluations: dict[int, list[Signal]] = defaultdict(list)
        self._given_up = np.zeros(len(leaders), bool)

    def observe(self, trace: Trace) -> None:
        """Take in the next stretch."""
        self._trace = trace
        self._errors |= trace.errors
        if trace.last_step is not None:
            whole = Judge(trace.last_step, self._facts, self._rates, None)
            self._judges = {max(self._judges): whole}
        for judge in self._judges.values():
            judge.observe(trace)
        if trace.evaluations:
            steps, counts = trace.evaluations
            for run, own in zip(trace.runs.tolist(), counts.T, strict=True):
                self._evaluations[run].append(Signal(steps, own.copy()))

    def _has_ended(self, step: int) -> Array:
        ended: Array = (self._trace.nan_step <= step) | self._given_up
        ended[list(self._errors)] = True
        return ended

    def give_up(self) -> Array:
        """The runs that have just gone beyond saving. They will get no results."""
        longest = self._judges[max(self._judges)]
        hopeless = longest.beyond_saving() & ~self._has_ended(longest.budget)
        self._given_up |= hopeless
        return np.flatnonzero(hopeless)

    def is_over(self, step: int) -> bool:
        """Whether every run is NaN, has crashed or was given up."""
        return bool(self._has_ended(step).all())

    def results_until(self, step: int, seconds: Array) -> dict[str, Measured]:
        """By trial id, those of the budgets that end by this step and have not been given yet."""
        results: dict[str, Measured] = {}
        for budget in [budget for budget in self._judges if budget <= step]:
            unreached = Ending(np.empty((len(seconds), 0)), seconds)
            rows = self._rows(
                self._judges.pop(budget), self._trace.endings.get(budget, unreached), budget
            )
            for run in np.flatnonzero(~self._given_up).tolist():
                trial = self._block.trajectories[run][budget]
                results[trial.id] = crashed(self._errors[run]) if run in self._errors else rows[run]
        return results

    def _weights(self, ending: Ending, budget: int) -> Array:
        """NaN for lost runs. A great many are needed only to score a built-in model."""
        weights, size = ending.weights, self._problem.size
        if size > MOST_WEIGHTS and not self._problem.table_form:
            return weights[:, :0]
        if not weights.shape[1]:
            return np.full((len(weights), size), np.nan)
        weights[self._trace.nan_step <= budget] = np.nan
        return weights

    def _rows(self, judge: Judge, ending: Ending, budget: int) -> list[Measured]:
        setup = self._block.setup
        weights, updates = self._weights(ending, budget), np.minimum(self._trace.nan_step, budget)
        counted = ending.gradient_evaluations
        columns = {
            "wall_time_s": ending.seconds,
            "epochs": updates / setup.updates_per_epoch,
            "gradient_evaluations": updates * setup.accumulate if counted is None else counted,
            **self._problem.scores(weights, setup.dtype),
            **ending.scores,
        }
        numbers = list(zip(*(column.tolist() for column in columns.values()), strict=True))
        kept = weights if self._problem.size <= MOST_WEIGHTS else np.empty((len(weights), 0))
        rows = []
        for run, verdict in enumerate(judge.verdicts(ending)):
            rate, kind = self._block.trajectories[run][budget].setup.limit
            cells = self._shared | verdict.columns()
            cells.update(zip(columns, numbers[run], strict=True))
            cells.update(weights=kept[run], lr_limit=rate, lr_limit_kind=kind and kind.value)
            row = cast(Measured, cells)
            row["evaluations_to_tol"] = self._evaluations_to_tol(run, row, judge.budget)
            rows.append(row)
        return rows

    def _evaluations_to_tol(self, run: int, row: Measured, budget: int) -> float:
        if run not in self._evaluations:
            return row["steps_to_tol"] * row["gradient_evaluations"] / budget
        steps, counts = map(np.concatenate, zip(*self._evaluations[run], strict=True))
        return float(np.interp(row["steps_to_tol"], steps, counts))
