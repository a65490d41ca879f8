"""A stack on a CUDA device whose steps are captured once and then replayed without Python."""

import random
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch

from gdbench import usercode
from gdbench.engines.pytorch.stack import Stack
from gdbench.problems.pytorch import nested
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.problem import TorchProblem
from gdbench.trials import Trial

T = TypeVar("T")
# Batches of further shapes are run as they come, since each graph keeps its own memory.
_MOST_GRAPHS = 6
_REPLAYABLE: "weakref.WeakKeyDictionary[TorchProblem, bool]" = weakref.WeakKeyDictionary()


class Captured(NamedTuple):
    """A graph, with the tensors that hold its batch and its result."""

    graph: torch.cuda.CUDAGraph
    inputs: list[torch.Tensor]
    result: torch.Tensor | None


class GraphedStack(Stack):
    """Each kind of call is run plainly once, which loads its kernels, and captured the next time.

    A graph repeats only what was done on the device, so the user's code must keep no state in
    Python, and never wait for a value. `can_replay` tells.
    """

    warm_up = 2

    def __init__(self, trials: Sequence[Trial], budget: int) -> None:
        super().__init__(trials, budget)
        self._captured: dict[Hashable, Captured] = {}
        self._seen: set[Hashable] = set()
        self._factor = self._clips.new_ones((), dtype=torch.float64)
        self._stream = torch.cuda.Stream(self._clips.device)

    def _replayed(
        self, name: Hashable, function: Callable[[Batch], torch.Tensor | None], batch: Batch = ()
    ) -> torch.Tensor | None:
        """What `function(batch)` gives, from a graph where there can be one."""
        leaves = nested.leaves(batch)
        if not all(isinstance(leaf, torch.Tensor) for leaf in leaves):
            return function(batch)
        key = name, repr(nested.mapped(lambda leaf: (leaf.shape, leaf.dtype), batch))
        if key not in self._captured:
            if key not in self._seen or len(self._captured) >= _MOST_GRAPHS:
                self._seen.add(key)
                return self._aside(lambda: function(batch))
            self._captured[key] = self._aside(lambda: _capture(function, nested.cloned(batch)))
        graph, inputs, result = self._captured[key]
        if inputs:
            torch._foreach_copy_(inputs, leaves)
        graph.replay()
        return result

    def _aside(self, function: Callable[[], T]) -> T:
        """Run on a stream of its own, as a capture and the steps that prepare it have to."""
        main = torch.cuda.current_stream(self._clips.device)
        self._stream.wait_stream(main)
        try:
            with torch.cuda.stream(self._stream):
                return function()
        finally:
            main.wait_stream(self._stream)

    def _backward(self, batch: Batch, is_first: bool) -> torch.Tensor:
        backward = super()._backward
        losses = self._replayed(("backward", is_first), lambda b: backward(b, is_first), batch)
        assert losses is not None
        return losses.clone()

    def _apply(self, factor: float | torch.Tensor) -> None:
        apply = super()._apply
        if not self.setup.schedule.is_constant:
            self._factor.fill_(factor)
        self._replayed("update", lambda _: apply(self._factor))

    def keep(self, lanes: list[int]) -> None:
        super().keep(lanes)
        self._captured.clear()


def can_replay(problem: TorchProblem) -> bool:
    """Whether a step changes nothing that Python holds, and never waits for the device."""
    if problem not in _REPLAYABLE:
        _REPLAYABLE[problem] = problem.recipe.device.type == "cuda" and _is_pure(problem)
    return _REPLAYABLE[problem]


def _is_pure(problem: TorchProblem) -> bool:
    training = problem.training()

    def python_state() -> str:
        for buffer in training.module.buffers():
            buffer.detach().zero_()
        generators = random.getstate(), np.random.get_state(), torch.get_rng_state()
        code = problem.recipe.given.step, training.loss, training.module
        return usercode.fingerprint(code, generators)

    with training.isolation, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        batch, before = training.place(problem.example), python_state()
        mode = torch.cuda.get_sync_debug_mode()
        torch.cuda.set_sync_debug_mode("error")
        try:
            torch.autograd.grad(training.loss_of(batch), training.parameters, allow_unused=True)
        except RuntimeError:
            return False
        finally:
            torch.cuda.set_sync_debug_mode(mode)
        return python_state() == before


def _capture(function: Callable[[Batch], torch.Tensor | None], batch: Batch) -> Captured:
    graph, inputs = torch.cuda.CUDAGraph(), nested.tensors(batch)
    # A DataLoader's thread may be pinning memory meanwhile.
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        result = function(batch)
    finally:
        graph.capture_end()
    return Captured(graph, inputs, result)
