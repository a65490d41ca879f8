"""Walks a block of a built-in model on the compiled loop."""

import bisect
import math
import sys
import time
from typing import Any

import numpy as np

from gdbench.engines.engine import Block, Runner
from gdbench.engines.lanes.method import Method
from gdbench.kernels.layout import LANES, Array, aligned, unpack
from gdbench.optimizers.compiled import FINITE_UPDATES, NUMERIC_UPDATES
from gdbench.optimizers.program import GRADIENT_AT
from gdbench.problems.builtin.rows import Lanes
from gdbench.trace import Ending, Signal, Trace

_BUFFER_BYTES = 2**22
_LONGEST_STRETCH = 2**20
# A kernel that returns must wait for the GIL, and the thread's own clock leaves that wait out.
# On Windows that clock is too coarse.
_clock = time.perf_counter if sys.platform == "win32" else time.thread_time


class LaneRunner(Runner):
    """A block on the compiled loop. Unless its `lanes` are trials, it has one trajectory."""

    def __init__(self, block: Block, checkpoints: Array | None, lanes: Lanes) -> None:
        super().__init__(block, checkpoints)
        setup, leaders = self.setup, block.leaders
        self._method = method = Method(setup, lanes)
        self._problem, self._runs, rule = method.table, len(leaders), method.rule
        self._advance, *self._kernels = method.kernels(self.budgets[-1])
        self._from_snapshots = setup.noisy or GRADIENT_AT in rule.slots

        setups = [trial.setup for trial in leaders]
        clips = np.array([s.clip or np.inf for s in setups])
        own = {k: np.array([s.hyperparameters[k] for s in setups]) for k in setup.hyperparameters}
        self._numbers = rule.numbers(np.array([trial.lr for trial in leaders]), clips, own)
        self._constants = method.arguments(setups)

        starts = {key: self._problem.start(*key) for key in {(s.init, s.seed) for s in setups}}
        weights = method.pack(np.array([starts[s.init, s.seed] for s in setups]))
        self._point = rule.slots.index(GRADIENT_AT) if GRADIENT_AT in rule.slots else 0
        self._vectors = aligned((len(rule.slots), *weights.shape), setup.dtype)
        self._vectors[0] = self._vectors[self._point] = weights
        self._gradient = aligned(weights.shape, setup.dtype)
        self._totals = aligned((len(weights), 2, LANES))
        self._packs = np.arange(len(weights))
        self._buffer = aligned((0,))
        self._wanted, self._is_network = np.ones(self._runs, bool), not self._problem.convex

    def abandon(self, runs: Array) -> None:
        self._wanted[runs] = False

    def advance(self, stop: int) -> Trace:
        self._drop_finished_packs()
        packs, origin = len(self._packs), self.step + 1
        steps, stop = self._stretch(stop)
        every = np.arange(origin, stop + 1) if self._is_network else steps[:0]
        kept = steps if self._from_snapshots else steps[:0]
        snapshots = aligned((len(kept) * packs, *self._gradient.shape[1:]), self.setup.dtype, False)
        losses, norms = self._buffers(
            len(every) if self._from_snapshots else len(steps), len(every)
        )
        endings = {}
        passed = self.budgets[bisect.bisect(self.budgets, self.step) :]
        for end in [*passed[: bisect.bisect_left(passed, stop)], stop]:
            done = int(kept.searchsorted(self.step + 1))
            self._run(end, losses, norms, origin, kept[done:], snapshots[done * packs :])
            if end in self.block.trajectories[0]:
                endings[end] = self._ending()
        runs = np.minimum((self._packs[:, None] * LANES + np.arange(LANES)).ravel(), self._runs - 1)

        def signal(at: Array, values: Array) -> Signal:
            return Signal(at, values[: len(at)].reshape(len(at), len(runs)))

        has_batch_loss = self._is_network and self.setup.noisy
        return Trace(
            runs,
            signal(steps, self._evaluate(snapshots, len(kept)) if snapshots.size else losses),
            self.non_finite_step,
            self.nan_step,
            gradient_norm=signal(every, norms) if self._is_network else None,
            batch_loss=self._of_full_batches(signal(every, losses)) if has_batch_loss else None,
            endings=endings,
        )

    def _of_full_batches(self, signal: Signal) -> Signal:
        """Leave out each epoch's last batch if it is under half the size: it would look a spike."""
        whole, rest = divmod(self._problem.rows, self.setup.batch or 1)
        if self.setup.sampling != "shuffle" or not 0 < 2 * rest < (self.setup.batch or 0):
            return signal
        kept = signal.steps % (whole + 1) != whole
        return Signal(signal.steps[kept], signal.values[kept])

    def _stretch(self, stop: int) -> tuple[Array, int]:
        """The steps whose loss is wanted, and a stop that keeps the buffers small."""
        per_step = max(len(self._packs), 1) * LANES * 8
        room = max(1, _BUFFER_BYTES // max(self._gradient.nbytes * self._from_snapshots, per_step))
        longest = _BUFFER_BYTES // per_step if self._is_network else _LONGEST_STRETCH
        stop = min(stop, self.step + (room if self.checkpoints is None else longest))
        steps = self.steps_until(stop)
        return (steps[:room], int(steps[room - 1])) if len(steps) > room else (steps, stop)

    def _buffers(self, losses: int, norms: int) -> tuple[Array, Array]:
        """Room for so many steps' losses and gradient norms. Fresh memory would be slow."""
        shape = losses + norms, len(self._packs), LANES
        if self._buffer.size < math.prod(shape):
            self._buffer = aligned((math.prod(shape),), clear=False)
        both = self._buffer[: math.prod(shape)].reshape(shape)
        return both[:losses], both[losses:]

    def _ending(self) -> Ending:
        weights = self._method.unpack(self._with_lost_packs(self._vectors[0]), LANES)[: self._runs]
        spread = self._problem.output_spread(weights) if self._is_network else None
        return Ending(weights, self.seconds.copy(), output_spread=spread)

    def _run(self, end: int, *records: Any) -> None:
        first, vectors = self.step + 1, self._vectors
        factors = self.setup.schedule.factors(first, end, self.budgets[-1])
        flat = vectors.reshape(-1, *vectors.shape[2:])
        state = flat, vectors[self._point], self._gradient, self._numbers, self._totals
        started = _clock()
        self._advance(*self._kernels, *self._constants, state, first, factors, records)
        elapsed = _clock() - started

        counts = self._with_lost_packs(self._numbers[:, [FINITE_UPDATES, NUMERIC_UPDATES]])
        if self._method.lanes is Lanes.COLUMNS:
            counts = counts.min(axis=2, keepdims=True).repeat(LANES, axis=2)
        counts = unpack(counts, self._runs)
        for found, sound in zip((self.non_finite_step, self.nan_step), counts.T, strict=True):
            np.copyto(found, sound + 1, where=(sound < end) & np.isinf(found))
        # Each lane pays for the steps that it was alive in.
        alive = np.clip(self.nan_step - self.step, 0, len(factors)) * self._wanted
        self.seconds += elapsed * alive / len(factors) / max(1, np.count_nonzero(alive))
        self.step = end

    def _with_lost_packs(self, packed: Array) -> Array:
        whole = np.full((math.ceil(self._runs / LANES), *packed.shape[1:]), np.nan)
        whole[self._packs] = packed
        return whole

    def _evaluate(self, snapshots: Array, count: int) -> Array:
        """The losses at `count` checkpoints, whose weights all go through the data in one pass."""
        used = min(self._runs, LANES)
        weights = self._method.unpack(snapshots, used)
        found = self._problem.evaluate(weights, self.setup.dtype)[0]
        return found.reshape(count, -1, used).take(np.minimum(np.arange(LANES), used - 1), axis=2)

    def _drop_finished_packs(self) -> None:
        """Stop computing the packs whose runs are all NaN or abandoned."""
        live = np.isin(self._packs, np.flatnonzero(self._wanted & np.isinf(self.nan_step)) // LANES)
        if live.all():
            return

        def keep(values: Array, axis: int = 0) -> Array:
            chosen = values.compress(live, axis)
            kept = aligned(chosen.shape, chosen.dtype, clear=False)
            kept[...] = chosen
            return kept

        self._vectors, self._packs = keep(self._vectors, axis=1), self._packs[live]
        self._gradient, self._numbers = keep(self._gradient), keep(self._numbers)
