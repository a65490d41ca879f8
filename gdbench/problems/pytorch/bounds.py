"""Follows the range of each value through a forward pass, to show how low a loss can go."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch


class Range(NamedTuple):
    """The least and the greatest value that any weights could give."""

    low: float = -math.inf
    high: float = math.inf


_POSITIVE, _NEGATIVE, _PROBABILITY = Range(0), Range(high=0), Range(0, 1)
_FIXED = {
    **dict.fromkeys(("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss"), _POSITIVE),
    **dict.fromkeys(("abs", "square", "sqrt", "norm", "exp", "relu", "softplus"), _POSITIVE),
    **dict.fromkeys(("log_softmax", "log_sigmoid"), _NEGATIVE),
    **dict.fromkeys(("softmax", "sigmoid"), _PROBABILITY),
}
_ENTROPIES = {"cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits"}
_KEEPING = {"mean", "float", "double", "reshape", "view", "flatten", "squeeze", "gather", "getitem"}
# Python's reflected and in-place operators, by the operation that they stand for.
_OPERATORS = {"radd": "add", "iadd": "add", "rmul": "mul", "imul": "mul", "isub": "sub"}


class Ranges:
    """The ranges that are known, for the tensors that were noted."""

    def __init__(self) -> None:
        # By id. The tensors are kept, so that their ids stay theirs.
        self._known: dict[int, tuple[torch.Tensor, Range]] = {}

    def of(self, value: Any) -> Range:
        """The range of a number or a tensor. Of data, only the sign is taken as known."""
        if isinstance(value, int | float):
            return Range(value, value)
        if not isinstance(value, torch.Tensor):
            return Range()
        if id(value) in self._known:
            return self._known[id(value)][1]
        return _POSITIVE if _is_share(value) else Range()

    def note(
        self, name: str, args: Sequence[Any], options: Mapping[str, Any], result: torch.Tensor
    ) -> None:
        """Take in one call of the torch function of this name."""
        if args and result.requires_grad:
            found = self._after(_OPERATORS.get(name, name), args, options)
            self._known[id(result)] = result, found

    def _after(self, name: str, args: Sequence[Any], options: Mapping[str, Any]) -> Range:
        first = self.of(args[0])
        if name in _KEEPING:
            return first
        if name == "sum":  # The number of terms changes with the batch.
            return Range(0 if first.low >= 0 else -math.inf, 0 if first.high <= 0 else math.inf)
        if name == "neg":
            return _negated(first)
        if name == "log":
            return _NEGATIVE if first.high <= 1 else Range()
        if name == "nll_loss":
            return _POSITIVE if first.high <= 0 else Range()
        if name in _ENTROPIES and len(args) > 1:
            return _POSITIVE if _is_share(args[1]) or not args[1].is_floating_point() else Range()
        if name in _FIXED or len(args) != 2 or options:
            return _FIXED.get(name, Range())
        return _arithmetic(name, first, self.of(args[1]))


def _is_share(data: torch.Tensor) -> bool:
    """Whether it is data from 0 to 1, such as labels or a mask."""
    is_data = not data.requires_grad and data.layout is torch.strided and not data.is_complex()
    return is_data and bool(((data >= 0) & (data <= 1)).all())


def _negated(values: Range) -> Range:
    return Range(-values.high, -values.low)


def _arithmetic(name: str, left: Range, right: Range) -> Range:
    is_number = right.low == right.high
    if name == "pow":
        return _POSITIVE if is_number and right.low % 2 == 0 else Range()
    if name in ("div", "truediv", "itruediv") and is_number and right.low:
        name, right = "mul", Range(1 / right.low, 1 / right.low)
    elif name == "sub":
        name, right = "add", _negated(right)
    elif name == "rsub":
        name, left = "add", _negated(left)
    if name == "add":
        return Range(left.low + right.low, left.high + right.high)
    if name == "mul":
        corners = [a * b if a and b else 0.0 for a in left for b in right]
        return Range(min(corners), max(corners))
    return Range()
