"""Tells the user how work is going, once it has gone on for a while."""

import contextlib
import logging
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from gdbench import usercode, words

# Seconds before a bar appears on a terminal; before a first line elsewhere, and between lines.
_PATIENCE, _FIRST_LINE, _BETWEEN_LINES = 1.0, 3.0, 30.0
# Seconds in one call of a user's code, after which its trial is named.
_STUCK = 15.0
log = logging.getLogger("gdbench")


class Bar:
    """A progress bar with the time left. Where there is no terminal, a line now and then."""

    def __init__(self, label: str) -> None:
        self.label = label
        self._first: tuple[float, float] | None = None
        self._next_line = _FIRST_LINE
        self._bar: Any = None

    def show(self, share: float) -> None:
        """`share` of the work is done."""
        now, share = time.monotonic(), min(share, 1)
        # The pace counts from the first news, since compiling and loading come before that.
        since, first_share = self._first = self._first or (now, share)
        elapsed = now - since
        if elapsed < _PATIENCE or share <= first_share:
            return
        seconds_left = elapsed * (1 - share) / (share - first_share)
        left = f"about {words.duration(seconds_left)} left"
        if sys.stderr.isatty():
            self._draw(share, left)
        elif elapsed > self._next_line and seconds_left > _FIRST_LINE:
            print(f"{self.label}: {share:.0%} done, {left}", file=sys.stderr, flush=True)
            self._next_line = elapsed + _BETWEEN_LINES

    def _draw(self, share: float, left: str) -> None:
        if self._bar is None:
            from tqdm import tqdm

            layout = "{desc} {percentage:3.0f}% |{bar}| {unit}"
            self._bar = tqdm(
                desc=self.label,
                total=1.0,
                unit=left,
                bar_format=layout,
                leave=False,
                ncols=78,
                miniters=0,
            )
        self._bar.desc, self._bar.unit = self.label, left
        self._bar.update(share - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()


@contextlib.contextmanager
def naming_if_stuck(name: str) -> Iterator[None]:
    """Say which trial is at work, and on which line, if it does not return for a long time."""
    thread = threading.get_ident()

    def report() -> None:
        frames = traceback.extract_stack(sys._current_frames()[thread])
        own = [frame for frame in frames if usercode.is_users_file(frame.filename)][-1:]
        at = "".join(f", and is at {Path(f.filename).name}, line {f.lineno}" for f in own)
        log.warning("%s has not finished a step in %.0f seconds%s.", name, _STUCK, at)

    timer = threading.Timer(_STUCK, report)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
