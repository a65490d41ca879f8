"""Gives each trial its own random numbers, and leaves the user's generators as they were."""

import contextlib
import pickle
import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


class Chance:
    """One trial's states of the global generators, and of the user's `own`.

    The global ones start as after `np.random.seed(seed)` and its like. The user's own start as
    they stand under seed 0, so that this trial is the one that their own script would run.
    """

    def __init__(self, seed: int, own: Sequence[Any] = ()) -> None:
        shared = _global_generators()
        self._generators = [*shared, *own]
        with _restoring(self._generators):
            for generator in shared:
                _seed(generator, seed)
            for place, generator in enumerate(own if seed else ()):
                _seed(generator, int(np.random.SeedSequence([seed, place]).generate_state(1)[0]))
            self._states = list(map(_state, self._generators))

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Let the generators go on from where this trial left them."""
        with _restoring(self._generators):
            for generator, state in zip(self._generators, self._states, strict=True):
                _set_state(generator, state)
            try:
                yield
            finally:
                self._states = list(map(_state, self._generators))

    def position(self) -> list[bytes]:
        """Equal before and after `active` if nothing was drawn meanwhile."""
        return [
            s.numpy().tobytes() if hasattr(s, "numpy") else pickle.dumps(s) for s in self._states
        ]


def _global_generators() -> list[Any]:
    torch = sys.modules.get("torch")
    in_torch = [torch.default_generator, *torch.cuda.default_generators] if torch else []
    return [random, np.random, *in_torch]


@contextlib.contextmanager
def _restoring(generators: Sequence[Any]) -> Iterator[None]:
    states = list(map(_state, generators))
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            _set_state(generator, state)


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.BitGenerator):
        return generator.state
    if generator is np.random or isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.getstate() if hasattr(generator, "getstate") else generator.get_state()


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = state
    elif hasattr(generator, "setstate"):
        generator.setstate(state)
    else:
        generator.set_state(state)


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.BitGenerator):
        generator.state = type(generator)(seed).state
    elif hasattr(generator, "manual_seed"):
        generator.manual_seed(seed)
    else:
        generator.seed(seed % 2**32)
