"""This machine's cores, memory, cache folder and name."""

import contextlib
import functools
import gc
import importlib.util
import os
import platform
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

from gdbench.errors import InputError

T = TypeVar("T")


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cache_folder() -> Path:
    import platformdirs

    named = os.environ.get("GDBENCH_CACHE_DIR") or os.environ.get("NUMBA_CACHE_DIR")
    folder = Path(named).absolute() if named else platformdirs.user_cache_path("gdbench")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot create the cache folder {folder}: {error.strerror}. "
            "Name a writable one in GDBENCH_CACHE_DIR."
        ) from None
    return folder


def library_folder(name: str) -> Path:
    """Where a library's files are, for one that would take long to import."""
    spec = importlib.util.find_spec(name)
    assert spec and spec.origin
    return Path(spec.origin).parent


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Refuse work that would not fit, before it is allocated."""
    if needed < 1e8:
        return
    import psutil

    free = psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"{what} would need about {needed / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB is free. {remedy}"
        )


@functools.cache
def keep_freed_memory() -> None:
    """Spare a training step the page faults of taking its memory from the system anew.

    glibc keeps freed blocks up to the size of the largest that it has seen freed, or 32 MB.
    """
    bytes(31 * 2**20)


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For work that makes a great many objects and keeps them, where collecting finds nothing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@functools.cache
def description() -> str:
    """Tells machines apart without giving away the host's name."""
    host = zlib.crc32(platform.node().encode())
    return f"{platform.system()} {platform.machine()}, {cores()} cores, host {host:08x}"


@functools.cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  (loads the second BLAS, so that it is controlled too)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def serial_blas() -> AbstractContextManager[Any]:
    """Keeps sums independent of the core count, and idle BLAS threads off the engine's cores."""
    limit: AbstractContextManager[Any] = _thread_pools().limit(limits=1)
    return limit


def over_rows(work: Callable[[slice], T], rows: int, columns: int) -> list[T]:
    """`work` on a few fixed spans of rows, on all cores. The spans depend on the shape alone."""
    size = max(2**17 // columns, 4 * columns, -(-rows // 64))
    spans = [slice(start, start + size) for start in range(0, rows, size)]
    if len(spans) == 1:
        return [work(spans[0])]
    return list(_threads(os.getpid()).map(work, spans))


@functools.cache
def _threads(_process: int) -> ThreadPoolExecutor:
    """Starting threads takes longer than most work on rows. A forked process needs its own."""
    return ThreadPoolExecutor(cores())
