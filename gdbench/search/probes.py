"""What a search asks for, and how much it may ask."""

from collections.abc import Generator
from typing import NamedTuple

from gdbench.results.columns import Row


class Probe(NamedTuple):
    """A trial that the search wants run. Only those that it keeps belong in the results."""

    seed: int
    lr: float
    budget: int
    kept: bool = True


class Effort(NamedTuple):
    """What a search may spend.

    Attributes:
        width: the rates that one round runs inside an edge's bracket.
        thrifty: trials are costly, so most rates are run on the first seed only, or not at all.
        shares_steps: a whole grid together costs no more than a few trials in turn.
    """

    width: int
    thrifty: bool
    shares_steps: bool = True


# Yields the trials of a round, and is sent their results.
Rounds = Generator[list[Probe], list[Row], None]
