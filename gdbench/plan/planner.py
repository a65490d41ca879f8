"""Expands grids into trials."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from gdbench import machine, words
from gdbench.errors import InputError
from gdbench.optimizers import catalog
from gdbench.optimizers.rule import Rule
from gdbench.optimizers.schedule import Schedule
from gdbench.plan.grid import BUDGETS, BUILT_IN_ONLY, Grid, references
from gdbench.plan.inputs import Inputs, identity, keys_of
from gdbench.plan.interpolation import Resolver
from gdbench.plan.outline import Outline, refuse_size
from gdbench.plan.request import READING, Settings
from gdbench.problems.problem import Problem
from gdbench.results.columns import MOST_WEIGHTS, Cell
from gdbench.trials import Setup, Trial

_PER_TRIAL = ("lr", *BUDGETS)
_NOT_COLUMNS = {
    "problem",
    "dataset.path",
    *(f"dataset.{key}" for key in READING if key != "target"),
}


class Planner:
    def __init__(self, outline: Outline) -> None:
        self.outline, self._inputs = outline, Inputs()
        self._setups: dict[Hashable, Setup] = {}

    def trials(self) -> list[Trial]:
        """Settings that differ in nothing that has an effect give one trial."""
        found: dict[Hashable, Trial] = {}
        with machine.serial_blas(), np.errstate(all="ignore"):
            for grid in self.outline.grids:
                for settings, inner in _combinations(grid):
                    setup = self.setup(settings, grid.optimizer)
                    budgets = _budgets(setup, inner["iterations"], inner["epochs"])
                    for lr, budget in itertools.product(rates(setup, inner["lr"]), budgets):
                        found[id(setup), lr, budget] = setup.trial(lr, budget)
        refuse_size(len(found), self.outline.options["max_trials"])
        weights = sum(trial.setup.problem.size for trial in found.values())
        what = f"The weights of {words.count(len(found), 'trial')}"
        machine.require_memory(
            32.0 * min(weights, MOST_WEIGHTS * len(found)), what, "Split the sweep."
        )
        return list(found.values())

    def variation(self, setup: Setup, changes: Settings) -> Setup:
        """`setup` with other settings. Another optimizer starts from its own defaults."""
        given, optimizer = setup.given, setup.optimizer
        if "optimizer" in changes:
            optimizer = catalog.find(changes["optimizer"])
            given = {key: value for key, value in given.items() if not key.startswith("optimizer.")}
            given |= {
                f"optimizer.{k}": v
                for k, v in {"name": optimizer.name, **optimizer.defaults}.items()
            }
        return self.setup(given | changes, optimizer)

    def setup(self, settings: Settings, optimizer: catalog.Optimizer) -> Setup:
        label, problem = self._inputs.problem(settings)
        if isinstance(optimizer, Rule):
            _ = optimizer.program
        batch, sampling = _batch(settings, problem)
        init = _init(settings["init"], problem)
        dtype = problem.default_dtype if settings["dtype"] == "auto" else settings["dtype"]
        asked = settings["batch_size"]
        if reason := problem.refusal(
            None if asked == "full" else asked if problem.rows == 1 else batch, dtype
        ):
            raise InputError(reason)
        has_chance = problem.starts_by_seed or problem.is_random
        seed = settings["seed"] if batch or init == "random" or has_chance else 0
        columns = _columns(settings, problem) | {"dataset": label, "init": init, "dtype": dtype}
        columns = {key: _cell(value) for key, value in columns.items()}
        effective = columns | {"seed": seed, "sampling": sampling}
        key = id(problem), optimizer, identity(tuple(effective.items()))
        if key not in self._setups:
            self._setups[key] = Setup(
                problem=problem,
                optimizer=optimizer,
                hyperparameters={
                    name: settings[f"optimizer.{name}"] for name in optimizer.defaults
                },
                batch=batch,
                sampling=sampling,
                accumulate=settings["accumulate"],
                autocast=settings["autocast"],
                schedule=Schedule(settings["schedule.name"], **keys_of("schedule", settings)),
                clip=settings["clip"],
                init=init,
                seed=seed,
                dtype=dtype,
                tol=settings["tol"],
                solo=settings["timing"] == "solo",
                target_loss=settings["target_loss"],
                columns=columns,
                given=settings,
            )
        return self._setups[key]


def _combinations(grid: Grid) -> Iterator[tuple[Settings, dict[str, Sequence[Any]]]]:
    """Each combination of the settings that make a setup, with the rates and budgets to try."""
    referred = set().union(*(references(key, axis) for key, axis in grid.axes.items()))
    inner = {key: list(grid.axes[key]) for key in _PER_TRIAL if key not in referred}
    outer = {key: axis for key, axis in grid.axes.items() if key not in inner}
    resolver = Resolver(referred)
    for values in itertools.product(*outer.values()):
        settings = dict(zip(outer, values, strict=True))
        if referred:
            settings |= {key: grid.check(key, value) for key, value in resolver(settings).items()}
        yield settings, inner | {key: [settings.pop(key)] for key in _PER_TRIAL if key in settings}


def rates(setup: Setup, asked: Sequence[Any] = ("auto",)) -> list[float]:
    given = [rate for rate in asked if rate != "auto"]
    if len(given) == len(asked):
        return given
    return sorted({*given, *setup.auto_rates})


def _budgets(setup: Setup, iterations: Sequence[int], epochs: Sequence[float | None]) -> list[int]:
    by_epochs = [math.ceil(round(e * setup.updates_per_epoch, 6)) or 1 for e in epochs if e]
    return [*by_epochs, *(iterations if None in epochs else ())]


def _batch(settings: Settings, problem: Problem) -> tuple[int | None, str]:
    size, sampling = settings["batch_size"], settings["sampling"]
    if size == "full" or (size >= problem.rows and sampling != "replace"):
        return None, "shuffle"
    return size, sampling


def _init(init: str | tuple[float, ...], problem: Problem) -> str | tuple[float, ...]:
    if isinstance(init, tuple) and len(init) != problem.size:
        order = f" ({words.some(problem.weight_names)})" if problem.weight_names else ""
        raise InputError(
            f"init has {words.count(len(init), 'number')}, and the model has "
            f"{words.count(problem.size, 'weight')}{order}."
        )
    return problem.default_init if init == "auto" else init


def _columns(settings: Settings, problem: Problem) -> dict[str, Cell]:
    built_in = not problem.is_users_code
    hidden = {*_NOT_COLUMNS, "device"}
    if settings["dataset.name"] == "synthetic":
        hidden.remove("dataset.features")
    columns = {
        key: value
        for key, value in settings.items()
        if key not in hidden
        and not key.endswith(".name")
        and (built_in or key.split(".")[0] not in BUILT_IN_ONLY)
    }
    if problem.table_form and "dataset.target" in columns:
        columns["dataset.target"] = problem.table_form.design.dataset.target
    return columns | ({} if built_in and settings["model"] != "auto" else problem.settings)


def _cell(value: Any) -> Any:
    """A setting as a table holds it: lists are written as in an override."""
    if isinstance(value, tuple | list):
        return f"[{','.join(map(str, value))}]"
    return value if isinstance(value, str | int | float | None) else str(value)
