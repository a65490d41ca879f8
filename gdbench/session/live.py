"""Takes trials to rows: from the store where it has them, and otherwise from an engine."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gdbench import machine, words
from gdbench.engines.blocks import make_blocks
from gdbench.engines.choice import engine_for
from gdbench.errors import InputError
from gdbench.plan.planner import Planner
from gdbench.results.columns import Measured, Row
from gdbench.session.driver import Progress
from gdbench.session.ledger import GIVEN_UP
from gdbench.session.pool import run_blocks
from gdbench.session.progress import Bar
from gdbench.trials import Trial

if TYPE_CHECKING:
    from gdbench.tracking.recorder import Recorder


class OutOfTimeError(Exception):
    """The session's deadline has passed. What was finished by then is kept."""


class Session:
    """A sweep at work. `rows[i]` is the row of `trials[i]`.

    Attributes:
        deadline: on the monotonic clock. It holds once one trial has finished.
        count_steps: is told of the steps that are run, if it shows the progress itself.
    """

    def __init__(self, planner: Planner, recorder: "Recorder | None", out: Path | None) -> None:
        self.planner, self.recorder, self._out = planner, recorder, out
        self.trials: list[Trial] = []
        self.rows: list[Row] = []
        self.deadline = math.inf
        self.count_steps: Callable[[float], None] | None = None
        self._included: set[Trial] = set()
        self._measured: dict[str, Measured] = {}

    def planned(self) -> list[Trial]:
        """The trials that were asked for, once it is clear that they can be run."""
        trials = self.planner.trials()
        for setup in {trial.setup for trial in trials}:
            engine_for(setup)
        self._refuse_met_targets(trials)
        if self.recorder:
            kinds = dict.fromkeys((trial.setup, trial.iterations) for trial in trials)
            self.recorder.expect(setup.columns | {"iterations": steps} for setup, steps in kinds)
        return trials

    def _refuse_met_targets(self, trials: Iterable[Trial]) -> None:
        """A `target_loss` that the start meets would make every rate converge in no steps."""
        aimed = {trial.setup: trial.lr for trial in trials if trial.setup.target_loss is not None}
        starts = {(s.problem, s.init, s.seed, s.target_loss): (s, lr) for s, lr in aimed.items()}
        glimpses = [setup.trial(lr, 1) for setup, lr in starts.values()]
        for trial, row in zip(glimpses, self.probe(glimpses), strict=True):
            # The first batch may be a lucky one.
            start = np.fmax(row["start_loss"], trial.setup.problem.start_ceiling)
            if (target := trial.setup.target_loss) is not None and start <= target:
                raise InputError(
                    f"target_loss={target:g} is met before any step: the loss of {row['dataset']} "
                    f"starts at {words.number(row['start_loss'], 4)}. Give a lower one."
                )

    def include(self, trials: Iterable[Trial]) -> None:
        """Make trials part of the sweep: of its table, and of what is recorded."""
        new = [trial for trial in dict.fromkeys(trials) if trial not in self._included]
        by_id = {trial.id: trial for trial in reversed(new)}
        if self.recorder and new:
            problems = {t.id: t.setup.problem.digest for t in new if t.id not in self._measured}
            self._measured |= self.recorder.reusable(problems)
        rows: dict[str, Row] = {}
        try:
            for finished in self._measure(new, self.planner.outline.launching, impatient=False):
                found = {key: by_id[key].row(self._measured[key]) for key in finished}
                rows |= found
                if self.recorder:
                    self.recorder.add(found.values())
        finally:
            done = [trial for trial in new if trial.id in rows]
            self._included.update(done)
            self.trials += done
            self.rows += [
                rows[t.id] if by_id[t.id] is t else t.row(self._measured[t.id]) for t in done
            ]

    def probe(self, trials: Sequence[Trial], impatient: bool = False) -> list[Row]:
        """Rows of trials that advice rests on, which stay out of the sweep and the store.

        If `impatient`, a trial that is beyond saving is stopped, and its row says only `stable`.
        """
        for _ in self._measure(trials, [], impatient):
            pass
        return [trial.row(self._measured.get(trial.id, GIVEN_UP)) for trial in trials]

    def _measure(
        self, trials: Sequence[Trial], launching: list[str], impatient: bool
    ) -> Iterator[Iterable[str]]:
        """The ids of these trials, as their results become known."""
        known = {trial.id: None for trial in trials if trial.id in self._measured}
        yield known
        if all(trial.id in known for trial in trials):
            return
        self._mind_the_deadline()
        done, steps = 0.0, sum(trial.iterations for trial in trials if trial.id not in known)
        with Bar(f"Running {words.count(len(trials), 'trial')}") as bar:
            for share, results in self._execute(trials, launching, impatient):
                self._measured |= results
                done += share
                if self.count_steps:
                    self.count_steps(share * steps)
                else:
                    bar.show(done)
                yield results
                if done < 1 - 1e-9:
                    self._mind_the_deadline()

    def _mind_the_deadline(self) -> None:
        if time.monotonic() > self.deadline and self.rows:
            raise OutOfTimeError

    def _execute(
        self, trials: Sequence[Trial], launching: list[str], impatient: bool
    ) -> Iterator[Progress]:
        if not launching:
            blocks = make_blocks(trials, machine.cores(), skip=self._measured)
            return run_blocks(blocks, machine.cores(), impatient)
        from gdbench.session.launch import USUAL_SHARDS, Launch

        outline = self.planner.outline
        count = outline.options["shards"] or USUAL_SHARDS
        assert self._out
        return Launch(outline, self._out).run(make_blocks(trials, count, self._measured), count)
