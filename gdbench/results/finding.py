"""A cause of trouble, its evidence, and the cures that were tried."""

from typing import NamedTuple

from gdbench.results.columns import Row
from gdbench.results.record import Changes


class Cure(NamedTuple):
    """A change that was run, with the results that show whether it works.

    Attributes:
        settings: the change, as a user would give it; empty if it is no setting.
        described: a change that is no setting, such as "without row 5".
    """

    settings: Changes
    row: Row
    works: bool = True
    described: str = ""


class Finding(NamedTuple):
    """The report adds the place and what each cure's run showed to the evidence.

    Attributes:
        evidence: what was measured, in whole sentences.
        where: `FILE:LINE` in the user's code.
        cures: the best first.
        remedy: a change of code to make. It has not been run, and the report says so.
    """

    kind: str
    evidence: str
    where: str | None = None
    cures: tuple[Cure, ...] = ()
    remedy: str = ""
