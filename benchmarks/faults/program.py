"""A faulty program, its sound twin, and how an answer about them is scored."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import gdbench

# Findings that blame the code or the data. The rate and the seed are the user's settings.
BLAME = {"wrong_gradient", "bad_start", "unsafe_arithmetic", "bad_data", "precision"}
BLAME |= {"dead_units", "vanishing_gradient", "exploding_gradient", "loss_mismatch"}
BLAME |= {"stale_gradient"}


class Score(NamedTuple):
    """`right_line` is None where no one line is at fault."""

    found: str
    right_cause: bool
    right_line: bool | None
    twin_blamed: bool


class Program(NamedTuple):
    """`make(fixed)` gives the problem. `twin` has the settings that differ for the sound one."""

    make: Callable
    cause: str
    settings: dict
    twin: dict

    @property
    def name(self):
        return self.make.__name__

    @property
    def where(self):
        """`FILE:LINE` of the line that is marked as the fault, if one is."""
        lines, first = inspect.getsourcelines(self.make)
        marked = (first + i for i, line in enumerate(lines) if "# the fault" in line)
        file = Path(inspect.getsourcefile(self.make)).name
        return next((f"{file}:{line}" for line in marked), None)

    def advise(self, fixed):
        return gdbench.advise(
            problem=self.make(fixed), **self.settings | (self.twin if fixed else {})
        )

    def score(self):
        first = next(iter(self.advise(False).findings), {"kind": "nothing", "where": None})
        blamed = any(finding["kind"] in BLAME for finding in self.advise(True).findings)
        right_line = first["where"] == self.where if self.where else None
        return Score(first["kind"], first["kind"] == self.cause, right_line, blamed)


def program(cause, twin=None, **settings):
    """Marks `make(fixed)` as a program, with the settings at which its author ran it."""
    return lambda make: Program(make, cause, {"iterations": 60} | settings, twin or {})


def programs_in(*modules):
    return [p for module in modules for p in vars(module).values() if isinstance(p, Program)]
