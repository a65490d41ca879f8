"""Takes trials to rows: from the store where it has them, and otherwise from the engine."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gdbench import machine, words
from gdbench.engines.blocks import make_blocks
from gdbench.engines.engine import Block
from gdbench.plan.planner import Planner
from gdbench.results.columns import Measured, Row
from gdbench.session.driver import Progress
from gdbench.session.pool import run_blocks
from gdbench.session.progress import Bar
from gdbench.trials import Trial

if TYPE_CHECKING:
    from gdbench.tracking.recorder import Recorder


class Session:
    """`rows[i]` is the row of `trials[i]`."""

    def __init__(self, planner: Planner, recorder: "Recorder | None", out: Path | None) -> None:
        self.planner, self.recorder, self._out = planner, recorder, out
        self.trials: list[Trial] = []
        self.rows: list[Row] = []
        self._included: set[Trial] = set()
        self._measured: dict[str, Measured] = {}

    def include(self, trials: Iterable[Trial]) -> int:
        """Make trials part of the sweep. Returns how many were not yet."""
        new = [trial for trial in dict.fromkeys(trials) if trial not in self._included]
        self._included.update(new)
        by_id = {trial.id: trial for trial in reversed(new)}
        if self.recorder and new:
            problems = {t.id: t.setup.problem.digest for t in new if t.id not in self._measured}
            self._measured |= self.recorder.reusable(problems)
        rows: dict[str, Row] = {}
        for finished in self._measure(new, self.planner.outline.launching):
            found = {key: by_id[key].row(self._measured[key]) for key in finished}
            rows |= found
            if self.recorder:
                self.recorder.add(found.values())
        self.trials += new
        self.rows += [rows[t.id] if by_id[t.id] is t else t.row(self._measured[t.id]) for t in new]
        return len(new)

    def probe(self, trials: Sequence[Trial]) -> list[Row]:
        """Rows of trials that advice rests on, which stay out of the sweep and the store."""
        for _ in self._measure(trials, launching=[]):
            pass
        return [trial.row(self._measured[trial.id]) for trial in trials]

    def _measure(self, trials: Sequence[Trial], launching: list[str]) -> Iterator[Iterable[str]]:
        """The ids of these trials, as their results become known."""
        yield {trial.id: None for trial in trials if trial.id in self._measured}
        done = 0.0
        with Bar(f"Running {words.count(len(trials), 'trial')}") as bar:
            for share, results in self._execute(trials, launching):
                self._measured |= results
                bar.show(done := done + share)
                yield results

    def _execute(self, trials: Sequence[Trial], launching: list[str]) -> Iterator[Progress]:
        def blocks(workers: int) -> list[Block]:
            return make_blocks(trials, workers, skip=self._measured)

        if not launching:
            return run_blocks(blocks(machine.cores()), machine.cores())
        from gdbench.session.launch import USUAL_SHARDS, Launch

        outline = self.planner.outline
        count = outline.options["shards"] or USUAL_SHARDS
        assert self._out
        return Launch(outline, self._out).run(blocks(count), count)
