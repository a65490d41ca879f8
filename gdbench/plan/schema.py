"""The type and range of each setting. The defaults are in conf/."""

import math
import numbers
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from gdbench.errors import InputError

MOST_UPDATES = 1e15


class Kind(NamedTuple):
    """The values that a setting takes.

    `convert` gives a value its one spelling, or raises ValueError or TypeError.
    """

    expected: str
    convert: Callable[[Any], Any]

    def __or__(self, other: "Kind") -> "Kind":
        def either(value: Any) -> Any:
            try:
                return self.convert(value)
            except (ValueError, TypeError):
                return other.convert(value)

        return Kind(f"{self.expected}, or {other.expected}", either)

    def check(self, key: str, value: Any) -> Any:
        """The converted value, or an error that says what the setting must be."""
        try:
            return self.convert(value)
        except (ValueError, TypeError, OverflowError):
            shown = "null" if value is None else str(value)[:80]
            raise InputError(f"{key}={shown} is not valid. It must be {self.expected}.") from None


def _number(expected: str, holds: Callable[[float], bool], result: type = float) -> Kind:
    def convert(value: Any) -> Any:
        is_number = isinstance(value, float | numbers.Real) and not isinstance(value, bool)
        if not (is_number and math.isfinite(value) and holds(value)):
            raise ValueError
        return result(value) + 0  # -0.0 and 0.0 are one setting.

    return Kind(expected, convert)


def _whole(least: int, most: float = MOST_UPDATES) -> Kind:
    expected = f"a whole number from {least} to {most:g}".replace("+", "")
    return _number(expected, lambda x: x % 1 == 0 and least <= x <= most, int)


def _one_of(*names: str) -> Kind:
    expected = names[0] if len(names) == 1 else f"one of {', '.join(names)}"
    return Kind(expected, lambda value: names[names.index(value)])


def _list_of(item: Kind, expected: str) -> Kind:
    def convert(value: Any) -> tuple[Any, ...]:
        if isinstance(value, str) or not len(value):
            raise ValueError
        return tuple(map(item.convert, value))

    return Kind(expected, convert)


def _nothing(value: Any) -> None:
    if value is not None:
        raise ValueError


def _text(value: Any) -> str:
    if not isinstance(value, str | numbers.Integral | os.PathLike) or value == "":
        raise ValueError
    return value if isinstance(value, str) else str(value)


NUMBER = _number("a finite number", lambda _: True)
POSITIVE = _number("a finite number above 0", lambda x: x > 0)
AMOUNT = _number("a finite number, 0 or more", lambda x: x >= 0)
FRACTION = _number("at least 0 and below 1", lambda x: 0 <= x < 1)
ANYTHING = Kind("anything", lambda value: tuple(value) if isinstance(value, list) else value)
_BOOLEAN = Kind("true or false", lambda value: bool(("false", "true").index(str(value).lower())))
_TEXT = Kind("text", _text)
_UNSET = Kind("null", _nothing)
_NAMES = _UNSET | _TEXT | _list_of(_TEXT, "a list of names")
_WIDTH = _whole(1, 1e6)
_FLOAT = Kind("anything", lambda v: float(v) if type(v) is int else ANYTHING.convert(v))
_INT = Kind(
    "anything", lambda v: int(v) if type(v) is float and v % 1 == 0 else ANYTHING.convert(v)
)


def like(default: object) -> Kind:
    """The kind of an argument of users' code: anything, with numbers spelled as its default is."""
    return {float: _FLOAT, int: _INT}.get(type(default), ANYTHING)


SCHEMA = {
    "lr": POSITIVE | _one_of("auto"),
    "iterations": _whole(1),
    "epochs": _number("a number above 0, up to 1e15", lambda x: 0 < x <= MOST_UPDATES) | _UNSET,
    "reduction": _one_of("mean", "half_mean", "sum", "half_sum"),
    "scale": _one_of("none", "standard", "orthogonal"),
    "intercept": _BOOLEAN,
    "l2": _number("a number from 0 to 1e30", lambda x: 0 <= x <= 1e30),
    "init": _list_of(NUMBER, "a list of weights such as [3,1]")
    | _one_of("zeros", "random", "auto"),
    "batch_size": _whole(1, 1e9) | _one_of("full"),
    "sampling": _one_of("shuffle", "replace", "drop_last"),
    "accumulate": _whole(1, 1e6),
    "autocast": _one_of("none", "bfloat16", "float16"),
    "clip": POSITIVE | Kind("none", lambda value: None if value == "none" else _nothing(value)),
    "seed": _whole(0),
    "dtype": _one_of("float64", "float32", "bfloat16", "float16", "auto"),
    "tol": POSITIVE,
    "target_loss": NUMBER | _UNSET,
    "validation": FRACTION,
    "timing": _one_of("shared", "solo"),
    "problem": ANYTHING,
    "device": _TEXT,
    "question": _UNSET | _TEXT,
    "rerun": _BOOLEAN,
    "max_trials": _whole(1),
    "shards": _whole(1, 1e4) | _UNSET,
    "minutes": POSITIVE | _UNSET,
    "out": _UNSET | _TEXT,
    "report.rows": _BOOLEAN,
    "tracking.uri": _UNSET | _TEXT,
    "tracking.experiment": _UNSET | _TEXT,
    "tracking.upload_rows": _BOOLEAN,
    "schedule.warmup": _whole(0),
    "schedule.step_size": _whole(1),
    "schedule.gamma": POSITIVE,
    "model.hidden": Kind("a width", lambda value: (_WIDTH.convert(value),))
    | _list_of(_WIDTH, "a list of widths such as [32,16]"),
    "model.activation": _one_of("tanh", "relu", "sigmoid"),
    "model.delta": POSITIVE,
    "dataset.x_scale": POSITIVE,
    "dataset.rows": _whole(1),
    "dataset.condition": _number("a finite number, 1 or more", lambda x: x >= 1),
    "dataset.noise": AMOUNT,
    "dataset.seed": _whole(0),
    "dataset.x": Kind("the path of a text file", _text),
    "dataset.y": Kind("the path of a text file", _text),
    "dataset.path": Kind("a table", lambda value: value),
    "dataset.target": _UNSET | _TEXT,
    "dataset.features": _NAMES,
    "dataset.drop": _NAMES,
    "dataset.categorical": _NAMES,
    "dataset.numeric": _NAMES,
    "dataset.missing": _NAMES,
    "dataset.sheet": _UNSET | _TEXT,
    "dataset.header": Kind("a line number, 0 for none", lambda value: _whole(0).convert(int(value)))
    | _UNSET,
    "dataset.separator": _UNSET | _TEXT,
    "dataset.decimal": _one_of(".", ",") | _UNSET,
    "dataset.encoding": _UNSET | _TEXT,
}
# A key that means something else under one option.
BY_OPTION = {("synthetic", "dataset.features"): _whole(1)}
