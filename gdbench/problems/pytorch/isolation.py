"""Gives a trial random numbers and a gradient mode of its own, and puts the caller's back."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from gdbench.usercode.seeding import Chance


@contextlib.contextmanager
def training_mode(device: torch.device) -> Iterator[None]:
    """Undo any `no_grad`, `inference_mode` or `autocast` that the caller is in."""
    with contextlib.ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.enable_grad())
        if torch.is_autocast_enabled(device.type):
            modes.enter_context(torch.autocast(device.type, enabled=False))
        yield


class Isolation:
    """A context in which gradients are on, and all random numbers follow from one seed.

    It can be nested, and entered again: the generators then go on where they were.
    """

    def __init__(self, seed: int, device: torch.device, generators: Sequence[Any]) -> None:
        self.chance, self._device, self._depth = Chance(seed, generators), device, 0
        self._contexts = contextlib.ExitStack()

    def __enter__(self) -> None:
        if not self._depth:
            self._contexts.enter_context(self.chance.active())
            self._contexts.enter_context(training_mode(self._device))
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._contexts.close()
