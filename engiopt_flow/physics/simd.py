"""Explicit vector registers for numba kernels.

LLVM does not find the register blocking of a Cholesky kernel by itself, so the solver spells it
out with these primitives. A vector's width is passed as a tuple of that length, because numba
knows a tuple's length when it compiles. Offsets count float64 values and are not checked.
"""

from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model


def _register_width() -> int:
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


WIDTH = _register_width()
WIDE = (0,) * WIDTH
NARROW = (0,)


class Vector(types.Type):
    """Numba's name for LLVM's `<width x double>`."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(name=f"Vector({width})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.DoubleType(), vector.width))


def _pointer(context: Any, builder: Any, array_type: Any, args: Any, width: int) -> Any:
    data = context.make_array(array_type)(context, builder, args[0]).data
    address = builder.gep(data, [args[1]], inbounds=True)
    return builder.bitcast(address, ir.VectorType(ir.DoubleType(), width).as_pointer())


def _repeat(builder: Any, scalar: Any, width: int) -> Any:
    vector = ir.Constant(ir.VectorType(ir.DoubleType(), width), ir.Undefined)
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
        builder.store(args[2], _pointer(context, builder, array, args, value.width), align=8)

    return types.void(array, types.int64, value), build


@intrinsic
def fill(_: Any, scalar: Any, width: Any) -> Any:
    """A vector with `scalar` in every lane."""

    def build(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _repeat(builder, args[0], len(width))

    return Vector(len(width))(types.float64, width), build


@intrinsic
def widen(_: Any, value: Any) -> Any:
    """A full register: a full one unchanged, or a single lane repeated."""

    def build(_context: Any, builder: Any, _: Any, args: Any) -> Any:
        if value.width == WIDTH:
            return args[0]
        return _repeat(builder, builder.extract_element(args[0], ir.IntType(32)(0)), WIDTH)

    return Vector(WIDTH)(value), build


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
