"""Times a few steps, alone and stacked, to choose how many trials advance together."""

import contextlib
import logging
import math
import time
import weakref
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np
import psutil

from gdbench import usercode
from gdbench.engines.pytorch.flat import FlatLane
from gdbench.engines.pytorch.lanes import Lanes
from gdbench.engines.pytorch.learner import Learner
from gdbench.engines.pytorch.packed_state import load_kernel
from gdbench.engines.pytorch.stack import Stack
from gdbench.engines.pytorch.tables import torch_problem
from gdbench.engines.pytorch.twins import missing_setting, twin_of
from gdbench.facts import Noise
from gdbench.kernels.layout import Array
from gdbench.problems.problem import Problem
from gdbench.problems.pytorch.training import as_array
from gdbench.trials import Setup, Trial

log = logging.getLogger("gdbench")
# Stacking saves the cost of calling kernels. A step that takes longer has little of that to save.
_SLOWEST_TO_STACK = 0.05
# In floating-point operations: a step that is mostly those calls, and one that is hardly any.
_LIGHT_STEP, _HEAVY_STEP = 1e7, 1e8
_FEW_LANES, _MOST_LANES = 8, 64
# The compiled rule has one core, and torch.optim has all.
_LARGEST_FLAT = 500_000
# A stack must be this much quicker than torch.optim's lone trials, as a FlatLane is about that.
_WORTHWHILE = 0.7
# So low that rounding errors do not grow while the steps are compared.
_GENTLE_RATE = 1e-9
# A run with random updates evaluates all its rows about this often.
_CHECKPOINTS = 28
_PACES: "weakref.WeakKeyDictionary[Problem, dict[Hashable, Pace]]" = weakref.WeakKeyDictionary()


class Timing(NamedTuple):
    """Seconds for a step of all the lanes, and for all else that a block of them does."""

    step: float
    once: float


class Pace:
    """What one setup's steps cost. A stack is timed only when it is first thought of.

    Attributes:
        alone: the timing of one trial under torch.optim.
        suits_flat_lane: whether a trial that is not stacked is quicker as a FlatLane.
    """

    def __init__(self, setup: Setup) -> None:
        self._timings: dict[int, Timing | None] = {}
        self._readings = np.empty(0)
        # Where the user's code fails, its trials will say so, and quickly.
        self.alone = self._time(setup, 1) or Timing(1e-3, 0)
        is_quick = self._readings.size and self.alone.step < _SLOWEST_TO_STACK
        is_stackable = bool(is_quick) and _is_stackable(setup)
        self._flops = torch_problem(setup).step_flops(setup.batch)
        self._most_lanes = _room(setup) if is_stackable and self._flops < _HEAVY_STEP else 1
        self.suits_flat_lane = is_stackable and setup.problem.size <= _LARGEST_FLAT

    def _time(self, setup: Setup, lanes: int) -> Timing | None:
        trials = [setup.trial(_GENTLE_RATE, 10)] * lanes
        if lanes > 1:
            load_kernel(setup)
        try:
            timing, readings = _timed(
                setup, lambda: (start_stack if lanes > 1 else _start_alone)(trials, 10)
            )
        except usercode.FAILURES as error:
            log.debug("Timing %d trials at once failed. %s", lanes, usercode.explain(error))
            return None
        if lanes == 1:
            self._readings = readings
            return timing
        tolerance = 1e-4 if setup.autocast == "none" else 2e-2
        if np.allclose(readings, self._readings, rtol=tolerance, atol=0):
            return timing
        log.debug("Stacked trials do not get a lone trial's numbers, so they run one by one.")
        return None

    def is_mostly_calls(self, setup: Setup) -> bool:
        """Whether its trials can be stacked, and a step has too little arithmetic to count."""
        if self._flops > _LIGHT_STEP:
            return False
        self.choose(setup, _FEW_LANES)
        return bool(self._timings) and None not in self._timings.values()

    def choose(self, setup: Setup, asked: int) -> int:
        """The number of lanes, up to `asked`, at which a trial is quickest."""
        most = min(asked, self._most_lanes)
        if most < 2:
            return 1
        best, least = 1, self.alone.step * _WORTHWHILE
        for lanes in sorted({min(most, _FEW_LANES), most}):
            if not any(abs(math.log(known / lanes)) < 0.5 for known in self._timings):
                self._timings[lanes] = self._time(setup, lanes)
            if None in self._timings.values():
                return 1
            each = self.timing(lanes).step / lanes
            if each < least * (1 if best == 1 else 1.1):
                best, least = lanes, each
            elif each > self.alone.step * 0.9:
                break
        return best

    def timing(self, lanes: int) -> Timing:
        """For so many lanes, in between the numbers that were timed."""
        known = sorted((n, *timing) for n, timing in self._timings.items() if timing)
        if lanes == 1 or not known:
            return Timing(self.alone.step * lanes, self.alone.once * lanes)
        counts, *columns = zip(*known, strict=True)
        beyond = max(lanes / counts[-1], 1)
        return Timing(*(float(np.interp(lanes, counts, column)) * beyond for column in columns))


def pace_of(setup: Setup) -> Pace:
    """Measured once for all the setups of a problem that cost the same."""
    paces, twin = _PACES.setdefault(setup.problem, {}), twin_of(setup)
    key = (
        setup.optimizer,
        twin and twin.rule,
        setup.batch,
        setup.accumulate,
        setup.dtype,
        setup.autocast,
    )
    if key not in paces:
        paces[key] = Pace(setup)
    return paces[key]


def _start_alone(trials: list[Trial], budget: int) -> Lanes:
    return Learner(trials[0], budget)


def start_stack(trials: list[Trial], budget: int) -> Lanes:
    """The trials at their start, under one of gdbench's rules."""
    if len(trials) == 1:
        return FlatLane(trials, budget)
    return Stack(trials, budget)


def _clock() -> Array:
    return np.array([time.perf_counter(), time.process_time()])


def _since(started: Array) -> float:
    """The time that passed, less most of any that other programs had the processor for."""
    passed, used = _clock() - started
    # Some systems count a process's time too coarsely to see a step.
    return float(min(passed, used) if used > passed / 20 else passed)


def _timed(setup: Setup, start: Callable[[], Lanes]) -> tuple[Timing, Array]:
    """Also returns the first two steps' losses and gradient norms, for one lane."""
    started = time.perf_counter()
    with setup.problem.surroundings():
        lanes = start()
    once, times, readings = time.perf_counter() - started, list[float](), []
    with lanes.surroundings(), contextlib.closing(lanes):
        # The first step loads code and fills caches. A slow one is telling enough as it is.
        while len(times) < (2 if min(times, default=0) > _SLOWEST_TO_STACK else 3):
            clock = _clock()
            reading = lanes.read()
            lanes.update()
            readings.append([as_array(values).flat[0] for values in reading[:2]])
            times.append(_since(clock))
    step = min(times)
    if setup.noise is Noise.UPDATES:
        # A row costs a third as much without its gradient, and less again in a large batch.
        problem = torch_problem(setup)
        flops = _CHECKPOINTS * problem.checkpoint_rows * problem.habits.flops_per_row / 3
        once += flops * reading.loss.numel() / 3e10
    return Timing(step, once + 2 * step), np.array(readings[:2])


def _is_stackable(setup: Setup) -> bool:
    problem, twin = torch_problem(setup), twin_of(setup)
    if twin is None or missing_setting(twin.rule, problem.group_settings) or setup.solo:
        return False
    is_wide = setup.dtype in ("float32", "float64") and setup.autocast != "float16"
    habits = problem.habits
    is_plain = habits.has_plain_gradients and not habits.has_gradient_hooks
    return is_wide and is_plain and habits.uses_all_weights and problem.recipe.device.type == "cpu"


def _room(setup: Setup) -> int:
    """How many lanes fit in a quarter of the free memory."""
    problem = torch_problem(setup)
    # Weights, gradients, the rule's state and its temporaries; values and their gradients.
    each = 12 * problem.size * 4 + 3 * problem.step_rows(setup.batch) * problem.habits.bytes_per_row
    each *= 2 if setup.dtype == "float64" else 1
    return min(int(psutil.virtual_memory().available / 4 / each), _MOST_LANES)
