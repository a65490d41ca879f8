"""Calls a rule with stand-ins for its arrays, and notes the arithmetic done on them."""

from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, NoReturn

import numpy as np

from gdbench.optimizers.program import (
    FIXED,
    GRADIENT_AT,
    LOGIC,
    OPERATIONS,
    PER_STEP,
    PER_WEIGHT,
    TESTS,
    Node,
    Program,
)

_ALIASES = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"}
_COMPOUND: dict[str, Callable[..., Any]] = {
    "square": lambda x: x * x,
    "fabs": abs,
    "positive": lambda x: x,
    "tanh": lambda x: 1 - 2 / (np.exp(2 * x) + 1),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "sum": lambda x: x.sum(),
    "mean": lambda x: x.mean(),
    "dot": lambda x, y: (x * y).sum(),
    "matmul": lambda x, y: (x * y).sum(),
    "norm": lambda x: np.sqrt((x * x).sum()),
}


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for the weights' vector or for one number."""

    def __init__(self, tracer: "_Tracer", index: int) -> None:
        self.tracer, self.index = tracer, index

    @property
    def node(self) -> Node:
        return self.tracer.nodes[self.index]

    def __array_ufunc__(self, ufunc: Any, method: str, /, *args: Any, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        result = self.tracer.apply(_ALIASES.get(name, name), *args)
        for target in options.get("out", ()):
            if target.node.varies < PER_WEIGHT:
                break  # `x += y` rebinds a number, and changes an array in place.
            target.index = result.index
            return target
        return result

    def __array_function__(self, function: Any, _: Any, args: Any, options: Any) -> Any:
        if options:
            raise TypeError(f"np.{function.__name__} takes no keyword arguments in a rule")
        return self.tracer.apply(function.__name__, *args)

    def sum(self) -> "Symbol":
        if self.node.varies < PER_WEIGHT:
            return self
        return self.tracer.add(Node("sum", (self.tracer.number(self).index,), PER_STEP))

    def mean(self) -> Any:
        return self.sum() / (self * 0 + 1).sum()

    def copy(self) -> "Symbol":
        return Symbol(self.tracer, self.index)

    def __bool__(self) -> NoReturn:
        raise TypeError("a rule cannot branch on a value; use np.where, np.maximum or np.minimum")

    def __float__(self) -> NoReturn:
        raise TypeError("a rule's values are arrays; use NumPy's functions, not math's")

    def __getitem__(self, _: Any) -> NoReturn:
        raise TypeError("a rule works on all the weights at once, and cannot index them")


class _Tracer:
    def __init__(self, per_weight: set[str]) -> None:
        self.nodes: list[Node] = []
        self.per_weight = per_weight
        self.state: dict[str, Symbol] = {}
        self.step = self.input("t", PER_STEP)

    def add(self, node: Node) -> Symbol:
        if node not in self.nodes:
            self.nodes.append(node)
        return Symbol(self, self.nodes.index(node))

    def input(self, name: str, varies: int) -> Symbol:
        return self.add(Node("input", (), varies, name))

    def recall(self, key: str) -> Symbol:
        return self.input(key, PER_WEIGHT if key in self.per_weight else PER_STEP)

    def number(self, value: Any) -> Symbol:
        if isinstance(value, Real):
            return self.add(Node("number", (), FIXED, float(value)))
        if not isinstance(value, Symbol):
            raise TypeError(f"a rule computes with its arguments and numbers, not {value!r}")
        is_test = value.node.op in TESTS
        return self.apply("where", value, 1.0, 0.0) if is_test else value

    def test(self, value: Any) -> Symbol:
        is_test = isinstance(value, Symbol) and value.node.op in TESTS
        return value if is_test else self.apply("not_equal", value, 0.0)

    def apply(self, op: str, *values: Any) -> Symbol:
        if op in _COMPOUND:
            return self.number(_COMPOUND[op](*values))
        if op not in OPERATIONS:
            known = ", ".join(sorted([*OPERATIONS, *_COMPOUND]))
            raise TypeError(f"np.{op} is not available in a rule. These are: {known}")
        tests = len(values) if op in LOGIC else int(op == "where")
        args = [*map(self.test, values[:tests]), *map(self.number, values[tests:])]
        cheaper = self._cheaper(op, *args) if op in ("power", "divide") else None
        if cheaper is not None:
            return cheaper
        varies = max(arg.node.varies for arg in args)
        return self.add(Node(op, tuple(arg.index for arg in args), varies))

    def _cheaper(self, op: str, left: Symbol, right: Symbol) -> Symbol | None:
        """The same value, to rounding, without a division or a power for each weight."""
        if op == "divide":
            shared = right.node.varies < left.node.varies
            return self.apply("multiply", left, 1 / right) if shared else None
        if right.node.value == 2:
            return self.apply("multiply", left, left)
        if right.node.value == 0.5:
            return self.apply("sqrt", left)
        if right.index == self.step.index and left.node.varies == FIXED:
            key = f"power.{left.index}"
            product = self.apply("where", self.step == 1, left, self.recall(key) * left)
            # Left alone it would stay subnormal for ever, which many processors are slow at.
            self.state[key] = self.apply("where", abs(product) < 1e-290, 0.0, product)
            return product
        return None


class _State:
    """Any attribute: 0 at first, afterwards what the step before left in it."""

    _tracer: _Tracer

    def __init__(self, tracer: _Tracer) -> None:
        vars(self)["_tracer"] = tracer

    def __getattr__(self, name: str) -> Symbol:
        tracer = self._tracer
        key = f"state.{name}"
        return tracer.state.setdefault(key, tracer.recall(key))

    def __setattr__(self, name: str, value: Any) -> None:
        tracer = self._tracer
        tracer.state[GRADIENT_AT if name == GRADIENT_AT else f"state.{name}"] = tracer.number(value)


def trace(function: Callable[..., Any], hyperparameters: Iterable[str]) -> Program:
    """Traces again until it is known which states are vectors and which single numbers."""
    per_weight: set[str] = set()
    while True:
        tracer = _Tracer(per_weight)
        settings = {name: tracer.input(name, FIXED) for name in hyperparameters}
        weights, gradient = tracer.input("w", PER_WEIGHT), tracer.input("g", PER_WEIGHT)
        rate = tracer.input("lr", PER_STEP)
        result = function(weights, gradient, rate, tracer.step, _State(tracer), **settings)
        if not isinstance(result, Symbol) or result.node.varies < PER_WEIGHT:
            raise TypeError("a rule must return the new weights")
        outputs = {"w": tracer.number(result), **tracer.state}
        for key, value in outputs.items():
            if key.startswith("state.") and value.node.value == key:
                raise TypeError(f"{key} is read but never set")
        vectors = {key for key, value in outputs.items() if value.node.varies == PER_WEIGHT}
        if vectors <= per_weight:
            return Program(tuple(tracer.nodes), tuple((k, v.index) for k, v in outputs.items()))
        per_weight = per_weight | vectors
