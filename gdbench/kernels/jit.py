"""Compiles kernels on first use and keeps them on disk."""

import functools
import logging
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import xxhash
from filelock import FileLock
from numba import types
from numba.core import event

from gdbench import machine
from gdbench.errors import InputError

Kernel = Any
# Kernels allocate nothing, so they need no reference counts, which would cost more than a step.
_OPTIONS = {"error_model": "numpy", "_nrt": False}
_COMPILED_SOURCES = (
    "kernels/*.py",
    "models/losses/*.py",
    *(f"models/{name}.py" for name in ("linear", "network", "outputs", "sparse", "spec", "totals")),
    "engines/lanes/feeds.py",
    "engines/lanes/loop.py",
    "engines/lanes/sampler.py",
    "optimizers/compiled.py",
    "verdict/statistics.py",
)
_lock = threading.RLock()
log = logging.getLogger("gdbench")


@functools.cache
def helper(function: Callable[..., Any]) -> Kernel:
    """Mark a function for kernels to call. It is inlined into them."""
    return numba.njit(forceinline=True, no_cfunc_wrapper=True, no_cpython_wrapper=True, **_OPTIONS)(
        function
    )


@functools.cache
def specialized(function: Callable[..., Any], **helpers: Kernel) -> Callable[..., Any]:
    """A copy of a function in which some global names stand for these helpers.

    A closure would say the same, but numba never finds a closure over kernels in its disk cache.
    """
    copy = FunctionType(function.__code__, function.__globals__ | helpers, function.__name__)
    # numba names machine code, in memory and on disk, after this.
    names = [part.__module__.rpartition(".")[2] + part.__qualname__ for part in helpers.values()]
    copy.__qualname__ = "_".join([function.__qualname__, *names])
    return copy


@functools.cache
def array(dtype: str, dimensions: int) -> Any:
    """The numba type of a contiguous array."""
    return types.Array(getattr(types, dtype), dimensions, "C")


@functools.cache
def kernel_folder() -> Path:
    """The folder of compiled kernels. It is named after all their sources, since numba notices
    edits to a kernel's own file only.
    """
    package = Path(__file__).parents[1]
    sources = sorted(path for pattern in _COMPILED_SOURCES for path in package.glob(pattern))
    digest = xxhash.xxh3_64_hexdigest(b"".join(path.read_bytes() for path in sources))
    folder = machine.cache_folder() / f"kernels-{digest}"
    folder.mkdir(exist_ok=True)
    return folder


@functools.cache
def _announce() -> None:
    log.info("Compiling kernels for this machine; later runs reuse them.")


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, _: Any) -> None:
        _announce()

    def on_end(self, _: Any) -> None:
        pass


@functools.cache
def compiled(function: Callable[..., Any], signature: Any) -> Kernel:
    """`function` as machine code that releases the GIL."""
    if numba.config.DISABLE_JIT:
        raise InputError("gdbench's kernels only run compiled. Unset NUMBA_DISABLE_JIT.")
    # Processes that write numba's index at once can leave it pointing at each other's code.
    with _lock, FileLock(kernel_folder() / f"{function.__module__}.lock"):
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(kernel_folder())
        try:
            kernel = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
        finally:
            numba.config.CACHE_DIR = theirs
        with event.install_listener("numba:compile", _Announcer()), machine.collector_paused():
            kernel.compile(signature)
    kernel.disable_compile()
    return kernel


def compile_meanwhile(compiler: Callable[[], Kernel]) -> None:
    """Have another process call a function that compiles a kernel, the first time it is needed.

    numba compiles on one core. If that process fails, the function's next caller compiles it.
    """
    started = kernel_folder() / f"{compiler.__name__}.started"
    if machine.cores() > 1 and not started.exists():
        started.touch()
        code = f"from {compiler.__module__} import {compiler.__name__} as compiler; compiler()"
        run = functools.partial(subprocess.run, stdin=subprocess.DEVNULL, capture_output=True)
        threading.Thread(target=run, args=[[sys.executable, "-Pc", code]], daemon=True).start()


def entry_point(kernel: Kernel) -> Callable[..., Any]:
    """The kernel without numba's dispatch, which is slow for arguments that are kernels.

    Nothing checks the arguments' types.
    """
    (result,) = kernel.overloads.values()
    call: Callable[..., Any] = result.entry_point
    return call
