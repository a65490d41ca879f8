"""Packs in arrays of shape (rows, columns, LANES), and views of them. No index is checked."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gdbench.kernels.jit import helper
from gdbench.kernels.layout import LANES, Array
from gdbench.kernels.pack import Pack, PackType, Typed, like, primitive


class ArrayParts(NamedTuple):
    """The pointer, shape and strides of such an array, while code is being emitted."""

    builder: Any
    data: Any
    shape: Sequence[Any]
    strides: Sequence[Any]

    @classmethod
    def of(cls, context: Any, builder: Any, kind: Any, value: Any) -> "ArrayParts":
        """Take a numba array apart."""
        array = context.make_array(kind)(context, builder, value)
        shape, strides = (
            cgutils.unpack_tuple(builder, part) for part in (array.shape, array.strides)
        )
        return cls(builder, array.data, shape, strides)

    @property
    def vector(self) -> Any:
        """The LLVM type of its packs."""
        return ir.VectorType(self.data.type.pointee, LANES)

    @property
    def itemsize(self) -> int:
        """The bytes in one number."""
        return 8 if self.data.type.pointee == ir.DoubleType() else 4

    def address(self, row: Any, column: Any) -> Any:
        """Emit the address of a pack's first number."""
        build = self.builder
        offset = build.add(build.mul(row, self.strides[0]), build.mul(column, self.strides[1]))
        start = build.bitcast(self.data, cgutils.voidptr_t)
        return build.bitcast(build.gep(start, [offset]), self.data.type)

    def _pack_address(self, row: Any, column: Any) -> Any:
        return self.builder.bitcast(self.address(row, column), self.vector.as_pointer())

    def load(self, row: Any, column: Any) -> Any:
        """Emit the load of a pack."""
        return self.builder.load(self._pack_address(row, column), align=self.itemsize)

    def store(self, row: Any, column: Any, value: Any) -> None:
        """Emit the store of a pack."""
        self.builder.store(value, self._pack_address(row, column), align=self.itemsize)


@primitive
def load(_: Any, array: Any, row: Any, column: Any) -> Typed:
    """The pack array[row, column]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ArrayParts.of(context, builder, array, args[0]).load(args[1], args[2])

    return PackType(array.dtype)(array, types.intp, types.intp), emit


@primitive
def store(_: Any, array: Any, row: Any, column: Any, value: Any) -> Typed:
    """Set array[row, column] to a pack."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ArrayParts.of(context, builder, array, args[0]).store(*args[1:])
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, PackType(array.dtype)), emit


@primitive
def prefetch(_: Any, array: Any, row: Any, column: Any) -> Typed:
    """Ask memory for array[row, column] ahead of its use. This is harmless past the array's end."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = ArrayParts.of(context, builder, array, args[0]).address(args[1], args[2])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading_data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(hint, [builder.bitcast(address, cgutils.voidptr_t), *for_reading_data])
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp), emit


def _view(array: Any, arguments: int, geometry: Callable[..., Any]) -> Typed:
    """`geometry` gives the view's first element, and its two leading lengths and strides."""
    kind = types.Array(array.dtype, 3, "A")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = ArrayParts.of(context, builder, array, args[0])
        data, shape, strides = geometry(source, *args[1:])
        view = context.make_array(kind)(context, builder)
        context.populate_array(
            view,
            data=data,
            shape=[*shape, source.shape[2]],
            strides=[*strides, source.strides[2]],
            itemsize=cgutils.intp_t(source.itemsize),
            meminfo=None,
        )
        return view._getvalue()

    return kind(array, *[types.intp] * arguments), emit


@primitive
def window(_: Any, array: Any, row: Any, column: Any, rows: Any, columns: Any) -> Typed:
    """array[row : row + rows, column : column + columns]"""
    return _view(array, 4, lambda grid, i, j, *shape: (grid.address(i, j), shape, grid.strides[:2]))


@primitive
def transposed(_: Any, array: Any) -> Typed:
    """The array with its rows and columns exchanged."""
    return _view(array, 0, lambda grid: (grid.data, grid.shape[1::-1], grid.strides[1::-1]))


@primitive
def matrix(_: Any, array: Any, row: Any, start: Any, rows: Any, columns: Any) -> Typed:
    """array[row, start:], read as a matrix."""

    def geometry(grid: ArrayParts, i: Any, j: Any, *shape: Any) -> Any:
        step = grid.strides[1]
        return grid.address(i, j), shape, (grid.builder.mul(shape[1], step), step)

    return _view(array, 4, geometry)


@helper
def load_data(array: Array, row: int, column: int) -> Pack:
    """A pack from an array that has lanes, or else its one number there in every lane."""
    if array.shape[2] == LANES:
        return load(array, row, column)
    return like(array[np.uint64(row), np.uint64(column), 0], array)
