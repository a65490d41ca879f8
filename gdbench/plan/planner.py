"""Expands grids into trials."""

import functools
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from gdbench import machine, words
from gdbench.errors import InputError, unknown
from gdbench.optimizers.catalog import Optimizer, OwnOptimizer
from gdbench.plan import schema, scope
from gdbench.plan.compose import Composer, composer_for
from gdbench.plan.grid import BUDGETS, Grid, make_grid, references
from gdbench.plan.grids import choices
from gdbench.plan.interpolation import Resolver
from gdbench.plan.outline import Outline, refuse_size
from gdbench.plan.request import GROUPS, OPTIONS, Settings
from gdbench.plan.setups import Setups
from gdbench.results.columns import MOST_WEIGHTS
from gdbench.trials import Setup, Trial

_PER_TRIAL = ("lr", *BUDGETS)


class Planner:
    """Makes the trials of an outline, and setups that vary on theirs."""

    def __init__(self, outline: Outline) -> None:
        self.outline, self._setups = outline, Setups(outline.code)

    @functools.cached_property
    def _composer(self) -> Composer:
        return composer_for(self.outline.request.config_dir)

    def trials(self) -> list[Trial]:
        """Every trial. Settings that differ in nothing that has an effect give one."""
        found: dict[Hashable, Trial] = {}
        with machine.serial_blas(), np.errstate(all="ignore"):
            for grid in self.outline.grids:
                for settings, inner in _combinations(grid):
                    setup = self._setups.of(settings, grid.optimizer)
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
        """`setup` with other settings, written as a user would write them.

        Another option of a group starts from its own defaults. The rate and the budget are no
        part of a setup, and are passed over.

        Raises:
            InputError: if a setting is unknown, is not valid, or does not apply to the problem.
        """
        given, optimizer = setup.given, setup.optimizer
        loop = optimizer if isinstance(optimizer, OwnOptimizer) else None
        wanted = {
            scope.full_name(key.removesuffix(".name"), loop): value
            for key, value in changes.items()
            if key not in _PER_TRIAL and not (loop and (key, value) == ("optimizer", loop.name))
        }
        for key in wanted:
            if not scope.applies(key, setup.problem.is_users_code, loop):
                raise scope.refusal(key, loop)
        for group in (group for group in GROUPS if group in wanted):
            given, optimizer = self._with_option(given, optimizer, group, wanted.pop(group))
        grid = self._grid({"optimizer": optimizer if loop else given["optimizer.name"]})
        for key, value in wanted.items():
            if key not in given:
                raise unknown("setting", key, given)
            kind = grid.kinds.get(key) or schema.SCHEMA.get(key, schema.ANYTHING)
            kind = schema.BY_OPTION.get((given["dataset.name"], key), kind)
            given = given | {key: kind.check(key, value)}
        with machine.serial_blas(), np.errstate(all="ignore"):
            return self._setups.of(given, optimizer)

    def _grid(self, picks: Settings) -> Grid:
        return make_grid(self._composer, self.outline.code, [], picks, {})[0]

    def _with_option(
        self, given: Settings, optimizer: Optimizer, group: str, option: Any
    ) -> tuple[Settings, Optimizer]:
        """The settings with the group's keys replaced, and with what else the option sets."""
        (option,) = choices(self._composer, group, [option])
        usual, grid = self._grid({}), self._grid({group: option})

        def is_own(key: str) -> bool:
            return key.split(".")[0] == group and key != "schedule.warmup"

        new = {
            key: grid.check(key, *axis)
            for key, axis in grid.axes.items()
            if key not in (*OPTIONS, *_PER_TRIAL) and (is_own(key) or axis != usual.axes.get(key))
        }
        kept = {key: value for key, value in given.items() if not is_own(key)}
        return kept | new, grid.optimizer if group == "optimizer" else optimizer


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
    """The rates that were asked for, with `auto` spelled out for this setup."""
    given = [rate for rate in asked if rate != "auto"]
    if len(given) == len(asked):
        return given
    return sorted({*given, *setup.auto_rates})


def _budgets(setup: Setup, iterations: Sequence[int], epochs: Sequence[float | None]) -> list[int]:
    by_epochs = [_updates(setup, count) for count in epochs if count]
    return [*by_epochs, *(iterations if None in epochs else ())]


def _updates(setup: Setup, epochs: float) -> int:
    updates = epochs * setup.updates_per_epoch
    if math.isnan(updates):
        raise InputError("data has no length, so epochs cannot be counted. Give iterations.")
    if updates > schema.MOST_UPDATES:
        raise InputError(f"epochs={epochs:g} is too many: a trial has at most 1e15 updates.")
    return math.ceil(round(updates, 6)) or 1
