"""What a diagnosis is given, and what it returns."""

from collections.abc import Sequence
from typing import NamedTuple

from gdbench.advice.lab import Result
from gdbench.results.finding import Finding
from gdbench.results.record import Chart


class Case(NamedTuple):
    """One problem's trials, before any edge is searched for.

    Attributes:
        own: the trials whose rate the user gave, on the user's seeds, if they are a handful.
        every: all the problem's trials. Under `advise` they include the grid of `lr=auto`.
        thorough: true under `advise`. A plain sweep can afford only checks that run no trials.
    """

    own: Sequence[Result]
    every: Sequence[Result]
    thorough: bool


class Diagnosis(NamedTuple):
    """Why a network, or a user's own code, fails or does not learn.

    Attributes:
        findings: the likeliest cause first.
        not_the_rate: if no rate would help, the sentence that says so and how that is known.
            Then no edge is searched for, and no rate recommended.
    """

    findings: Sequence[Finding] = ()
    not_the_rate: str = ""
    charts: Sequence[Chart] = ()
