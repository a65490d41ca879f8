"""Writes a rule's program as a kernel over packs."""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import xxhash
from numba import types

from gdbench.kernels.jit import Kernel, array, compiled, kernel_folder
from gdbench.kernels.layout import Array, pack
from gdbench.optimizers.program import FIXED, OPERATIONS, PER_WEIGHT, TESTS, Program

# The first rows of the array that holds one number for each lane. The kernel counts the updates
# that leave all weights finite, and those that leave none NaN.
RATE, CLIP, FINITE_UPDATES, NUMERIC_UPDATES, _RESERVED = range(5)
_HEADER = """\
from gdbench.kernels.memory import load, store
from gdbench.kernels.pack import cos, double, exp, like, log, sin, sqrt, where

def update(vectors, gradient, numbers, t, factor, touched):
    packs, size, _ = gradient.shape
    for p in range(packs):
"""


@functools.cache
def rule_signature(dtype: str, is_sparse: bool) -> object:
    """The numba signature of a rule's kernel."""
    grid, number = array(dtype, 3), types.float64
    return types.void(
        grid,
        grid,
        array("float64", 3),
        number,
        number,
        array("int64", 1) if is_sparse else types.none,
    )


class CompiledRule:
    """A rule as a kernel. Its `vectors` are (slots × packs, weights, LANES), slot 0 the weights.

    For sparse data the kernel also sets the gradient to 0 as it goes. If `touched` is not empty, it
    visits only `touched[1:]`, as many of them as `touched[0]` says.

    Attributes:
        slots: the names of the values that it keeps for each weight.
    """

    def __init__(self, program: Program, is_sparse: bool) -> None:
        self._program, self._is_sparse = program, is_sparse
        nodes, outputs = program.nodes, dict(program.outputs)
        self._used = program.needed_for(outputs.values(), lambda node: node.varies == FIXED)
        self._fixed = [i for i in self._used if nodes[i].varies == FIXED]
        self.slots = [key for key, i in outputs.items() if nodes[i].varies == PER_WEIGHT]
        states = [key for key in outputs if key not in self.slots]
        self._rows = {key: _RESERVED + row for row, key in enumerate([*self._fixed, *states])}
        self.source = _HEADER + "".join(f"        {line}\n" for line in self._body())

    def numbers(self, rates: Array, clips: Array, hyperparameters: Mapping[str, Array]) -> Array:
        """The lanes' array at the start, with all that follows from the settings alone."""
        table = np.zeros((len(rates), _RESERVED + len(self._rows)))
        table[:, RATE], table[:, CLIP] = rates, clips
        values = self._program.evaluate(self._fixed, hyperparameters, np)
        for index in self._fixed:
            table[:, self._rows[index]] = values[index]
        return pack(table)

    def _expression(self, index: int) -> str:
        op, args, varies, name = self._program.nodes[index]
        if varies == FIXED:
            value = f"load(numbers, p, {self._rows[index]})"
            return f"{value} != 0.0" if op in TESTS else value
        if op != "input":
            value = OPERATIONS[op].source.format(*(f"v{arg}" for arg in args))
            narrow = op == "where" and varies == PER_WEIGHT
            return f"like({value}, gradient)" if narrow else value
        special = {
            "g": "load(gradient, p, i)",
            "t": "double(t)",
            "lr": f"load(numbers, p, {RATE}) * factor",
        }
        return special.get(str(name)) or f"load({self._place(str(name))})"

    def _place(self, key: str) -> str:
        if key in self.slots:
            return f"vectors, {self.slots.index(key)} * packs + p, i"
        return f"numbers, p, {self._rows[key]}"

    def _weight_loop(self, wanted: Iterable[int], ending: Iterable[str]) -> Iterator[str]:
        nodes = self._program.nodes
        if self._is_sparse:
            yield "for j in range(touched[0] if len(touched) else size):"
            yield "    i = touched[j + 1] if len(touched) else j"
        else:
            yield "for i in range(size):"
        for index in self._program.needed_for(wanted, lambda node: node.varies < PER_WEIGHT):
            if nodes[index].varies == PER_WEIGHT:
                yield f"    v{index} = {self._expression(index)}"
        yield from (f"    {line}" for line in ending)

    def _body(self) -> Iterator[str]:
        """The lines for one pack: single numbers, a pass for each sum, and a pass to store."""
        nodes, outputs = self._program.nodes, dict(self._program.outputs)
        for index in self._used:
            if nodes[index].op == "sum":
                (term,) = nodes[index].args
                yield f"v{index} = double(0.0)"
                yield from self._weight_loop([term], [f"v{index} += double(v{term})"])
            elif nodes[index].varies < PER_WEIGHT:
                yield f"v{index} = {self._expression(index)}"
        stores = {key: f"store({self._place(key)}, v{index})" for key, index in outputs.items()}
        yield "total = like(0.0, gradient)"
        ending = [*(stores.pop(key) for key in self.slots), f"total += abs(v{outputs['w']})"]
        if self._is_sparse:
            ending.append("store(gradient, p, i, like(0.0, gradient))")
        yield from self._weight_loop([outputs[key] for key in self.slots], ending)
        yield from stores.values()
        for row, test in {
            FINITE_UPDATES: "total < 1e999",
            NUMERIC_UPDATES: "total == total",
        }.items():
            yield f"count = load(numbers, p, {row})"
            yield f"store(numbers, p, {row}, where(({test}) & (count == t - 1.0), t, count))"

    @functools.cached_property
    def is_elementwise(self) -> bool:
        """Whether each weight's update needs nothing from the other weights."""
        return all(self._program.nodes[index].op != "sum" for index in self._used)

    def kernel(self, dtype: str) -> Kernel:
        """The compiled update, for weights of this type."""
        return compiled(self.function(), rule_signature(dtype, self._is_sparse))

    def function(self) -> Callable[..., None]:
        """The update, ready to be compiled."""
        # numba keeps on disk only what it can find in a file.
        name = f"gdbench_rule_{xxhash.xxh3_64_hexdigest(self.source.encode())}"
        if name not in sys.modules:
            path = kernel_folder() / f"{name}.py"
            if not path.exists():
                draft = path.with_suffix(f".{os.getpid()}")
                draft.write_text(self.source)
                draft.replace(path)
            spec = importlib.util.spec_from_file_location(name, path)
            assert spec and spec.loader
            sys.modules[name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        update: Callable[..., None] = sys.modules[name].update
        return update


compile_rule = functools.cache(CompiledRule)
