"""An update rule as a list of operations, which can be compiled or run on any array library."""

import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple


class Operation(NamedTuple):
    """One operation that a rule may use.

    Attributes:
        source: how a kernel writes it.
        apply: does it on arrays; None for the array library's function of the same name.
    """

    source: str
    apply: Callable[..., Any] | None = None


# By NumPy's names.
OPERATIONS = {
    "add": Operation("{} + {}", operator.add),
    "subtract": Operation("{} - {}", operator.sub),
    "multiply": Operation("{} * {}", operator.mul),
    "divide": Operation("{} / {}", operator.truediv),
    "power": Operation("{} ** {}", operator.pow),
    "negative": Operation("-{}", operator.neg),
    "absolute": Operation("abs({})", abs),
    "less": Operation("{} < {}", operator.lt),
    "less_equal": Operation("{} <= {}", operator.le),
    "greater": Operation("{} > {}", operator.gt),
    "greater_equal": Operation("{} >= {}", operator.ge),
    "equal": Operation("{} == {}", operator.eq),
    "not_equal": Operation("{} != {}", operator.ne),
    "logical_and": Operation("{} & {}", operator.and_),
    "logical_or": Operation("{} | {}", operator.or_),
    "logical_not": Operation("~{}", operator.invert),
    "where": Operation("where({}, {}, {})"),
    "maximum": Operation("where(({0} > {1}) | ({0} != {0}), {0}, {1})"),
    "minimum": Operation("where(({0} < {1}) | ({0} != {0}), {0}, {1})"),
    "sign": Operation("where({0} > 0.0, 1.0, where({0} < 0.0, -1.0, {0}))"),
    **{name: Operation(name + "({})") for name in ("sqrt", "exp", "log", "cos", "sin")},
}
LOGIC = ("logical_and", "logical_or", "logical_not")
TESTS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", *LOGIC)
# How often a value changes: never, with each step, or with each weight as well.
FIXED, PER_STEP, PER_WEIGHT = range(3)
# The state at which the gradient is taken, for a rule that sets it.
GRADIENT_AT = "gradient_at"


class Node(NamedTuple):
    """An operation on earlier nodes; a `sum` over the weights; or a named or numeric input."""

    op: str
    args: tuple[int, ...]
    varies: int
    value: str | float = ""


@dataclass(frozen=True)
class Program:
    """One update of a rule. `outputs` names the nodes that hold the new `w` and each new state."""

    nodes: tuple[Node, ...]
    outputs: tuple[tuple[str, int], ...]

    def needed_for(self, wanted: Iterable[int], stop: Callable[[Node], bool]) -> list[int]:
        """`wanted` and the nodes that it is computed from, not looking behind `stop` nodes."""
        needed = set(wanted)
        for index in reversed(range(len(self.nodes))):
            if index in needed and not stop(self.nodes[index]):
                needed.update(self.nodes[index].args)
        return sorted(needed)

    def evaluate(self, wanted: Iterable[int], inputs: Mapping[str, Any], xp: Any) -> dict[int, Any]:
        """Run on NumPy's or torch's arrays. An input that is not given is 0."""
        values: dict[int, Any] = {}
        for index in self.needed_for(wanted, lambda _: False):
            op, args, _, value = self.nodes[index]
            if op in ("input", "number"):
                given = inputs.get(value, 0.0) if isinstance(value, str) else value
                exact = isinstance(given, int | float)
                values[index] = xp.asarray(given, dtype=xp.float64) if exact else given
            else:
                apply = xp.sum if op == "sum" else OPERATIONS[op].apply or getattr(xp, op)
                values[index] = apply(*(values[arg] for arg in args))
        return values

    def step(self, inputs: Mapping[str, Any], xp: Any) -> dict[str, Any]:
        """The new `w` and state, given the old ones, `g`, `lr`, `t` and the hyperparameters."""
        values = self.evaluate((index for _, index in self.outputs), inputs, xp)
        return {name: values[index] for name, index in self.outputs}
