"""Matrix products over packs.

BLAS has no product in which each lane has a left factor of its own, costs more to enter than a
small step does, and rounds a column differently depending on how many others there are. Here
every entry is one chain of fused multiply-adds in index order.
"""

import functools
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from gdbench.kernels.memory import ArrayParts
from gdbench.kernels.pack import Typed, broadcast, call_llvm, primitive

Tiles = tuple[tuple[int, int], ...]
# Rows and columns of the result that stay in registers, widest first: where the lanes share the
# left factor, and where each has its own. Without AVX-512 a pack takes two of 16 registers.
_SHARED_TILES: Tiles
_OWN_TILES: Tiles
if binding.get_host_cpu_features().get("avx512f", False):
    _SHARED_TILES = _OWN_TILES = ((4, 4), (6, 2), (8, 1))
else:
    _SHARED_TILES, _OWN_TILES = ((6, 1),), ((2, 2), (4, 1))
# For a result of so few rows that a taller tile would mostly overhang.
_FEW_ROWS, _FLAT_TILES = 3, ((1, 4), (1, 1))


def _emit_tile(
    builder: Any,
    a: ArrayParts,
    b: ArrayParts,
    c: ArrayParts,
    rows: list[Any],
    columns: list[Any],
    add: Any,
    own: bool,
) -> None:
    sums = {
        (i, j): cgutils.alloca_once_value(builder, c.vector(None))
        for i in range(len(rows))
        for j in range(len(columns))
    }
    with builder.if_then(add):
        for (i, j), total in sums.items():
            builder.store(c.load(rows[i], columns[j]), total)
    with cgutils.for_range(builder, a.shape[1]) as loop:
        right = [b.load(loop.index, column) for column in columns]
        for i, row in enumerate(rows):
            if own:
                left = a.load(row, loop.index)
            else:
                left = broadcast(builder, builder.load(a.address(row, loop.index)))
            for j, factor in enumerate(right):
                updated = call_llvm(builder, "fmuladd", left, factor, builder.load(sums[i, j]))
                builder.store(updated, sums[i, j])
    for (i, j), total in sums.items():
        c.store(rows[i], columns[j], builder.load(total))


def _strip_function(module: Any, pointer: Any, height: int, width: int, own: bool) -> Any:
    """Covers some columns of the result with tiles of one shape.

    Inlined, the set-up of every shape would be hoisted to the kernel's start, and cost a small
    problem more than its arithmetic.
    """
    index = cgutils.intp_t
    kind = ir.FunctionType(
        ir.VoidType(), [pointer, index, index] * 3 + [index] * 4 + [ir.IntType(1)]
    )
    name = f"gdbench.strip.{pointer.pointee}.{height}.{width}.{own}"
    function = cgutils.get_or_insert_function(module, kind, name)
    if function.blocks:
        return function
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    builder, args = ir.IRBuilder(function.append_basic_block()), function.args
    rows, depth, first, stop, add = args[9:]
    a, b, c = (ArrayParts(builder, args[i], (rows, depth), args[i + 1 : i + 3]) for i in (0, 3, 6))
    last_row = builder.sub(rows, index(1))
    with (
        cgutils.for_range_slice(builder, first, stop, index(width)) as (column, _),
        cgutils.for_range_slice(builder, index(0), rows, index(height)) as (row, _),
    ):
        below = [builder.add(row, index(i)) for i in range(1, height)]
        # A tile that overhangs computes the last row again, which needs no second code path.
        below = [builder.select(builder.icmp_signed("<", r, last_row), r, last_row) for r in below]
        columns = [builder.add(column, index(j)) for j in range(width)]
        _emit_tile(builder, a, b, c, [row, *below], columns, add, own)
    builder.ret_void()
    return function


def _emit_product(
    a: ArrayParts, b: ArrayParts, c: ArrayParts, add: Any, own: bool, tiles: Tiles
) -> None:
    builder, index = c.builder, cgutils.intp_t
    grids = [part for grid in (a, b, c) for part in (grid.data, *grid.strides[:2])]
    done = index(0)
    for height, width in tiles:
        stop = builder.sub(c.shape[1], builder.urem(builder.sub(c.shape[1], done), index(width)))
        strip = _strip_function(builder.module, c.data.type, height, width, own)
        with builder.if_then(builder.icmp_signed("<", done, stop)):
            builder.call(strip, [*grids, c.shape[0], a.shape[1], done, stop, add])
        done = stop


@primitive
def multiply(_: Any, a: Any, b: Any, c: Any, add: Any) -> Typed:
    """c = a @ b in every lane, added to `c` if `add`. An `a` of one lane serves them all."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right, out = (
            ArrayParts.of(context, builder, k, args[i]) for i, k in enumerate((a, b, c))
        )
        shared = builder.icmp_signed("==", left.shape[2], cgutils.intp_t(1))
        few = builder.icmp_signed("<=", out.shape[0], cgutils.intp_t(_FEW_ROWS))
        emit_with = functools.partial(_emit_product, left, right, out, args[3])
        with builder.if_else(shared) as (if_shared, if_own):
            with if_own:
                emit_with(True, _OWN_TILES)
            with if_shared, builder.if_else(few) as branches:
                for branch, tiles in zip(branches, (_FLAT_TILES, _SHARED_TILES), strict=True):
                    with branch:
                        emit_with(False, tiles)
        return context.get_dummy_value()

    return types.none(a, b, c, types.boolean), emit
