"""A numba type for eight lanes in one vector register, with arithmetic like a float's.

LLVM's own vectorizer leaves short loops over lanes scalar, and reloads what could stay in
registers. With explicit packs every lane takes the same instructions, whatever its neighbours.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from gdbench.kernels.layout import LANES

Pack = Any
Typed = tuple[Any, Callable[..., Any]]
primitive: Callable[[Callable[..., Typed]], Any] = intrinsic
_INDEX = ir.IntType(32)
_BITS = ir.VectorType(ir.IntType(64), LANES)


class PackType(types.Type):  # type: ignore[misc]
    """The numba type of a pack of numbers or truth values."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"pack({dtype})")


@register_model(PackType)
class _PackModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: PackType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


MASK = PackType(types.boolean)
DOUBLES = PackType(types.float64)


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    indices = ir.Constant(ir.VectorType(_INDEX, LANES), order)
    return builder.shuffle_vector(vector, vector, indices)


def broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector with this number in every lane."""
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, _INDEX(0)), [0] * LANES)


def _convert(context: Any, builder: Any, value: Any, kind: Any, wanted: PackType) -> Any:
    if not isinstance(kind, PackType):
        return broadcast(builder, context.cast(builder, value, kind, wanted.dtype))
    if kind == wanted:
        return value
    resize = builder.fpext if wanted == DOUBLES else builder.fptrunc
    return resize(value, context.get_value_type(wanted))


def _common(kinds: Any) -> PackType:
    """The type of an operation's result. float32 wins, as when PyTorch meets a Python number."""
    packs = [kind for kind in kinds if isinstance(kind, PackType)]
    return next((kind for kind in packs if kind != DOUBLES), DOUBLES)


def _operands(context: Any, builder: Any, kinds: Any, values: Any) -> list[Any]:
    common = _common(kinds)
    return [_convert(context, builder, v, k, common) for v, k in zip(values, kinds, strict=True)]


def call_llvm(builder: Any, name: str, *operands: Any) -> Any:
    """Emit a call of one of LLVM's vector functions."""
    vector = operands[0].type
    bits = 64 if vector.element == ir.DoubleType() else 32
    function = cgutils.get_or_insert_function(
        builder.module,
        ir.FunctionType(vector, [vector] * len(operands)),
        f"llvm.{name}.v{LANES}f{bits}",
    )
    return builder.call(function, operands)


def _define(op: Any, emit: Callable[..., Any], arity: int = 2, result: Any = None) -> None:
    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, args: Any, _: Any) -> Any:
            if any(isinstance(kind, PackType) for kind in args):
                return (result or _common(args))(*args)
            return None

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *_operands(context, builder, signature.args, args))

    infer_global(op)(Template)
    mixed = [(PackType, PackType), (PackType, types.Number), (types.Number, PackType)]
    for kinds in mixed if arity == 2 else [(PackType,)]:
        lower_builtin(op, *kinds)(lower)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    method = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
    return lambda builder, a, b: getattr(builder, method)(symbol, a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), _arithmetic(_instruction))
    _define(getattr(operator, f"i{_name}"), _arithmetic(_instruction))
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define(getattr(operator, _name), _comparison(_symbol), result=MASK)
_define(operator.pow, lambda builder, a, b: call_llvm(builder, "pow", a, b))
_define(operator.and_, lambda builder, a, b: builder.and_(a, b))
_define(operator.or_, lambda builder, a, b: builder.or_(a, b))
_define(operator.invert, lambda builder, a: builder.not_(a), arity=1)
_define(operator.neg, lambda builder, a: builder.fneg(a), arity=1)
_define(abs, lambda builder, a: call_llvm(builder, "fabs", a), arity=1)


def _llvm_function(name: str) -> Any:
    def function(_: Any, x: Any) -> Typed:
        return x(x), lambda context, builder, signature, args: call_llvm(builder, name, *args)

    return primitive(function)


sqrt, exp, log, cos, sin = map(_llvm_function, ["sqrt", "exp", "log", "cos", "sin"])


@primitive
def where(_: Any, mask: Any, yes: Any, no: Any) -> Typed:
    """`yes` in the lanes where the mask is true, and `no` in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(args[0], *_operands(context, builder, signature.args[1:], args[1:]))

    return _common([yes, no])(mask, yes, no), emit


@primitive
def like(_: Any, value: Any, example: Any) -> Typed:
    """A number or a pack, in the precision of an array or of another pack."""
    wanted = PackType(example.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[0], signature.args[0], wanted)

    return wanted(value, example), emit


@primitive
def double(_: Any, value: Any) -> Typed:
    """A number or a pack, as a pack of float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _convert(context, builder, args[0], signature.args[0], DOUBLES)

    return DOUBLES(value), emit


@primitive
def sum_lanes(_: Any, x: Any) -> Typed:
    """The sum of all lanes, in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = args[0]
        for distance in (4, 2, 1):
            partners = [lane ^ distance for lane in range(LANES)]
            total = builder.fadd(total, _shuffle(builder, total, partners))
        return total

    return x(x), emit


@primitive
def power_of_two(_: Any, x: Any) -> Typed:
    """The double whose exponent field is the low bits of `x`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.shl(builder.bitcast(args[0], _BITS), _BITS([52] * LANES))
        return builder.bitcast(bits, args[0].type)

    return DOUBLES(DOUBLES), emit


@primitive
def exponent(_: Any, x: Any) -> Typed:
    """floor(log2(x)) for a positive double."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        field = builder.lshr(builder.bitcast(args[0], _BITS), _BITS([52] * LANES))
        return builder.sitofp(builder.sub(field, _BITS([1023] * LANES)), args[0].type)

    return DOUBLES(DOUBLES), emit
