"""The type and range of each setting. The defaults are in conf/."""

import math
import numbers
import os
from collections.abc import Callable
from typing import Any, NamedTuple

from gdbench.errors import InputError


class Kind(NamedTuple):
    """`convert` gives a value its one spelling, or raises ValueError or TypeError."""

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


def _whole(least: int, most: float = 1e15) -> Kind:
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

SCHEMA = {
    "lr": POSITIVE | _one_of("auto"),
    "iterations": _whole(1),
    "epochs": POSITIVE | _UNSET,
    "reduction": _one_of("mean", "half_mean", "sum", "half_sum"),
    "scale": _one_of("none", "standard"),
    "intercept": _BOOLEAN,
    "l2": AMOUNT,
    "init": _list_of(NUMBER, "a list of weights such as [3,1]")
    | _one_of("zeros", "random", "auto"),
    "batch_size": _whole(1, 1e9) | _one_of("full"),
    "sampling": _one_of("shuffle", "replace", "drop_last"),
    "accumulate": _whole(1, 1e6),
    "autocast": _one_of("none", "bfloat16", "float16"),
    "clip": POSITIVE | Kind("none", lambda value: None if value == "none" else _nothing(value)),
    "seed": _whole(0),
    "dtype": _one_of("float64", "float32", "auto"),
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
