"""Runs the held-out programs and their twins under gdbench, and under torch's anomaly mode."""

import re
import time
import warnings
from pathlib import Path
from unittest import mock

import torch

import gdbench
from benchmarks.faults import held_out
from benchmarks.faults.program import programs_in
from gdbench import usercode
from gdbench.advice import diagnosis


def anomaly_mode(program, fixed):
    """Whether it raises on a seed that `advise` uses, and the user's line that it shows."""
    alarms = (_alarm(program, fixed, seed) for seed in range(3))
    return next((alarm for alarm in alarms if alarm[0]), (False, None))


def _alarm(program, fixed, seed):
    settings = program.settings | (program.twin if fixed else {}) | {"seed": seed}
    with warnings.catch_warnings(record=True) as caught, torch.autograd.set_detect_anomaly(True):
        warnings.simplefilter("always")
        try:
            error = str(gdbench.sweep(problem=program.make(fixed), **settings)["error"][0])
        except gdbench.InputError as refusal:  # The alarm came in the first step.
            error = str(refusal)
    shown = re.findall(r'File "(.+?)", line (\d+)', "".join(str(w.message) for w in caught[-1:]))
    own = [f"{Path(file).name}:{line}" for file, line in shown if usercode.is_users_file(file)]
    return "returned nan values" in error, own[-1] if own else None


def timed_scores(programs):
    """The scores, and the diagnosis's processor time as a share of the rest of `advise`."""
    spent = []

    def timed(function):
        def call(*arguments):
            started = time.process_time()
            result = function(*arguments)
            spent.append(time.process_time() - started)
            return result

        return call

    programs[-1].advise(fixed=True)  # Pays for imports and compiling.
    parts = {name: timed(getattr(diagnosis, name)) for name in diagnosis.__all__}
    with mock.patch.multiple(diagnosis, **parts):
        started = time.process_time()
        scores = [program.score() for program in programs]
        whole = time.process_time() - started
    return scores, sum(spent) / (whole - sum(spent))


def table():
    torch.set_num_threads(1)
    programs = programs_in(held_out)
    scores, added = timed_scores(programs)
    alarms = [anomaly_mode(program, fixed=False) for program in programs]
    false_alarms = sum(anomaly_mode(program, fixed=True)[0] for program in programs)
    lines = [where == p.where for p, (_, where) in zip(programs, alarms, strict=True) if p.where]
    everyone, with_line = f"of {len(programs)}", f"of {len(lines)}"
    rows = {
        "The right cause first": (
            f"{sum(score.right_cause for score in scores)} {everyone}",
            f"names no cause; raises on {sum(raised for raised, _ in alarms)} {everyone}",
        ),
        "The right line, where there is one": (
            f"{sum(bool(score.right_line) for score in scores)} {with_line}",
            f"{sum(lines)} {with_line}",
        ),
        "Sound twins blamed": (
            f"{sum(score.twin_blamed for score in scores)} {everyone}",
            f"{false_alarms} {everyone}",
        ),
        "Time that the diagnosis adds to `advise`": (f"{added:.0%}", ""),
    }
    return [f"| {name} | {ours} | {theirs} |" for name, (ours, theirs) in rows.items()]
