"""Cheaper ways to repeat common torch operations: as the interpreter's instructions, or in NumPy.

A rule takes the program `p`, the output, and the arguments of one ATen overload. It first checks
that the types, shapes and options are those that it is proven for. If not, it adds nothing and
returns False. The tests try every entry of `RULES` against torch.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from seedbed.agents.accel.cpu import interpreter as vm
from seedbed.agents.accel.cpu.program import Program
from seedbed.agents.accel.torch_internals import OpOverload

Rule = Callable[..., bool]
Operand = Tensor | float

_FLOATS = (torch.float32, torch.float64)
_NUMBERS = (*_FLOATS, torch.int64)
_BITS = (torch.int64, torch.bool)
# The longest rows for which a pass over the whole row beats a call of torch or NumPy.
_MAX_GATHER_ROW = 32
_MAX_ARGMAX_ROW = 32
_UFUNCS = {vm.EXP: np.exp, vm.LOG: np.log, vm.TANH: np.tanh}


def _elementwise(
    op: int,
    dtypes: Sequence[torch.dtype],
    p: Program,
    out: Tensor,
    *inputs: Operand,
    **options: object,
) -> bool:
    """Options and further inputs, such as the `alpha` of an addition, are left to torch."""
    if options or len(inputs) != vm.n_inputs(op) or out.dtype not in dtypes:
        return False
    if len(inputs) == 2:
        # In place, torch would compute in the wider type, and round afterwards.
        working_type = torch.result_type(inputs[0], inputs[1])
        if torch.promote_types(working_type, out.dtype) != out.dtype:
            return False
    p.map(op, out.dtype, out, *inputs)
    return True


def _reversed_sub(p: Program, out: Tensor, *inputs: Operand, **options: object) -> bool:
    return _elementwise(vm.SUB, _NUMBERS, p, out, *inputs[::-1], **options)


def _reciprocal(p: Program, out: Tensor, x: Tensor) -> bool:
    return _elementwise(vm.DIV, _FLOATS, p, out, 1, x)


def _pow(p: Program, out: Tensor, x: Tensor, exponent: float) -> bool:
    if x.dtype != out.dtype or exponent not in (1, 2):
        return False
    if exponent == 1:
        return _copy(p, out, x)
    return _elementwise(vm.MUL, _NUMBERS, p, out, x, x)


def _shift_right(p: Program, out: Tensor, x: Tensor, bits: int) -> bool:
    if x.dtype != torch.int64 or type(bits) is not int or not 0 <= bits <= vm.MAX_SHIFT:
        return False
    return _elementwise(vm.SHIFT, [torch.int64], p, out, x, bits)


def _compare(op: int, p: Program, out: Tensor, a: Operand, b: Operand) -> bool:
    p.map(op, torch.result_type(a, b), out, a, b)
    return True


def _compare_reversed(op: int, p: Program, out: Tensor, a: Operand, b: Operand) -> bool:
    return _compare(op, p, out, b, a)


def _not(p: Program, out: Tensor, x: Tensor) -> bool:
    if x.dtype != torch.bool:
        return False
    return _compare(vm.EQ, p, out, x, False)


def _logical_and(p: Program, out: Tensor, a: Tensor, b: Tensor) -> bool:
    if a.dtype != torch.bool or b.dtype != torch.bool:
        return False
    return _elementwise(vm.MIN, [torch.bool], p, out, a, b)


def _where(p: Program, out: Tensor, condition: Tensor, yes: Operand, no: Operand) -> bool:
    if condition.dtype != torch.bool:
        return False
    p.map(vm.WHERE, out.dtype, out, condition, yes, no)
    return True


def _masked_fill(p: Program, out: Tensor, x: Tensor, mask: Tensor, value: float) -> bool:
    if out.dtype not in _FLOATS:
        return False
    return _where(p, out, mask, value, x)


def _copy(p: Program, out: Tensor, source: Tensor, *_: object, **__: object) -> bool:
    """The other arguments chose the type and the layout that `out` has."""
    p.map(vm.COPY, source.dtype if out.dtype == torch.bool else out.dtype, out, source)
    return True


def _copy_into(p: Program, out: Tensor, _: Tensor, source: Operand, *__: object) -> bool:
    if not isinstance(source, Tensor):
        return False
    return _copy(p, out, source)


def _constant(p: Program, out: Tensor, *_: object, **__: object) -> bool:
    return _copy(p, out, out.clone())  # written again each time, as later steps may change it


def _clamp(
    p: Program, out: Tensor, x: Tensor, low: Operand | None = None, high: Operand | None = None
) -> bool:
    bounds = [(op, bound) for op, bound in ((vm.MAX, low), (vm.MIN, high)) if bound is not None]
    # In place, torch would compute in a wider bound's type.
    widest = reduce(torch.promote_types, [torch.result_type(x, bound) for _, bound in bounds])
    if out.dtype not in _NUMBERS or widest != out.dtype:
        return False
    for op, bound in bounds:
        p.map(op, out.dtype, out, x, bound)
        x = out
    return True


def _nan_to_num(p: Program, out: Tensor, x: Tensor, *replacements: float | None) -> bool:
    if replacements or out.dtype not in _FLOATS:
        return False
    is_number = torch.empty_like(x)
    p.map(vm.EQ, out.dtype, is_number, x, x)
    p.map(vm.WHERE, out.dtype, out, is_number, x, 0)
    return _clamp(p, out, out, torch.finfo(out.dtype).min, torch.finfo(out.dtype).max)


def _sum(
    p: Program, out: Tensor, x: Tensor, dims: Sequence[int] | None = None, *_: object, **__: object
) -> bool:
    """Of floats or integers in their own type, or a count."""
    is_count = x.dtype == torch.bool and out.dtype == torch.int64
    if not (is_count or (x.dtype == out.dtype and x.dtype in _NUMBERS)):
        return False
    dims = dims or range(x.ndim)
    if not p.can_reduce(out, x, dims):
        return False
    p.reduce(vm.ADD, out, x, dims)
    return True


def _any(p: Program, out: Tensor, x: Tensor, dim: int, keepdim: bool = False) -> bool:
    if x.dtype != torch.bool or not p.can_reduce(out, x, [dim]):
        return False
    p.reduce(vm.MAX, out, x, [dim])
    return True


def _cat(p: Program, out: Tensor, tensors: list[Tensor], dim: int = 0) -> bool:
    for part, x in zip(out.split([x.shape[dim] for x in tensors], dim), tensors, strict=True):
        _copy(p, part, x)
    return True


def _stack(p: Program, out: Tensor, tensors: list[Tensor], dim: int = 0) -> bool:
    return _cat(p, out, [x.unsqueeze(dim) for x in tensors], dim)


def _function(op: int, p: Program, out: Tensor, x: Tensor) -> bool:
    """exp, log, tanh or the sigmoid. In float64 the first three are NumPy's."""
    if x.dtype == out.dtype == torch.float32:
        p.map(op, out.dtype, out, x)
    elif x.dtype == out.dtype and op in _UFUNCS:
        in_silence = np.errstate(all="ignore")  # as torch lets NaN pass
        p.call(partial(in_silence(_UFUNCS[op]), x.numpy(), out.numpy()))
    else:
        return False
    return True


def _relu(p: Program, out: Tensor, x: Tensor) -> bool:
    return _elementwise(vm.MAX, _FLOATS, p, out, x, 0.0) if x.dtype == out.dtype else False


def _relu_backward(p: Program, out: Tensor, grad: Tensor, x: Tensor, threshold: float) -> bool:
    """out = 0 where x <= threshold, and otherwise grad."""
    if not _are_alike(out, grad, x):
        return False
    p.map(vm.LE, out.dtype, out, x, threshold)
    p.map(vm.WHERE, out.dtype, out, out, 0, grad)
    return True


def _tanh_backward(p: Program, out: Tensor, grad: Tensor, y: Tensor) -> bool:
    """out = grad * (1 - y^2), for y = tanh(x)."""
    if not _are_alike(out, grad, y):
        return False
    p.map(vm.MUL, out.dtype, out, y, y)
    p.map(vm.SUB, out.dtype, out, 1, out)
    p.map(vm.MUL, out.dtype, out, grad, out)
    return True


def _are_alike(out: Tensor, *inputs: Tensor) -> bool:
    return out.dtype in _FLOATS and all(x.dtype == out.dtype for x in inputs)


def _product(p: Program, out: Tensor, a: Tensor, b: Tensor) -> bool:
    return _add_product(p, out, None, a, b)


def _add_product(
    p: Program, out: Tensor, start: Tensor | None, a: Tensor, b: Tensor, **factors: object
) -> bool:
    # Imported late: only a network without a kernel of its own needs it, and loading takes time.
    from seedbed.agents.accel.cpu.products import add_product

    return not factors and add_product(p, out, start, a, b)


def _log_softmax(p: Program, out: Tensor, x: Tensor, dim: int, _: bool) -> bool:
    """out = s - log(sum(exp(s))), with s = x - max(x).

    Torch's own is slow on rows as short as a handful of actions.
    """
    exp = torch.empty_like(out)
    per_row = x.sum(dim, keepdim=True).contiguous()  # only for its shape
    if not p.can_reduce(per_row, x, [dim]):
        return False
    p.reduce(vm.MAX, per_row, x, [dim])
    p.map(vm.SUB, out.dtype, out, x, per_row)
    _function(vm.EXP, p, exp, out)
    p.reduce(vm.ADD, per_row, exp, [dim])
    _function(vm.LOG, p, per_row, per_row)
    p.map(vm.SUB, out.dtype, out, out, per_row)
    return True


def _log_softmax_backward(
    p: Program, out: Tensor, grad: Tensor, y: Tensor, dim: int, _: torch.dtype
) -> bool:
    """out = grad - exp(y) * sum(grad), for y = log_softmax(x)."""
    probs = torch.empty_like(out)
    per_row = grad.sum(dim, keepdim=True).contiguous()  # only for its shape
    is_alike = grad.shape == y.shape and grad.dtype == y.dtype == out.dtype
    if not is_alike or not p.can_reduce(per_row, grad, [dim]):
        return False
    _function(vm.EXP, p, probs, y)
    p.reduce(vm.ADD, per_row, grad, [dim])
    p.map(vm.MUL, out.dtype, out, probs, per_row)
    p.map(vm.SUB, out.dtype, out, grad, out)
    return True


def _one_hot(p: Program, x: Tensor, dim: int, index: Tensor) -> Tensor | None:
    """A mask over x, if `index` picks one element from each short row along the last axis.

    Otherwise it gives None, and has added nothing to the program.
    """
    if x.dtype not in _FLOATS or not x.ndim or x.shape[-1] > _MAX_GATHER_ROW:
        return None
    if dim not in (-1, x.ndim - 1) or index.shape != (*x.shape[:-1], 1):
        return None
    chosen = torch.empty(x.shape, dtype=torch.float32)
    p.check_indices(index, x.shape[-1])
    p.map(vm.EQ, chosen.dtype, chosen, index, torch.arange(x.shape[-1], dtype=chosen.dtype))
    return chosen


def _gather(p: Program, out: Tensor, x: Tensor, dim: int, index: Tensor, **_: object) -> bool:
    if not out.is_contiguous():
        return False
    chosen = _one_hot(p, x, dim, index)
    if chosen is None:
        return False
    picked = torch.empty_like(x)
    p.map(vm.WHERE, x.dtype, picked, chosen, x, 0)
    p.reduce(vm.ADD, out, picked, [-1])
    return True


def _scatter_add(p: Program, out: Tensor, x: Tensor, dim: int, index: Tensor, new: Tensor) -> bool:
    if new.shape != index.shape:
        return False
    chosen = _one_hot(p, x, dim, index)
    if chosen is None:
        return False
    placed = torch.empty_like(x)
    p.map(vm.WHERE, x.dtype, placed, chosen, new, 0)
    p.map(vm.ADD, x.dtype, out, x, placed)
    return True


def _argmax(
    p: Program, out: Tensor, x: Tensor, dim: int | None = None, keepdim: bool = False
) -> bool:
    if dim is None or not x.ndim or not out.is_contiguous():
        return False
    is_by_row = dim in (-1, x.ndim - 1) and x.is_contiguous()
    if is_by_row and x.dtype == torch.float32 and x.shape[-1] <= _MAX_ARGMAX_ROW:
        p.argmax(out, x)
    else:
        p.call(partial(x.numpy().argmax, dim, out.numpy(), keepdims=keepdim))
    return True


def _index_select(p: Program, out: Tensor, x: Tensor, dim: int, index: Tensor) -> bool:
    if not x.ndim or index.ndim != 1:
        return False
    p.take(out, x, dim, index)
    return True


def _sort(
    p: Program, outs: tuple[Tensor, Tensor], x: Tensor, dim: int = -1, descending: bool = False
) -> bool:
    if descending or not x.ndim:
        return False
    array = x.numpy().swapaxes(dim, -1)
    values, indices = (out.numpy().swapaxes(dim, -1) for out in outs)

    def sort() -> None:
        values[...] = np.sort(array)
        if (values[..., :-1] < values[..., 1:]).all():
            indices[...] = array.argsort()
        else:  # each library puts equal values and NaN in an order of its own
            torch.sort(x, dim, out=outs)

    p.call(sort)
    return True


def _overloads(names: str, rule: Rule) -> dict[OpOverload, Rule]:
    """One rule for each of the ATen overloads in `names`, such as "add.Tensor add_.Tensor"."""
    return {attrgetter(name)(torch.ops.aten): rule for name in names.split()}


def _arithmetic(names: str, op: int, dtypes: Sequence[torch.dtype]) -> dict[OpOverload, Rule]:
    return _overloads(names, partial(_elementwise, op, dtypes))


RULES: dict[OpOverload, Rule] = {
    **_arithmetic("add.Tensor add_.Tensor", vm.ADD, _NUMBERS),
    **_arithmetic("sub.Tensor sub_.Tensor", vm.SUB, _NUMBERS),
    **_arithmetic("mul.Tensor mul.Scalar mul_.Tensor", vm.MUL, _NUMBERS),
    **_arithmetic("div.Tensor div.Scalar div_.Tensor", vm.DIV, _FLOATS),
    **_arithmetic("maximum.default", vm.MAX, _NUMBERS),
    **_arithmetic("minimum.default", vm.MIN, _NUMBERS),
    **_arithmetic("neg.default", vm.NEG, _NUMBERS),
    **_arithmetic("abs.default", vm.ABS, _NUMBERS),
    **_arithmetic("sgn.default", vm.SIGN, _NUMBERS),
    **_arithmetic("sqrt.default", vm.SQRT, _FLOATS),
    **_arithmetic("bitwise_and.Tensor bitwise_and_.Tensor", vm.AND, _BITS),
    **_arithmetic("bitwise_and.Scalar bitwise_and_.Scalar", vm.AND, _BITS),
    **_arithmetic("bitwise_or.Tensor bitwise_or_.Tensor", vm.OR, _BITS),
    **_arithmetic("bitwise_xor.Tensor", vm.XOR, _BITS),
    **_overloads("rsub.Scalar", _reversed_sub),
    **_overloads("reciprocal.default", _reciprocal),
    **_overloads("pow.Tensor_Scalar", _pow),
    **_overloads("__rshift__.Scalar", _shift_right),
    **_overloads("eq.Tensor eq.Scalar", partial(_compare, vm.EQ)),
    **_overloads("ne.Tensor ne.Scalar", partial(_compare, vm.NE)),
    **_overloads("lt.Tensor lt.Scalar", partial(_compare, vm.LT)),
    **_overloads("le.Tensor le.Scalar", partial(_compare, vm.LE)),
    **_overloads("gt.Tensor gt.Scalar", partial(_compare_reversed, vm.LT)),
    **_overloads("ge.Tensor ge.Scalar", partial(_compare_reversed, vm.LE)),
    **_overloads("bitwise_not.default", _not),
    **_overloads("logical_and.default", _logical_and),
    **_overloads("where.self", _where),
    **_overloads("masked_fill.Scalar masked_fill_.Scalar", _masked_fill),
    **_overloads("clamp.default clamp.Tensor clamp_.default", _clamp),
    **_overloads("nan_to_num.default", _nan_to_num),
    **_overloads("exp.default", partial(_function, vm.EXP)),
    **_overloads("log.default", partial(_function, vm.LOG)),
    **_overloads("tanh.default", partial(_function, vm.TANH)),
    **_overloads("sigmoid.default", partial(_function, vm.SIGMOID)),
    **_overloads("relu.default", _relu),
    **_overloads("threshold_backward.default", _relu_backward),
    **_overloads("tanh_backward.default", _tanh_backward),
    **_overloads("mm.default bmm.default", _product),
    **_overloads("addmm.default baddbmm.default", _add_product),
    **_overloads("clone.default _to_copy.default", _copy),
    **_overloads("copy_.default", _copy_into),
    **_overloads("arange.default arange.start arange.start_step scalar_tensor.default", _constant),
    **_overloads("zeros.default zeros_like.default new_zeros.default", _constant),
    **_overloads("ones.default ones_like.default new_ones.default", _constant),
    **_overloads("full.default full_like.default", _constant),
    **_overloads("cat.default", _cat),
    **_overloads("stack.default", _stack),
    **_overloads("sum.default sum.dim_IntList", _sum),
    **_overloads("any.dim", _any),
    **_overloads("argmax.default", _argmax),
    **_overloads("sort.default", _sort),
    **_overloads("_log_softmax.default", _log_softmax),
    **_overloads("_log_softmax_backward_data.default", _log_softmax_backward),
    **_overloads("gather.default", _gather),
    **_overloads("scatter_add.default", _scatter_add),
    **_overloads("index_select.default", _index_select),
}
# On a user's line these stay with torch, whose error can then say which line had a bad index.
CHECKS_INDICES = {
    op for op, rule in RULES.items() if rule in (_gather, _scatter_add, _index_select)
}
