"""A vector type for Numba, so that a kernel reads as arithmetic on whole registers.

The operations are LLVM's portable ones: any CPU runs them, and its features only set the
width. A product may fuse with the sum that follows it; nothing else is reordered, so NaN and
infinity keep their meaning.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_TRIPLE, _, _FEATURE_LIST = cpu_target.target_context.codegen().magic_tuple()
_FEATURES = _FEATURE_LIST.split(",")
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
REGISTER_COUNT = 32 if "+avx512f" in _FEATURES or _TRIPLE.startswith(("aarch64", "arm64")) else 16

_INT = ir.IntType(32)


class Vector(types.Type):
    """The floats that fill `registers` machine registers."""

    def __init__(self, dtype: Any, registers: int) -> None:
        self.dtype = dtype
        self.registers = registers
        self.lanes = registers * REGISTER_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        # One LLVM vector for each register: a single one, three registers wide, compiles badly.
        register = ir.VectorType(element, vector.lanes // vector.registers)
        super().__init__(manager, vector, ir.ArrayType(register, vector.registers))


def _unpack_registers(context: Any, builder: Any, value: Any, source: Any, vector: Vector) -> Any:
    """The registers of `value`; a scalar is first broadcast to all the lanes of `vector`."""
    if source == vector:
        return cgutils.unpack_tuple(builder, value)
    undefined = context.get_value_type(vector).element(ir.Undefined)
    scalar = context.cast(builder, value, source, vector.dtype)
    first = builder.insert_element(undefined, scalar, _INT(0))
    broadcast = builder.shuffle_vector(
        first, undefined, ir.VectorType(_INT, undefined.type.count)(None)
    )
    return [broadcast] * vector.registers


def _register_lanewise(function: Any, arity: int, emit: Callable[..., Any]) -> None:
    """Register `function` for vectors; a scalar operand is broadcast to every lane."""

    def infer_type(a: Any, b: Any = None) -> Any:
        return next((t for t in (a, b) if isinstance(t, Vector)), None)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        operands = [
            _unpack_registers(context, builder, v, t, signature.return_type) for v, t in pairs
        ]
        return cgutils.pack_array(builder, [emit(builder, *r) for r in zip(*operands, strict=True)])

    type_callable(function)(lambda _: infer_type)
    binary_signatures = [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]
    for operands in binary_signatures if arity == 2 else [(Vector,)]:
        lower_builtin(function, *operands)(lower)


def _bitcast_to_integers(builder: Any, x: Any) -> Any:
    width = 64 if isinstance(x.type.element, ir.DoubleType) else 32
    return builder.bitcast(x, ir.VectorType(ir.IntType(width), x.type.count))


def _wrap_llvm_intrinsic(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *operands: Any) -> Any:
        vector = operands[0].type
        full_name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
        signature = ir.FunctionType(vector, [vector] * len(operands))
        function = cgutils.get_or_insert_function(builder.module, signature, full_name)
        return builder.call(function, operands)

    return emit


def copysign(magnitude: Any, sign: Any) -> Any:
    """`magnitude` with the sign of `sign`, lane by lane. For kernels only."""


def maximum(x: Any, floor: Any) -> Any:
    """The larger of `x` and `floor` in each lane; NaN stays NaN. For kernels only."""


def shift_into_exponent(x: Any) -> Any:
    """The floats whose exponent fields are the lowest bits of `x`. For kernels only."""


def estimate_rsqrt(x: Any) -> Any:
    """``1 / sqrt(x)`` within 3.5%, by halving and negating the exponent. For kernels only."""


def _emit_shift(builder: Any, x: Any) -> Any:
    bits = _bitcast_to_integers(builder, x)
    mantissa = 52 if bits.type.element.width == 64 else 23
    return builder.bitcast(builder.shl(bits, bits.type(mantissa)), x.type)


def _emit_guess(builder: Any, x: Any) -> Any:
    bits = _bitcast_to_integers(builder, x)
    magic_constant = 0x5FE6EB50C7B537A9 if bits.type.element.width == 64 else 0x5F375A86
    return builder.bitcast(
        builder.sub(bits.type(magic_constant), builder.lshr(bits, bits.type(1))), x.type
    )


_FUSE = ("contract",)
_register_lanewise(operator.add, 2, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_register_lanewise(operator.sub, 2, lambda builder, a, b: builder.fsub(a, b, flags=_FUSE))
_register_lanewise(operator.mul, 2, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_register_lanewise(operator.truediv, 2, lambda builder, a, b: builder.fdiv(a, b))
_register_lanewise(
    maximum, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), b, a)
)
_register_lanewise(copysign, 2, _wrap_llvm_intrinsic("copysign"))
_register_lanewise(abs, 1, _wrap_llvm_intrinsic("fabs"))
_register_lanewise(shift_into_exponent, 1, _emit_shift)
_register_lanewise(estimate_rsqrt, 1, _emit_guess)


def _get_address(context: Any, builder: Any, signature: Any, args: Any, vector: Vector) -> Any:
    """Where ``array[i, j:j + lanes]`` starts; both ends are checked under NUMBA_BOUNDSCHECK."""
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, args[0])
    i, j = (context.cast(builder, args[k], signature.args[k], types.intp) for k in (1, 2))
    for column in (builder.add(j, j.type(vector.lanes - 1)), j):
        pointer = cgutils.get_item_pointer(
            context, builder, array_type, array, [i, column], boundscheck=context.enable_boundscheck
        )
    return builder.bitcast(pointer, context.get_value_type(vector).as_pointer())


@intrinsic(prefer_literal=True)
def broadcast_scalar(_: Any, array: Any, value: Any, registers: Any) -> Any:
    """A vector of `array`'s dtype with `value` in every lane; `registers` is a constant."""
    vector = Vector(array.dtype, registers.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(
            builder, _unpack_registers(context, builder, args[1], value, vector)
        )

    return vector(array, value, registers), emit


@intrinsic
def load(_: Any, array: Any, i: Any, j: Any, like: Any) -> Any:
    """``array[i, j:j + lanes]``, as wide as the vector `like`. The row must be contiguous."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_address(context, builder, signature, args, like), align=1)

    return like(array, i, j, like), emit


@intrinsic
def store(_: Any, array: Any, i: Any, j: Any, vector: Any) -> Any:
    """``array[i, j:j + lanes] = vector``. The row must be contiguous."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _get_address(context, builder, signature, args, vector), align=1)

    return types.void(array, i, j, vector), emit


@intrinsic
def contiguous(_: Any, row: Any) -> Any:
    """`row`, which must be contiguous, typed as such: loops over it then vectorise."""
    return row.copy(layout="C")(row), lambda context, builder, signature, args: args[0]


@intrinsic
def count_lanes(_: Any, vector: Any) -> Any:
    """How many floats `vector` holds."""
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


@intrinsic
def is_double(_: Any, vector: Any) -> Any:
    """Whether `vector` holds float64. A constant, so the other branch is compiled away."""
    return types.boolean(vector), lambda *_: ir.IntType(1)(vector.dtype == types.float64)


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """The sum of the lanes of a one-register vector, by pairwise reduction."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        (x,) = cgutils.unpack_tuple(builder, args[0])
        while half := x.type.count // 2:
            masks = (ir.VectorType(_INT, half)(list(range(k, k + half))) for k in (0, half))
            x = builder.fadd(*(builder.shuffle_vector(x, x, mask) for mask in masks))
        return builder.extract_element(x, _INT(0))

    return vector.dtype(vector), emit


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Prefetch the cache line at the integer `address`. Only a hint: it cannot fault."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        hint = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT(0), _INT(2), _INT(1)])  # read, level 2, data

    return types.void(address), emit
