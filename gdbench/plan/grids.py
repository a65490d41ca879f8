"""Splits a request's axes into grids: one for each problem and each choice from the groups."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Glob

from gdbench.errors import InputError, unknown
from gdbench.optimizers import catalog
from gdbench.plan import interpolation, overrides, scope
from gdbench.plan.compose import Composer
from gdbench.plan.grid import BUDGETS, Grid, make_grid
from gdbench.plan.request import GROUPS, READING, Axes, Settings, Spaced, length
from gdbench.plan.users_code import UsersCode

_MOST_CHOICES = 10_000


class GridMaker:
    """Makes the grids of one request, and refuses a key that none of them has a use for.

    `usual` are axes that hold unless they were `asked` otherwise or do not apply.
    """

    def __init__(self, composer: Composer, code: UsersCode, asked: Axes, usual: Axes) -> None:
        self._composer, self._code, self._asked, self._usual = composer, code, asked, usual
        self._used: set[str] = set()
        self._refusals: dict[str, InputError] = {}

    def grids(self, experiments: list[str | None]) -> list[Grid]:
        """The grids of all these experiments. None stands for no experiment."""
        grids = [grid for name in experiments for grid in self._of_experiment(name)]
        if unused := sorted(set(self._asked) - self._used):
            key = unused[0]
            raise self._refusals.get(key) or _unknown_key(key, grids)
        return grids

    def _of_experiment(self, experiment: str | None) -> Iterator[Grid]:
        chosen = [("experiment", experiment)] if experiment else []
        composition, asked = self._composer.compose(*chosen), self._asked
        axes = overrides.parse(composition.sweep).axes | self._usual
        for key, other in (BUDGETS, BUDGETS[::-1]):
            if key in asked and other not in asked:
                axes[other] = [self._composer.compose().settings[other]]
        problems = (axes | asked).get("problem", [composition.settings["problem"]])
        for problem in itertools.islice(problems, _MOST_CHOICES):
            yield from self._of_problem(chosen, _resolved("problem", problem), axes)

    def _of_problem(self, chosen: list[tuple[str, str]], problem: Any, usual: Axes) -> list[Grid]:
        loop = None if interpolation.is_template(problem) else self._code.own_optimizer(problem)
        axes, names = {}, {}
        for key, axis in (usual | self._asked).items():
            names[key] = name = scope.full_name(key, loop)
            if loop and key == "optimizer" and length(axis) == 1 and list(axis) == [loop.name]:
                self._used.add(key)
            elif loop and key in self._usual and key not in self._asked and name != key:
                continue
            elif scope.applies(name, problem is not None, loop):
                axes[name] = axis
            else:
                self._refusals[key] = scope.refusal(key, loop)
        axes["problem"] = [problem]
        groups = {key: axes.pop(key) for key in list(axes) if self._composer.is_group(key)}
        groups = {key: choices(self._composer, key, axis) for key, axis in groups.items()}
        grids: list[Grid] = []
        stray: dict[str, Settings] = {}
        for combination in itertools.product(*groups.values()):
            picks = dict(zip(groups, combination, strict=True))
            picks |= {"optimizer": loop} if loop else {}
            try:
                grid, unused = make_grid(self._composer, self._code, chosen, picks, axes)
            except InputError as error:
                raise self._blaming_files(error, picks) from None
            grids.append(grid)
            stray |= dict.fromkeys(unused, picks)
        kept = {key for grid in grids for key in grid.axes if key in axes or key in groups}
        self._used.update(key for key, name in names.items() if name in kept)
        for key in sorted(stray.keys() - {key for grid in grids for key in grid.axes}):
            group = key.split(".")[0]
            # An experiment's keys for one option lapse when the user picks another.
            has_lapsed = chosen and (group in self._asked or not scope.applies(key, True, loop))
            if not (has_lapsed or key in map(names.get, self._asked)):
                raise self._blaming_files(_unknown_key(key, grids), stray[key])
        return grids

    def _blaming_files(self, error: InputError, picks: Settings) -> InputError:
        """The error, with the user's option files that may have caused it."""
        files = [self._composer.users_file(*pick) for pick in picks.items()]
        named = ", ".join(str(file) for file in files if file)
        return InputError(f"{error}\nSettings were read from {named}.") if named else error


def choices(composer: Composer, group: str, axis: Sequence[Any] | Spaced) -> list[Any]:
    """The values of a group's axis, each an option, or a table or an optimizer of the user's."""
    options = composer.options(group)
    values = [_resolved(group, value) for value in itertools.islice(axis, _MOST_CHOICES)]
    if isinstance(values[0], Glob):
        # `pair` and `file` cannot run without paths.
        values = values[0].filter([name for name in options if name not in ("pair", "file")])
        if not values:
            raise InputError(f"No {group} matches that glob. There are: {', '.join(options)}")
    for value in values:
        if group == "dataset" and isinstance(value, str):
            known = value in options or Path(value).exists()
            if not known and Path(value).suffix:
                raise InputError(f"There is no file {value}.")
        elif group == "optimizer" and isinstance(value, str):
            is_path = "." in value or ":" in value
            known = value in options or is_path or catalog.user_file(value) is not None
        else:
            is_object = not isinstance(value, int | float | None)
            known = is_object and group in ("dataset", "optimizer")
            known = known or value in options or (group == "experiment" and value is None)
        if not known:
            raise unknown(group, value, options)
    return values


def _resolved(key: str, value: Any) -> Any:
    """A template that needs no other setting, such as `${hydra:runtime.cwd}/data.csv`."""
    if interpolation.is_template(value) and not interpolation.mentioned(key, [value]):
        return interpolation.resolve({"value": value})["value"]
    return value


def _unknown_key(key: str, grids: list[Grid]) -> InputError:
    group, _, name = key.partition(".")
    valid = sorted({key for grid in grids for key in _valid_keys(grid)})
    if group == "dataset" and name in READING:
        return InputError(f"--{name} applies to a table. Give one with --data FILE.")
    if group not in GROUPS:
        return unknown("setting", key, valid)
    options = ", ".join(dict.fromkeys(str(*grid.axes[group]) for grid in grids))
    own = [key for key in valid if key.startswith(f"{group}.")]
    if not own:
        return InputError(f"Unknown setting {key!r}: {group}={options} has no keys of its own.")
    return unknown(f"setting for {group}={options}:", key, own)


def _valid_keys(grid: Grid) -> list[str]:
    loop = grid.optimizer if isinstance(grid.optimizer, catalog.OwnOptimizer) else None
    is_users = list(grid.axes["problem"]) != [None]
    known = [key for key in (*GROUPS, *grid.kinds) if scope.applies(key, is_users, loop)]
    return [*known, *(loop.defaults if loop else ())]
