"""Chooses the run that a diagnosis explains."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from gdbench.advice.case import Case
from gdbench.advice.diagnosis.cures import POOR, has_progressed, progress
from gdbench.advice.lab import Lab, Result
from gdbench.results.columns import Outcome, Row


def has_broken_down(row: Row) -> bool:
    """Whether a run ended in NaN, infinity or an exception."""
    return row["outcome"] in (Outcome.NON_FINITE, Outcome.ERROR)


def focus_of(case: Case) -> Result:
    """The run to explain: the user's worst; without one, the first to fail, or else the best."""
    if case.own:
        return min(case.own, key=lambda result: (result[1]["stable"], progress(result[1])))
    if any(has_progressed(row) for _, row in case.every):
        best = max(case.every, key=lambda result: progress(result[1]))
        above = [r for r in case.every if r[0].setup is best[0].setup and r[0].lr > best[0].lr]
        failing = min((r for r in above if not r[1]["stable"]), key=_rate, default=best)
        return failing if has_broken_down(failing[1]) else best
    own = sorted((r for r in case.every if r[0].setup is case.every[0][0].setup), key=_rate)
    stable = [result for result in own if result[1]["stable"]]
    return (stable or own)[len(stable or own) // 2]


def _rate(result: Result) -> float:
    return result[0].lr


def split_by_seed(lab: Lab, results: Sequence[Result]) -> list[Result]:
    """The runs at the rate that suits the most seeds, if even there some of them do poorly."""
    by_rate: dict[Hashable, list[Result]] = defaultdict(list)
    for trial, row in results:
        by_rate[lab.seeded(trial.setup, 0), trial.lr, trial.iterations].append((trial, row))

    def rank(runs: list[Result]) -> tuple[int, int, float]:
        shares = [progress(row) for _, row in runs]
        return sum(share >= POOR for share in shares), len(runs), sum(shares)

    best = max(by_rate.values(), key=rank)
    shares = [progress(row) for _, row in best]
    return best if min(shares) < POOR and 1 - max(shares) < (1 - min(shares)) / 5 else []
