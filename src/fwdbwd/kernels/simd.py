"""An explicit SIMD type for Numba: LANES doubles, with arithmetic, comparisons and memory access.

A value spans two hardware registers, so that two independent instructions are always in flight.
Floats broadcast when they meet a vector in an operator.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import infer_global, make_concrete_template, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

from fwdbwd.kernels.cache import FEATURES

WIDTH = 8 if "+avx512f" in FEATURES.split(",") else 4 if "+avx" in FEATURES.split(",") else 2
LANES = 2 * WIDTH

Lanes = Any  # LANES doubles, or LANES booleans; these exist only inside compiled code
Pointer = Any
Emit = Callable[..., Any]

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_LONGS = ir.VectorType(_I64, LANES)
_BITS = ir.IntType(LANES)


class _VectorType(types.Type):
    def __init__(self, name: str, llvm_type: Any) -> None:
        super().__init__(f"{name}x{LANES}")
        self.llvm_type = llvm_type


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, numba_type.llvm_type)


_vector = _VectorType("float64", _DOUBLES)
_mask = _VectorType("bool", ir.VectorType(ir.IntType(1), LANES))


def _define(key: Any, result: Any, parameters: tuple[Any, ...], emit: Emit) -> None:
    """Make a call of `key` compile to emit(builder, *arguments)."""
    template = make_concrete_template(key.__name__, key, [signature(result, *parameters)])
    infer_global(key, types.Function(template))
    lower_builtin(key, *parameters)(lambda _context, builder, _types, values: emit(builder, *values))


def _primitive(result: Any, *parameters: Any) -> Callable[[Emit], Emit]:
    def define(emit: Emit) -> Emit:
        _define(emit, result, parameters, emit)
        return emit

    return define


def _shuffle(builder: Any, left: Any, right: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_I32, len(order)), order))


@_primitive(_vector, types.float64)
def splat(builder: Any, value: Any) -> Any:
    """The same float in every lane."""
    if value.type == _DOUBLES:
        return value
    first = builder.insert_element(ir.Constant(_DOUBLES, None), value, _I32(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _define_operator(keys: list[Any], result: Any, method: str, *options: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, method)(*options, splat(builder, left), splat(builder, right))

    for key in keys:
        for parameters in (_vector, _vector), (_vector, types.float64), (types.float64, _vector):
            _define(key, result, parameters, emit)


_define_operator([operator.add, operator.iadd], _vector, "fadd")
_define_operator([operator.sub, operator.isub], _vector, "fsub")
_define_operator([operator.mul, operator.imul], _vector, "fmul")
_define_operator([operator.truediv], _vector, "fdiv")
_define_operator([operator.lt], _mask, "fcmp_ordered", "<")
_define_operator([operator.gt], _mask, "fcmp_ordered", ">")
_define_operator([operator.eq], _mask, "fcmp_ordered", "==")
_define(operator.and_, _mask, (_mask, _mask), ir.IRBuilder.and_)


@_primitive(_vector, _vector, _vector, _vector)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once where the processor can."""
    kind = ir.FunctionType(_DOUBLES, [_DOUBLES] * 3)
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f64")
    return builder.call(function, [a, b, c])


@_primitive(_vector, _mask, _vector, _vector)
def where(builder: Any, condition: Any, yes: Any, no: Any) -> Any:
    return builder.select(condition, yes, no)


@_primitive(_vector, _vector, _vector)
def maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@_primitive(_vector, _vector, _vector)
def minimum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@_primitive(types.boolean, _mask)
def any_lane(builder: Any, condition: Any) -> Any:
    return builder.icmp_unsigned("!=", builder.bitcast(condition, _BITS), _BITS(0))


@_primitive(_mask, types.int64)
def lanes_in(builder: Any, bits: Any) -> Any:
    """The mask whose lane i is bit i of an integer."""
    return builder.bitcast(builder.trunc(bits, _BITS), _mask.llvm_type)


@_primitive(_mask, _vector)
def is_number(builder: Any, value: Any) -> Any:
    """Where it is not NaN."""
    return builder.fcmp_ordered("ord", value, value)


@_primitive(_mask, _vector)
def sign_is_clear(builder: Any, value: Any) -> Any:
    """Tells +0.0 from -0.0, which comparisons cannot."""
    return builder.icmp_signed(">=", builder.bitcast(value, _LONGS), ir.Constant(_LONGS, None))


def _reduction(combine: Emit) -> Emit:
    def emit(builder: Any, value: Any) -> Any:
        size = LANES
        while size := size // 2:
            value = combine(
                builder, *(_shuffle(builder, value, value, [*range(at, at + size)]) for at in (0, size))
            )
        return builder.extract_element(value, _I32(0))

    return _primitive(types.float64, _vector)(emit)


lane_sum, lane_max = _reduction(ir.IRBuilder.fadd), _reduction(maximum)


def _bitwise(method: str) -> Emit:
    def emit(builder: Any, value: Any, operand: Any) -> Any:
        operands = builder.bitcast(splat(builder, builder.bitcast(operand, ir.DoubleType())), _LONGS)
        result = getattr(builder, method)(builder.bitcast(value, _LONGS), operands)
        return builder.bitcast(result, _DOUBLES)

    return _primitive(_vector, _vector, types.int64)(emit)


# Integer operations on each lane's bit pattern.
bits_left, bits_right = _bitwise("shl"), _bitwise("lshr")
bits_and, bits_add = _bitwise("and_"), _bitwise("add")


@intrinsic
def pointer(_typing: Any, array: Any, *indices: Any) -> Any:
    """The address of array[indices]. Indexing it costs nothing, as it allows no negative index."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        at = zip(cgutils.unpack_tuple(builder, values[1]), indices, strict=True)
        offsets = [context.cast(builder, value, kind, types.intp) for value, kind in at]
        return cgutils.get_item_pointer(
            context, builder, array, context.make_array(array)(context, builder, values[0]), offsets
        )

    return types.CPointer(array.dtype)(array, types.StarArgTuple.from_types(indices)), emit


@intrinsic(prefer_literal=True)
def on_stack(_typing: Any, count: Any) -> Any:
    """A pointer to a constant number of floats, which last until the calling function returns."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        memory = cgutils.alloca_once(builder, ir.DoubleType(), count.literal_value)
        memory.align = 64  # a load across two cache lines costs double
        return memory

    return types.CPointer(types.float64)(count), emit


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, size: int) -> Any:
    start = (
        array if isinstance(kind, types.CPointer) else context.make_array(kind)(context, builder, array).data
    )
    return builder.bitcast(
        builder.gep(start, [offset]), ir.VectorType(context.get_data_type(kind.dtype), size).as_pointer()
    )


def _row(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    offset = builder.mul(index, index.type(LANES)) if getattr(kind, "ndim", 1) == 2 else index
    return _address(context, builder, kind, array, offset, LANES)


def _masked(builder: Any, name: str, result: Any, before: list[Any], count: Any, after: list[Any]) -> Any:
    counts = builder.bitcast(splat(builder, builder.bitcast(count, ir.DoubleType())), _LONGS)
    arguments = [
        *before,
        _I32(8),
        builder.icmp_signed("<", ir.Constant(_LONGS, [*range(LANES)]), counts),
        *after,
    ]
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.{name}.v{LANES}f64.p0"), arguments
    )


@intrinsic
def load_first(_typing: Any, array: Any, index: Any, count: Any) -> Any:
    """As load, but it reads at most `count` floats, and the other lanes are zero."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        address = _row(context, builder, array, *values[:2])
        return _masked(builder, "load", _DOUBLES, [address], values[2], [ir.Constant(_DOUBLES, None)])

    return _vector(array, types.intp, types.intp), emit


@intrinsic
def store_first(_typing: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        _masked(
            builder,
            "store",
            ir.VoidType(),
            [values[3], _row(context, builder, array, *values[:2])],
            values[2],
            [],
        )

    return types.none(array, types.intp, types.intp, _vector), emit


@intrinsic
def load(_typing: Any, array: Any, index: Any) -> Any:
    """Row `index` of an (n, LANES) array, or array[index : index + LANES] of a flat one or a pointer."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.load(_row(context, builder, call.args[0], *values), align=8)

    return _vector(array, types.intp), emit


@intrinsic
def store(_typing: Any, array: Any, index: Any, value: Any) -> Any:
    """The inverse of load. An int32 array gets the lanes as integers."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        lanes = values[2]
        if call.args[0].dtype == types.int32:
            lanes = builder.fptosi(lanes, ir.VectorType(_I32, LANES))
        builder.store(lanes, _row(context, builder, call.args[0], *values[:2]), align=4)

    return types.none(array, types.intp, _vector), emit


@intrinsic
def broadcast(_typing: Any, array: Any, index: Any) -> Any:
    """splat(array[index]) without the test for a negative index."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        element = builder.load(_address(context, builder, call.args[0], values[0], values[1], 1), align=8)
        return _shuffle(builder, element, element, [0] * LANES)

    return _vector(array, types.intp), emit


@intrinsic
def copy_register(_typing: Any, source: Any, target: Any, to: Any) -> Any:
    """target[to : to + WIDTH] = source[:WIDTH]."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        value = builder.load(_address(context, builder, call.args[0], values[0], _I64(0), WIDTH), align=8)
        builder.store(value, _address(context, builder, call.args[1], values[1], values[2], WIDTH), align=8)

    return types.none(source, target, types.intp), emit


@intrinsic
def transpose_block(
    _typing: Any, source: Any, start: Any, stride: Any, target: Any, to: Any, to_stride: Any
) -> Any:
    """Transpose a WIDTH x WIDTH block. Offsets and row strides count doubles from each array's start."""

    def emit(context: Any, builder: Any, call: Any, values: Any) -> Any:
        def row(argument: int, number: int) -> Any:
            array, first, step = values[argument : argument + 3]
            offset = builder.add(first, builder.mul(step, step.type(number)))
            return _address(context, builder, call.args[argument], array, offset, WIDTH)

        rows = [builder.load(row(0, number), align=8) for number in range(WIDTH)]
        half = WIDTH // 2
        zips = [[at + i // 2 + i % 2 * WIDTH for i in range(WIDTH)] for at in (0, half)]
        for _ in range(half.bit_length()):  # log2(WIDTH) perfect shuffles make a transpose
            rows = [_shuffle(builder, rows[i], rows[i + half], order) for i in range(half) for order in zips]
        for number, value in enumerate(rows):
            builder.store(value, row(3, number), align=8)

    return types.none(source, types.intp, types.intp, target, types.intp, types.intp), emit
