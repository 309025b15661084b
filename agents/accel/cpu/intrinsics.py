"""Everything that seedbed takes from the private parts of numba and llvmlite: pointers and vectors.

Numba vectorises simple loops by itself, but not a register-blocked matmul. Five operations on a
vector of float32 lanes are enough to write one; LLVM maps them to AVX-512, AVX2 or NEON.
Indices count elements from the start of a contiguous array and are not checked.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

# Two registers wide on x86: a tile of four rows then keeps eight independent sums going.
LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16

_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, LANES)
_INDEX = ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector = _VectorType()


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), kind.as_pointer())


def _call(builder: Any, name: str, returns: Any, args: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, args, **flags)


@intrinsic
def pointer(_: Any, address: Any, like: Any) -> Any:
    """The address as a pointer to numbers of the same type as `like`."""
    kind = types.CPointer(like)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(kind))

    return kind(types.intp, like), emit


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """array[index : index + LANES]"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, _VECTOR)
        return builder.load(address, align=4, typ=_VECTOR)

    return _vector(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """array[index : index + LANES] = value"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args, _VECTOR), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, _vector), emit


@intrinsic
def spread(_: Any, array: Any, index: Any) -> Any:
    """array[index] in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_address(context, builder, signature, args, _FLOAT), typ=_FLOAT)
        first = builder.insert_element(_VECTOR(ir.Undefined), value, _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))

    return _vector(array, types.intp), emit


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, "fmuladd", _VECTOR, args)

    return _vector(_vector, _vector, _vector), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(
            builder, "vector.reduce.fadd", _FLOAT, [_FLOAT(0), *args], fastmath=["reassoc"]
        )

    return types.float32(_vector), emit
