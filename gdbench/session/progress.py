"""A progress bar that appears once work has gone on for a while."""

import sys
import time
from typing import Any, Self

_PATIENCE, _PLAIN_INTERVAL = 1.0, 15.0


class Bar:
    """Where the output is no terminal, it writes a line now and then."""

    def __init__(self, label: str) -> None:
        self._label, self._started = label, time.monotonic()
        self._bar: Any = None

    def show(self, share: float) -> None:
        if self._bar is None:
            on_screen = sys.stderr.isatty()
            if time.monotonic() - self._started < (_PATIENCE if on_screen else _PLAIN_INTERVAL):
                return
            from tqdm import tqdm

            layout = "{desc} {percentage:3.0f}% " + (
                "|{bar}| {remaining} left" if on_screen else "\n"
            )
            interval = 0.1 if on_screen else _PLAIN_INTERVAL
            self._bar = tqdm(
                desc=self._label,
                total=1.0,
                initial=min(share, 1),
                bar_format=layout,
                leave=False,
                mininterval=interval,
                ncols=70,
            )
        self._bar.update(min(share, 1) - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
