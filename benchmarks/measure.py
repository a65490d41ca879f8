"""Timing, and the rows of the table."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

GDBENCH = str(Path(sys.executable).with_name("gdbench"))
PEERS = Path(__file__).parent / "peers"


class Result(NamedTuple):
    work: str
    peer: str = ""
    ours: float = 0
    theirs: float = 0
    note: str = ""

    def __str__(self):
        ratio = f"{self.theirs / self.ours:.3g}×" if self.theirs else ""
        cells = (
            self.work,
            self.peer,
            seconds(self.ours),
            seconds(self.theirs),
            ratio,
            self.note,
        )
        return f"| {' | '.join(cells)} |"


HEADER = "| Work | Peer | gdbench | Peer's time | Faster by | Note |\n" + "|---" * 6 + "|"


def seconds(value):
    return "" if not value else f"{value * 1000:.3g} ms" if value < 1 else f"{value:,.1f} s"


def timed(call, *arguments):
    started = time.perf_counter()
    result = call(*arguments)
    return time.perf_counter() - started, result


def median_time(call, repeats=3, patience=4):
    """`call` gets the repeat's number. Slow work is repeated less."""
    times = []
    while len(times) < repeats and sum(times) < patience:
        times.append(timed(call, len(times))[0])
    return statistics.median(times)


def command(*words, folder, status=0, **variables):
    """Seconds, and peak memory in bytes."""
    environment = {
        k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"
    } | variables
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        child = subprocess.Popen(
            list(map(str, words)), cwd=folder, env=environment, stdout=output, stderr=output
        )
        _, code, usage = os.wait4(child.pid, 0)
        elapsed, child.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(code)
        output.seek(0)
        assert child.returncode == status, output.read().decode()[-3000:]
    return elapsed, usage.ru_maxrss * 1024


def command_time(*words, folder, repeats=3, **options):
    """The median, after one run that warms the caches."""
    return statistics.median(
        [command(*words, folder=folder, **options)[0] for _ in range(repeats + 1)][1:]
    )
