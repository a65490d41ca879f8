"""Reads Hydra's override syntax into axes."""

import functools
import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Glob, Override, RangeSweep, Sweep
from hydra.errors import HydraException

from gdbench.errors import InputError
from gdbench.plan.request import Request, Spaced

# Taken as typed: Hydra's grammar refuses many paths and sentences, and would echo a password.
_VERBATIM = ("out", "question", "dataset.x", "dataset.y", "dataset.path")
_LOGSPACE = re.compile(r"logspace\(([^()]*)\)")
_parser = functools.cache(OverridesParser.create)


def parse(overrides: Iterable[str]) -> Request:
    """The request that these overrides make."""
    request = Request()
    for override in overrides:
        written, equals, text = override.partition("=")
        key = written.lstrip("+~").strip()
        if key.startswith(("hydra.", "hydra/")):
            request.hydra.append(override)
        elif written.startswith("~"):
            request.axes[key] = [None]
        elif not equals:
            raise InputError(
                f"Cannot read {override!r}: a setting is written key=value, a file is given with "
                "--data, and the commands are plan, advise, report, ui and sync."
            )
        else:
            request.axes[key] = _axis(key, text.strip())
    return request


def _axis(key: str, text: str) -> Sequence[Any] | Spaced:
    if key in _VERBATIM or key.startswith("tracking"):
        quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
        return [text[1:-1] if quoted else None if text == "null" else text]
    if whole := _LOGSPACE.fullmatch(text):
        return _logspace(whole[1])
    try:
        value = _parser().parse_override(f"key={_LOGSPACE.sub(_spelled_out, text)}").value()
    except HydraException as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"Cannot read {key}={text}: {reason}\n"
            "Quote a value with unusual characters twice, as in key=\"'a b'\"."
        ) from None
    if isinstance(value, RangeSweep):
        return _range(value, text)
    if isinstance(value, ChoiceSweep):
        return [Override._convert_value(choice) for choice in value.list]
    if isinstance(value, Sweep) and not isinstance(value, Glob):
        raise InputError(f"{key}={text} has no grid. Use a list, range() or logspace().")
    return [value]


def _spelled_out(call: re.Match[str]) -> str:
    axis = _logspace(call[1])
    if axis.count > 10_000:
        raise InputError(f"{call[0]} is too long to be combined with other values.")
    return ",".join(map(repr, axis))


def _logspace(arguments: str) -> Spaced:
    text = f"logspace({arguments})"
    try:
        low, high, count = map(float, arguments.split(","))
    except ValueError:
        low = high = count = math.nan
    if not (0 < low < math.inf and 0 < high < math.inf and count >= 1 and count.is_integer()):
        raise InputError(
            f"{text} must have two positive end points and a count, as in logspace(1e-4,1,25)."
        )

    def value_at(index: int) -> float:
        if index in (0, count - 1):
            return high if index else low
        power = math.log10(low) + (math.log10(high) - math.log10(low)) * index / (count - 1)
        # Rounded, so that a rate which two grids share is the same trial in both.
        return float(f"{10**power:.12g}")

    return Spaced(int(count), value_at, text)


def _range(sweep: RangeSweep, text: str) -> Spaced:
    ends: Any = (sweep.start, sweep.stop, sweep.step)
    start, stop, step = (Decimal(repr(number)) for number in ends)
    count = math.ceil((stop - start) / step) if step and all(map(math.isfinite, ends)) else 0
    if count < 1:
        raise InputError(f"{text} has no values.")
    kind = int if all(isinstance(number, int) for number in ends) else float
    return Spaced(count, lambda index: kind(start + index * step), text)
