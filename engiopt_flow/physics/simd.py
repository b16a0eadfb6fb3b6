"""Explicit vector registers for numba kernels.

LLVM does not find the register blocking of a Cholesky kernel by itself, so the solver spells it
out with these primitives. A vector's width is passed as a tuple of that length, because numba
knows a tuple's length when it compiles. Offsets count an array's values and are not checked.
"""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from engiopt_flow.system.arrays import Array


def _register_width() -> int:
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


WIDTH = _register_width()
WIDE = (0,) * WIDTH
NARROW = (0,)


def aligned_zeros(shape: Any, dtype: Any = np.float64) -> Array:
    """Zeros that start on a cache line, so that no full register straddles two."""
    count = int(np.prod(shape))
    raw = np.zeros(count + 16, dtype)
    return raw[-raw.ctypes.data % 64 // raw.itemsize :][:count].reshape(shape)


class Vector(types.Type):
    """Numba's name for LLVM's `<width x double>`, or `<width x float>`."""

    def __init__(self, width: int, scalar: Any = types.float64) -> None:
        self.width, self.scalar = width, scalar
        super().__init__(name=f"Vector({width}, {scalar})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        scalar = manager.lookup(vector.scalar).get_value_type()
        super().__init__(manager, vector, ir.VectorType(scalar, vector.width))


def _pointer(context: Any, builder: Any, array_type: Any, args: Any, width: int) -> Any:
    data = context.make_array(array_type)(context, builder, args[0]).data
    address = builder.gep(data, [args[1]], inbounds=True)
    scalar = context.get_value_type(array_type.dtype)
    return builder.bitcast(address, ir.VectorType(scalar, width).as_pointer())


def _repeat(builder: Any, scalar: Any, width: int) -> Any:
    vector = ir.Constant(ir.VectorType(scalar.type, width), ir.Undefined)
    for lane in range(width):
        vector = builder.insert_element(vector, scalar, ir.IntType(32)(lane))
    return vector


def _llvm(builder: Any, name: str, *args: Any) -> Any:
    kind = args[0].type
    signature = ir.FunctionType(kind, [kind] * len(args))
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{kind.count}f64"
    )
    return builder.call(function, args)


@intrinsic
def load(_: Any, array: Any, offset: Any, width: Any) -> Any:
    """array[offset : offset + len(width)]"""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, array, args, len(width)), align=8)

    return Vector(len(width))(array, types.int64, width), build


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """array[offset : offset + width] = value"""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        pointer = _pointer(context, builder, array, args, value.width)
        builder.store(args[2], pointer, align=value.scalar.bitwidth // 8)

    return types.void(array, types.int64, value), build


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Hint that array[offset] will soon be written. It may lie past the end."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        hints = [cgutils.int32_t(hint) for hint in (1, 2, 1)]  # a write, to level 2, of data
        signature = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch")
        builder.call(function, [address, *hints])

    return types.void(array, types.int64), build


@intrinsic
def fill(_: Any, scalar: Any, width: Any) -> Any:
    """A vector with `scalar` in every lane."""

    def build(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _repeat(builder, args[0], len(width))

    return Vector(len(width))(types.float64, width), build


@intrinsic
def widen(_: Any, value: Any, width: Any) -> Any:
    """A vector of that width: such a one unchanged, or a single lane repeated."""

    def build(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        if value.width == len(width):
            return args[0]
        return _repeat(builder, builder.extract_element(args[0], ir.IntType(32)(0)), len(width))

    return Vector(len(width))(value, width), build


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    """a + b"""
    return a(a, a), lambda _context, builder, _, args: builder.fadd(*args)


@intrinsic
def multiply(_: Any, a: Any, b: Any) -> Any:
    """a * b"""
    return a(a, a), lambda _context, builder, _, args: builder.fmul(*args)


@intrinsic
def less_product(_: Any, total: Any, a: Any, b: Any) -> Any:
    """total - a * b, fused where the processor can."""

    def build(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _llvm(builder, "fmuladd", builder.fneg(args[1]), args[2], args[0])

    return total(total, total, total), build


@intrinsic
def inverse_root(_: Any, value: Any) -> Any:
    """1 / sqrt(value)"""

    def build(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        one = _repeat(builder, ir.DoubleType()(1.0), value.width)
        return builder.fdiv(one, _llvm(builder, "sqrt", args[0]))

    return value(value), build


@intrinsic
def sign(_: Any, value: Any) -> Any:
    """1 or -1"""

    def build(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        one = _repeat(builder, ir.DoubleType()(1.0), value.width)
        return _llvm(builder, "copysign", one, args[0])

    return value(value), build


def _full(array: Any) -> Vector:
    return Vector(WIDTH * 64 // array.dtype.bitwidth, array.dtype)


@intrinsic
def lanes_of(_: Any, array: Any) -> Any:
    """How many of an array's values fill a register."""
    return types.int64(array), lambda *_: ir.IntType(64)(_full(array).width)


@intrinsic
def read(_: Any, array: Any, offset: Any) -> Any:
    """A full register from a contiguous array of either precision. It has + - and *."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, args, _full(array).width)
        return builder.load(pointer, align=array.dtype.bitwidth // 8)

    return _full(array)(array, types.int64), build


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes, in float64."""

    def build(context: Any, builder: Any, _: Any, args: Any) -> Any:
        result = ir.DoubleType()(0.0)
        for lane in range(value.width):
            scalar = builder.extract_element(args[0], ir.IntType(32)(lane))
            result = builder.fadd(
                result, context.cast(builder, scalar, value.scalar, types.float64)
            )
        return result

    return types.float64(value), build


def _define(operation: Any, instruction: str) -> None:
    """An operator between a vector and either another or a number, which fills every lane."""

    @type_callable(operation)
    def typing(_: Any) -> Any:
        return lambda a, b: a if isinstance(a, Vector) else None

    @lower_builtin(operation, Vector, Vector)
    @lower_builtin(operation, Vector, types.Float)
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (vector, other), (left, right) = signature.args, args
        if not isinstance(other, Vector):
            right = _repeat(
                builder, context.cast(builder, right, other, vector.scalar), vector.width
            )
        return getattr(builder, instruction)(left, right, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
