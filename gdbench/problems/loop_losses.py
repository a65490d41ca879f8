"""Reads the losses that a user's loop gives, however it writes them and however it ends."""

import itertools
import math
import numbers
import re
import traceback
from collections.abc import Callable, Generator, Iterable, Mapping
from types import FrameType
from typing import Any

from gdbench import usercode

_NOT_FINITE = re.compile(r"\b(nans?|infs?|infinity|(non-?|not )finite)\b", re.IGNORECASE)


def read_losses(
    start: Callable[[], Iterable[Any]], iterations: int
) -> Generator[float, None, None]:
    """The losses of steps 0 to `iterations` at most, ending with the first NaN.

    A loop that raises or stops on meeting NaN has diverged and has no fault of its own, so it
    gives that NaN as its last loss.
    """
    given, seen = None, _Seen()
    try:
        given = start()
        if isinstance(given, str | Mapping) or not isinstance(given, Iterable) or _is_scalar(given):
            raise TypeError(f"it must yield its losses, and it returned {type(given).__name__}")
        frame = getattr(given, "gi_frame", None)
        for value in itertools.islice(given, iterations + 1):
            yield seen.add(_number(value))
            if math.isnan(seen.last):
                return
        if not seen.count:
            raise ValueError("it gave no loss")
        if seen.count < iterations and frame and seen.has_broken_down([frame]):
            yield math.nan
    except (OverflowError, FloatingPointError):  # Python's way of returning infinity
        yield math.nan
    except usercode.FAILURES as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        says_so = not isinstance(error, NameError) and _NOT_FINITE.search(str(error))
        if not (says_so or (seen.count and seen.has_broken_down(frames))):
            raise
        yield math.nan
    finally:
        if isinstance(given, Generator):
            given.close()


class _Seen:
    """What is remembered of the losses so far."""

    def __init__(self) -> None:
        self.count, self.first, self.last = 0, math.nan, math.nan

    def add(self, loss: float) -> float:
        self.first = self.first if self.count else loss
        self.count, self.last = self.count + 1, loss
        return loss

    def has_broken_down(self, frames: Iterable[FrameType]) -> bool:
        """Whether the loop ended with a loss that is not finite, which it may not have yielded."""
        if not math.isfinite(self.last):
            return True
        own = [frame for frame in frames if _is_users_frame(frame)]
        held = [v for frame in own for v in frame.f_locals.values() if _is_scalar(v)]
        # Infinity is also what a best loss starts as, so it counts only after a rise.
        is_rising = self.last > self.first
        return any(math.isnan(n) or (math.isinf(n) and is_rising) for n in map(_number, held))


def _is_users_frame(frame: FrameType) -> bool:
    name = frame.f_code.co_filename
    return usercode.is_users_file(name) or (name.startswith("<") and "frozen" not in name)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, float) or (
        getattr(value, "shape", None) == () and "float" in str(getattr(value, "dtype", ""))
    )


def _number(value: Any) -> float:
    """A number, or an array or a tensor of one, as a float."""
    try:
        if isinstance(value, numbers.Real) or not hasattr(value, "item"):
            return math.fsum([value])
        return float(value.item())
    except (TypeError, ValueError, RuntimeError):
        shape = f" of shape {tuple(value.shape)}" if hasattr(value, "shape") else ""
        raise TypeError(
            f"each loss must be one number, and it gave {type(value).__name__}{shape}"
        ) from None
