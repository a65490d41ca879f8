"""Finds out whether the user's code keeps state from step to step, such as a counter."""

import logging

import torch

from gdbench import usercode
from gdbench.errors import InputError
from gdbench.problems.pytorch.nested import Batch
from gdbench.problems.pytorch.training import Training

log = logging.getLogger("gdbench")
_REMEDY = "Keep such state in the module, which each trial has a copy of, or write a gdbench.Loop."


def keeps_state(training: Training, example: Batch) -> bool:
    """Whether a later step may do what the first does not, such as draw random numbers.

    State outside the module would pass from trial to trial, so it is refused if the loss reads it.
    """
    given = training.recipe.given
    # torch makes classes for one layer alone, as in `parametrize`, and those reach into it.
    classes = list(dict.fromkeys(map(type, _users_layers(training.module))))
    shared = given.step, given.loss, classes

    def loss() -> torch.Tensor:
        with training.recipe.isolation(0):
            return training.loss_of(training.place(example)).detach()

    outside, inside = usercode.fingerprint(shared), _numbers_in(training.module)
    first = loss()
    now = usercode.fingerprint(shared)
    # A fingerprint that is unsure differs each time.
    if now == outside or now != usercode.fingerprint(shared):
        return _numbers_in(training.module) != inside
    if not torch.allclose(loss(), first, rtol=1e-6, atol=0, equal_nan=True):
        raise InputError(
            "The loss depends on something outside the module that each step changes, such as a "
            f"counter, so each trial would go on from the last. {_REMEDY}"
        )
    log.warning(
        "Each step changes something outside the module, and all trials share it. That is harmless "
        "if training never reads it. %s",
        _REMEDY,
    )
    return True


def _users_layers(module: torch.nn.Module) -> list[torch.nn.Module]:
    return [part for part in module.modules() if not type(part).__module__.startswith("torch.")]


def _numbers_in(module: torch.nn.Module) -> str:
    """The single numbers that layers hold. Those of torch's own decide nothing that is random."""
    parts = _users_layers(module)
    values = (value for part in parts for value in (*vars(part).values(), *part.buffers(False)))
    return repr(
        [
            value
            for value in values
            if isinstance(value, int | float) or (torch.is_tensor(value) and value.numel() == 1)
        ]
    )
