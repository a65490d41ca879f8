"""Runs blocks on this machine's cores."""

import contextlib
import queue
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager

import numpy as np

from gdbench import machine, words
from gdbench.engines.engine import Block
from gdbench.kernels.jit import compile_meanwhile
from gdbench.session.driver import Progress, run_block
from gdbench.session.progress import naming_if_stuck
from gdbench.verdict.statistics import observe_kernel

# Below this much work for each block and each trial, threads would only take turns at the GIL.
_WORTH_THREADS, _A_TRIAL = 5e5, 2e4
# From this much, a lone block repays a thread, on which it runs while its optimum is found.
_WORTH_A_THREAD = 2e7


def prepare(blocks: Sequence[Block]) -> None:
    """Compute what blocks share, so that neither threads nor workers repeat it."""
    _prepare_engines(blocks)
    _learn_facts(blocks)


def _prepare_engines(blocks: Sequence[Block]) -> None:
    if any(block.engine.is_compiled for block in blocks):
        compile_meanwhile(observe_kernel)
    with machine.serial_blas(), np.errstate(all="ignore"):
        for block in blocks:
            block.engine.prepare(block)


def _learn_facts(blocks: Sequence[Block]) -> None:
    """All that the judge needs: the built-in problems' optima and limits, and its own kernel."""
    with machine.serial_blas(), np.errstate(all="ignore"):
        for block in blocks:
            if block.engine.is_compiled:
                _ = block.setup.facts
        observe_kernel()


def _watch(block: Block) -> AbstractContextManager[None]:
    """Only users' code can hang."""
    if block.engine.is_compiled:
        return contextlib.nullcontext()
    rates = words.some([words.number(trial.lr) for trial in block.leaders], 3)
    return naming_if_stuck(f"The trial of {block.setup.columns['optimizer']} at lr={rates}")


def _weighted(block: Block, total: float, stretches: Iterator[Progress]) -> Iterator[Progress]:
    """One block's progress, as shares of the `total` work."""
    while True:
        with np.errstate(all="ignore"), _watch(block):
            progress = next(stretches, None)
        if progress is None:
            return
        yield Progress(progress.share * block.work / total, progress.results)


def _on_threads(blocks: Sequence[Block], total: float, threads: int) -> Iterator[Progress]:
    """The blocks start at once, and this thread finds their optima and limits meanwhile."""
    news: queue.SimpleQueue[Progress | BaseException | None] = queue.SimpleQueue()
    stopping, has_facts = threading.Event(), threading.Event()

    def await_facts() -> None:
        has_facts.wait()
        if stopping.is_set():
            raise CancelledError

    def work(block: Block) -> None:
        try:
            for progress in _weighted(block, total, run_block(block, await_facts=await_facts)):
                news.put(progress)
                if stopping.is_set():
                    break
            news.put(None)
        except BaseException as error:
            news.put(error)

    pool = ThreadPoolExecutor(threads)
    try:
        for block in blocks:
            pool.submit(work, block)
        _learn_facts(blocks)
        has_facts.set()
        for _ in blocks:
            while (item := news.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
    finally:
        stopping.set()
        has_facts.set()
        pool.shutdown(cancel_futures=True)


def _repays_threads(blocks: Sequence[Block]) -> bool:
    trials = sum(len(block.trajectories) * len(block.budgets) for block in blocks)
    least = _WORTH_THREADS * len(blocks) if len(blocks) > 1 else _WORTH_A_THREAD
    return sum(block.work for block in blocks) >= least + _A_TRIAL * trials


def run_blocks(
    blocks: Sequence[Block], threads: int, impatient: bool = False
) -> Iterator[Progress]:
    """Shares of all the work as it is done, with the results that are new.

    Solo trials run one at a time, and so does users' code, which may not be safe on threads.
    """
    _prepare_engines(blocks)
    total = sum(block.work for block in blocks)
    built_in = [block for block in blocks if block.engine.is_compiled]
    shared = [block for block in built_in if not block.setup.solo]
    if not _repays_threads(shared):
        shared = []
    if shared:
        with machine.serial_blas():
            yield from _on_threads(shared, total, threads)
    taken = set(map(id, shared))
    others = [block for block in blocks if id(block) not in taken]
    _learn_facts(others)
    for block in others:
        stretches = run_block(block, impatient and not block.engine.is_compiled)
        yield from _weighted(block, total, stretches)
