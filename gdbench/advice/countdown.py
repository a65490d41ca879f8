"""Shows how far a whole search is, where each of its runs takes a while."""

import contextlib
import time
from collections.abc import Iterator, Sequence

from gdbench import words
from gdbench.advice.lab import Study
from gdbench.session.live import Session
from gdbench.session.progress import Bar


@contextlib.contextmanager
def countdown(session: Session, studies: Sequence[Study], seconds: float) -> Iterator[None]:
    """One bar for all the runs, in place of one for each. `seconds` is the time budget."""
    expected, started, done = sum(s.search.usual_steps for s in studies), time.monotonic(), 0.0
    # Only the leader among costly studies is confirmed.
    expected += max(study.search.steps_to_confirm for study in studies)

    def advance(steps: float) -> None:
        nonlocal done
        done += steps
        best = studies[0].search.recommended if len(studies) == 1 else None
        bar.label = "Searching" + (f" (best so far: lr={words.number(best)})" if best else "")
        # A search that takes more runs than usual is still not at its end.
        share = done / max(expected, 1.05 * done, 1)
        bar.show(max(share, min((time.monotonic() - started) / seconds, 0.99)))

    with Bar("Searching") as bar:
        session.count_steps = advance
        try:
            yield
        finally:
            session.count_steps = None
