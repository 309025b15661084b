"""Everything that seedbed takes from the private parts of numba and llvmlite: pointers and vectors.

Numba vectorises simple loops by itself, but not a register-blocked matmul. Five operations on a
vector of float32 lanes are enough to write one; LLVM maps them to AVX-512, AVX2 or NEON.
Indices count elements from the start of a contiguous array and are not checked.

Numba calls an intrinsic while it compiles, with the types of the arguments. The intrinsic answers
with its signature, and with a function that emits its LLVM instructions.
"""

from collections.abc import Callable, Sequence

from llvmlite import binding, ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.typing import Signature
from numba.extending import intrinsic, models, register_model

_Arguments = Sequence[Value]
_Definition = tuple[Signature, Callable[[BaseContext, IRBuilder, Signature, _Arguments], Value]]

# Two registers wide on x86: a tile of four rows then keeps eight independent sums going.
LANES = 32 if binding.get_host_cpu_features().get("avx512f") else 16

_FLOAT = ir.FloatType()
_VECTOR = ir.VectorType(_FLOAT, LANES)
_INDEX = ir.IntType(32)
_ALIGNMENT = 4  # in bytes: a vector may start at any element of an array


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, numba_type: types.Type) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector = _VectorType()


def _address(
    context: BaseContext, builder: IRBuilder, sig: Signature, args: _Arguments, kind: ir.Type
) -> Value:
    """A pointer to a `kind` at array[index], for `args` that begin with the array and the index."""
    array = context.make_array(sig.args[0])(context, builder, args[0])
    element = builder.gep(array.data, [args[1]])
    return builder.bitcast(element, kind.as_pointer())


def _call_llvm(
    builder: IRBuilder, name: str, returns: ir.Type, args: _Arguments, fastmath: Sequence[str] = ()
) -> Value:
    """Call one of LLVM's own functions on vectors."""
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, args, fastmath=fastmath)


@intrinsic
def pointer(_: object, address: types.Integer, like: types.Number) -> _Definition:
    """The address as a pointer to numbers of the same type as `like`."""
    kind = types.CPointer(like)

    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: _Arguments) -> Value:
        return builder.inttoptr(args[0], context.get_value_type(kind))

    return kind(types.intp, like), emit


@intrinsic
def load(_: object, array: types.Array, index: types.Integer) -> _Definition:
    """array[index : index + LANES]"""

    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: _Arguments) -> Value:
        address = _address(context, builder, sig, args, _VECTOR)
        return builder.load(address, align=_ALIGNMENT, typ=_VECTOR)

    return _vector(array, types.intp), emit


@intrinsic
def store(_: object, array: types.Array, index: types.Integer, value: _VectorType) -> _Definition:
    """array[index : index + LANES] = value"""

    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: _Arguments) -> Value:
        address = _address(context, builder, sig, args, _VECTOR)
        builder.store(args[2], address, align=_ALIGNMENT)
        return context.get_dummy_value()

    return types.void(array, types.intp, _vector), emit


@intrinsic
def broadcast(_: object, array: types.Array, index: types.Integer) -> _Definition:
    """array[index] in every lane."""

    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: _Arguments) -> Value:
        value = builder.load(_address(context, builder, sig, args, _FLOAT), typ=_FLOAT)
        in_first_lane = builder.insert_element(_VECTOR(ir.Undefined), value, _INDEX(0))
        zeros = ir.VectorType(_INDEX, LANES)(None)  # for each lane, the lane that it is taken from
        return builder.shuffle_vector(in_first_lane, in_first_lane, zeros)

    return _vector(array, types.intp), emit


@intrinsic
def multiply_add(_: object, a: _VectorType, b: _VectorType, c: _VectorType) -> _Definition:
    """a * b + c"""

    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: _Arguments) -> Value:
        return _call_llvm(builder, "fmuladd", _VECTOR, args)

    return _vector(_vector, _vector, _vector), emit


@intrinsic
def sum_lanes(_: object, value: _VectorType) -> _Definition:
    """The sum of the lanes, added in any order."""

    def emit(context: BaseContext, builder: IRBuilder, sig: Signature, args: _Arguments) -> Value:
        return _call_llvm(builder, "vector.reduce.fadd", _FLOAT, [_FLOAT(0), *args], ["reassoc"])

    return types.float32(_vector), emit
