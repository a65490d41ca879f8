"""Turns one value of each setting into a `Setup`, leaving out whatever has no effect."""

import re
from collections.abc import Hashable
from typing import Any

from gdbench import words
from gdbench.errors import InputError
from gdbench.optimizers.catalog import Optimizer, OwnOptimizer
from gdbench.optimizers.schedule import Schedule
from gdbench.plan import scope
from gdbench.plan.inputs import Inputs, keys_of
from gdbench.plan.request import READING, Settings
from gdbench.plan.users_code import UsersCode, identity
from gdbench.problems.custom import NUMPY_TYPES
from gdbench.problems.problem import Init, Problem
from gdbench.results.columns import Cell
from gdbench.trials import Setup

_NOT_COLUMNS = {
    *("problem", "device", "dataset.path"),
    *(f"dataset.{key}" for key in READING if key != "target"),
}


class Setups:
    """The setups of one sweep. Settings that differ in nothing that has an effect share one."""

    def __init__(self, code: UsersCode) -> None:
        self._inputs = Inputs(code)
        self._known: dict[Hashable, Setup] = {}

    def of(self, settings: Settings, optimizer: Optimizer) -> Setup:
        """The setup, or an error that says why the problem cannot be run with these settings."""
        label, problem = self._inputs.problem(settings)
        batch, sampling = _batch(settings, problem)
        dtype = _dtype(settings["dtype"], problem)
        if reason := problem.refusal(batch, dtype):
            raise InputError(reason)
        init = _init(settings["init"], problem)
        is_random = batch or init == "random" or problem.starts_by_seed or problem.is_random
        # Several equal gradients, of all the rows each, average to the one.
        is_exact = problem.rows > 1 and not batch and not problem.is_random
        effective: Settings = {
            "seed": settings["seed"] if is_random else 0,
            "sampling": sampling,
            "accumulate": 1 if is_exact else settings["accumulate"],
        }
        shown = settings | {"init": init, "dtype": dtype}
        columns = _columns(shown, problem, optimizer) | {"dataset": label}
        own = {name: settings[f"optimizer.{name}"] for name in optimizer.defaults}
        key = id(problem), optimizer, identity((*(columns | effective).items(), *own.values()))
        if key not in self._known:
            self._known[key] = Setup(
                problem=problem,
                optimizer=optimizer,
                hyperparameters=own,
                batch=batch,
                autocast=settings["autocast"],
                schedule=Schedule(settings["schedule.name"], **keys_of("schedule", settings)),
                clip=settings["clip"],
                init=init,
                dtype=dtype,
                tol=settings["tol"],
                solo=settings["timing"] == "solo",
                target_loss=settings["target_loss"],
                columns=columns,
                given=settings,
                **effective,
            )
        return self._known[key]


def _batch(settings: Settings, problem: Problem) -> tuple[int | None, str]:
    """The rows in a batch, or None for all; and the way of drawing them that has this effect."""
    size, sampling = settings["batch_size"], settings["sampling"]
    if problem.is_users_code and problem.rows == 1:
        # It has no rows that gdbench could draw. It words its own refusal of a batch.
        if sampling != "shuffle" and size == "full":
            raise InputError(f"sampling does not apply to {problem.name}, which has no rows.")
        return None if size == "full" else size, sampling
    if size != "full" and size > problem.rows and sampling == "drop_last":
        raise InputError(
            f"sampling=drop_last leaves no batch of {size:,} in {words.count(problem.rows, 'row')}."
        )
    if size == "full" or (size >= problem.rows and sampling != "replace"):
        return None, "shuffle"
    drops_nothing = sampling == "drop_last" and problem.rows % size == 0
    return size, "shuffle" if drops_nothing else sampling


def _dtype(asked: str, problem: Problem) -> str:
    if asked not in ("auto", *NUMPY_TYPES) and not problem.is_users_code:
        raise InputError(f"dtype={asked} applies to PyTorch problems.")
    return problem.default_dtype if asked == "auto" else asked


def _init(init: Init, problem: Problem) -> Init:
    if isinstance(init, tuple) and len(init) != problem.size:
        order = f" ({words.some(problem.weight_names)})" if problem.weight_names else ""
        raise InputError(
            f"init has {words.count(len(init), 'number')}, and the model has "
            f"{words.count(problem.size, 'weight')}{order}."
        )
    return problem.default_init if init == "auto" else init


def _columns(settings: Settings, problem: Problem, optimizer: Optimizer) -> dict[str, Cell]:
    loop = optimizer if isinstance(optimizer, OwnOptimizer) else None
    hidden = set(_NOT_COLUMNS)
    if settings["dataset.name"] == "synthetic":
        hidden.remove("dataset.features")
    columns = {
        key: value
        for key, value in settings.items()
        if key not in hidden
        and not key.endswith(".name")
        and (key == "optimizer" or scope.applies(key, problem.is_users_code, loop))
    }
    if problem.table_form and "dataset.target" in columns:
        columns["dataset.target"] = problem.table_form.design.dataset.target
    if problem.is_users_code or settings["model"] == "auto":
        columns |= problem.settings
    return {key: _cell(value) for key, value in columns.items()}


def _cell(value: Any) -> Cell:
    """A setting as a table holds it. A list is written as in an override, and data is not shown."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, tuple | list):
        return f"[{','.join(str(_cell(item)) for item in value)}]"
    if hasattr(value, "shape"):
        return f"{type(value).__name__} of shape {tuple(value.shape)}"
    # An object's address differs from run to run.
    return str(getattr(value, "__name__", re.sub(r" at 0x\w+", "", str(value))))
