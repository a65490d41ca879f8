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
from gdbench.problems.auto_rates import auto_rates
from gdbench.problems.builtin.supervised import Supervised
from gdbench.problems.function import FunctionProblem
from gdbench.problems.problem import Problem
from gdbench.problems.torch_model import TorchProblem
from gdbench.results.columns import MOST_WEIGHTS, Row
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
        elif not isinstance(problem, TorchProblem):
            raise InputError(
                f"{optimizer.name} is a torch.optim class: it needs a PyTorch problem."
            )
        batch, replace = _batch(settings, problem)
        init = _init(settings["init"], problem)
        dtype = problem.default_dtype if settings["dtype"] == "auto" else settings["dtype"]
        if dtype == "float32" and isinstance(problem, Supervised) and not problem.fits_float32:
            raise InputError(f"{label} has values past float32's range. Use dtype=float64.")
        has_chance = isinstance(problem, TorchProblem) and (problem.seeded or problem.stochastic)
        seed = settings["seed"] if batch or init == "random" or has_chance else 0
        columns = _columns(settings, problem) | {"dataset": label, "init": init, "dtype": dtype}
        columns = {key: _cell(value) for key, value in columns.items()}
        effective = columns | {"seed": seed, "sampling": replace}
        key = id(problem), optimizer, identity(tuple(effective.items()))
        if key not in self._setups:
            self._setups[key] = Setup(
                problem=problem,
                optimizer=optimizer,
                hyperparameters={
                    name: settings[f"optimizer.{name}"] for name in optimizer.defaults
                },
                batch=batch,
                replace=replace,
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
    context = setup.problem, setup.optimizer, setup.hyperparameters, setup.batch, setup.limit
    return sorted({*given, *auto_rates(*context)})


def _budgets(setup: Setup, iterations: Sequence[int], epochs: Sequence[float | None]) -> list[int]:
    by_epochs = [math.ceil(round(e * setup.updates_per_epoch, 6)) or 1 for e in epochs if e]
    return [*by_epochs, *(iterations if None in epochs else ())]


def _batch(settings: Settings, problem: Problem) -> tuple[int | None, bool]:
    size, replace = settings["batch_size"], settings["sampling"] == "replace"
    if size != "full" and isinstance(problem, FunctionProblem):
        raise InputError(
            f"A function has no rows to draw batches of {size} from. Use optimizer=gd."
        )
    if size == "full" or (size >= problem.rows and not replace):
        return None, False
    if isinstance(problem, Supervised):
        needed = 16.0 * machine.cores() * size * len(problem.design.names)
        machine.require_memory(needed, f"A batch of {size:,} rows", "Lower batch_size.")
    return size, replace


def _init(init: str | tuple[float, ...], problem: Problem) -> str | tuple[float, ...]:
    if isinstance(init, tuple) and len(init) != problem.size:
        names = problem.design.names if isinstance(problem, Supervised) and problem.convex else []
        order = f" ({words.some(names)})" if len(names) == problem.size else ""
        raise InputError(
            f"init has {words.count(len(init), 'number')}, and the model has "
            f"{words.count(problem.size, 'weight')}{order}."
        )
    if init != "auto":
        return init
    if not isinstance(problem, Supervised):
        return "given"
    return "zeros" if problem.convex else "random"


def _columns(settings: Settings, problem: Problem) -> Row:
    built_in = isinstance(problem, Supervised)
    hidden = {*_NOT_COLUMNS, *([] if isinstance(problem, TorchProblem) else ["device"])}
    if settings["dataset.name"] == "synthetic":
        hidden.remove("dataset.features")
    columns = {
        key: value
        for key, value in settings.items()
        if key not in hidden
        and not key.endswith(".name")
        and (built_in or key.split(".")[0] not in BUILT_IN_ONLY)
    }
    if isinstance(problem, Supervised) and "dataset.target" in columns:
        columns["dataset.target"] = problem.design.dataset.target
    return columns | ({} if built_in and settings["model"] != "auto" else problem.settings)


def _cell(value: Any) -> Any:
    """A setting as a table holds it: lists are written as in an override."""
    if isinstance(value, tuple | list):
        return f"[{','.join(map(str, value))}]"
    return value if isinstance(value, str | int | float | None) else str(value)
