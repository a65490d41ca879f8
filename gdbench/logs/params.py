"""What the runs' params say: each run's rate, and which runs differ in nothing else."""

import ast
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gdbench import words
from gdbench.errors import InputError, unknown
from gdbench.logs import names
from gdbench.results.logged import Log, LoggedRun

Params = Mapping[str, str]
_FEWEST_TO_ASK = 4


class Rates(NamedTuple):
    """Each run's rate, NaN where it has none; the params that gave them; and that in words."""

    values: list[float]
    params: list[str]
    origin: str


def flattened(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, str]:
    """Params under dotted names. A section that was logged whole, as a dict's text, is opened."""
    flat: dict[str, str] = {}
    for key, value in nested.items():
        section = _section(value) if isinstance(value, str) else value
        if isinstance(section, dict) and section:
            flat |= flattened(section, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = str(value)
    return flat


def _section(text: str) -> object:
    try:
        return ast.literal_eval(text) if text.startswith("{") else text
    except (ValueError, SyntaxError, TypeError):
        return text


def number(text: str | None) -> float:
    """The number that a param spells; NaN if it spells none."""
    try:
        return float(text or "nan")
    except ValueError:
        return math.nan


def _rate(text: str | None) -> float:
    value = number(text)
    return value if 0 < value < math.inf else math.nan


def _keys(runs: Sequence[LoggedRun]) -> list[str]:
    return sorted({key for run in runs for key in run.params})


def varies(runs: Sequence[LoggedRun], key: str) -> bool:
    """Whether a param differs between runs. One that some runs lack does."""
    return len({run.params.get(key) for run in runs}) > 1


def find_rates(log: Log, runs: Sequence[LoggedRun], named: str | None) -> Rates:
    """The rates from the param or metric that is `named`, or else from one with a usual name."""
    keys, metrics = _keys(runs), sorted({name for run in runs for name in run.metrics})
    if named is not None and named not in keys + metrics:
        raise unknown("param for --lr:", named, keys + metrics)
    wanted: Callable[[str], bool] = names.is_rate if named is None else named.__eq__
    given = {key: [_rate(run.params.get(key)) for run in runs] for key in keys if wanted(key)}
    given = {key: own for key, own in given.items() if not all(map(math.isnan, own))}
    if named in keys and not given:
        raise InputError(f"The param {named} is not a positive number in any run.")
    if given:
        # A default that was never changed, such as a scheduler's, gives way to what was swept.
        swept = {key: own for key, own in given.items() if len({v for v in own if v > 0}) > 1}
        return _agreed(swept or given, "{}")
    wanted = names.is_rate_metric if named is None else named.__eq__
    peaks = {name: [_peak(log, run, name) for run in runs] for name in metrics if wanted(name)}
    if peaks:
        return _agreed(peaks, "the highest logged {}")._replace(params=[])
    return Rates([math.nan] * len(runs), [], "")


def _peak(log: Log, run: LoggedRun, metric: str) -> float:
    if metric not in run.metrics:
        return math.nan
    values = log.points(run.run_id, metric).values
    # Seven digits undo the error of a rate that was logged in float32.
    return _rate(f"{values[np.isfinite(values)].max(initial=0):.7g}")


def _agreed(candidates: dict[str, list[float]], origin: str) -> Rates:
    """Several names are one rate if no run has two values under them."""
    by_run = [{v for v in own if v > 0} for own in zip(*candidates.values(), strict=True)]
    if any(len(own) > 1 for own in by_run):
        raise InputError(
            f"The learning rate may be any of {words.some(list(candidates), 12)}. "
            "Name it with --lr."
        )
    values = [min(own, default=math.nan) for own in by_run]
    return Rates(values, list(candidates), origin.format(" or ".join(candidates)))


def named_param(runs: Sequence[LoggedRun], is_named: Callable[[str], bool]) -> str | None:
    """The param with such a name whose values are words. One that varies comes first."""
    keys = [
        key
        for key in _keys(runs)
        if is_named(key) and all(math.isnan(number(run.params.get(key))) for run in runs)
    ]
    return min(keys, key=lambda key: (not varies(runs, key), len(key)), default=None)


def grouping_params(
    runs: Sequence[LoggedRun], rates: Rates, always: Sequence[str], asked: Sequence[str] | None
) -> list[str]:
    """The params that runs must share to be compared by their rate alone.

    They are those that the user `asked` for, or else all that vary and could matter.
    """
    keys = _keys(runs)
    if asked is not None:
        if absent := [key for key in asked if key not in keys]:
            raise unknown(
                "param for --by:", absent[0], [key for key in keys if varies(runs, key)] or keys
            )
        return [key for key in dict.fromkeys(asked) if key not in rates.params]
    chosen = [
        key
        for key in keys
        if varies(runs, key)
        and key not in rates.params
        and (key in always or _could_matter(runs, rates, key))
    ]
    fewer = [key for key in chosen if key in always]
    if len(runs) >= _FEWEST_TO_ASK and _most_rates(runs, rates, chosen) < min(
        2, _most_rates(runs, rates, fewer)
    ):
        raise InputError(
            f"These params vary besides the rate: {words.some(chosen, 12)}. No two rates were "
            "tried with all of them the same. Name those to group the runs by, as in "
            f"--by {(fewer or chosen)[0]}, or compare all the runs with --by none."
        )
    return chosen


def _could_matter(runs: Sequence[LoggedRun], rates: Rates, key: str) -> bool:
    if names.is_seed(key) or (names.is_bookkeeping(key) and not names.is_input_path(key)):
        return False
    values = [run.params.get(key) for run in runs]
    # These matter only where they are not just another spelling of the rate or of the run.
    if names.is_side_rate(key) or names.is_rate(key) or names.is_input_path(key):
        return _most_rates(runs, rates, [key]) > 1
    # In a sweep of rates, text that is new in each of many runs is a label.
    is_text = all(math.isnan(number(value)) for value in values)
    is_swept = _most_rates(runs, rates, []) > 1
    return not (is_text and is_swept and len(set(values)) == len(runs) >= _FEWEST_TO_ASK)


def _most_rates(runs: Sequence[LoggedRun], rates: Rates, keys: Sequence[str]) -> int:
    """The largest number of rates among runs that share these params."""
    tried = defaultdict(set)
    for run, rate in zip(runs, rates.values, strict=True):
        if rate > 0:
            tried[tuple(run.params.get(key) for key in keys)].add(rate)
    return max(map(len, tried.values()), default=0)
