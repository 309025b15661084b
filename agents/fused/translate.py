# mypy: disable-error-code="func-returns-value"
"""Turn one recorded torch operation into the cheapest steps that repeat it on the same memory.

Common operations become instructions, or NumPy calls. Anything else stays a torch call, so a
missing rule costs time and never correctness. A rule takes the program, the output and the
operation's own arguments; it returns False, having done nothing, if it cannot handle them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seedbed.agents.fused import interpreter as vm
from seedbed.agents.fused.program import KINDS, Program
from seedbed.agents.trees import map_tensors


def record(program: Program, op: Any, args: tuple, kwargs: dict[str, Any]) -> Any:
    """Run the operation, add it to the program and return its result."""
    in_place = op._schema.is_mutable
    result = args[0] if in_place else op(*args, **kwargs)
    tensors: list[Tensor] = []

    def alias(tensor: Tensor) -> Tensor:
        tensors.append(tensor)
        return tensor.data  # keeps the shape of this moment, and leaves autograd behind

    out, fixed_args, options = map_tensors(alias, (result, args, kwargs))
    name = op.overloadpacket.__name__
    rule = _RULES.get(name.removesuffix("_") if in_place else name)
    supported = "out" not in kwargs and all(x.dtype in KINDS and x.numel() for x in tensors)
    if rule and supported and rule(program, out, *fixed_args, **options) is not False:
        return result
    again = partial(op, *fixed_args, **options)
    program.call(again if in_place else lambda: map_tensors(Tensor.copy_, out, again()), True)
    return op(*args, **kwargs) if in_place else result


def _elementwise(op: int, p: Program, out: Tensor, *inputs: Any, **options: Any) -> Any:
    if options or len(inputs) != vm.n_inputs(op):  # such as an alpha or a rounding mode
        return False
    return p.map(op, out.dtype, out, *inputs)


def _compare(op: int, p: Program, out: Tensor, a: Any, b: Any) -> Any:
    return out.dtype == torch.bool and p.map(op, torch.result_type(a, b), out, a, b)


def _copy(p: Program, out: Tensor, source: Any, *_: Any, **__: Any) -> None:
    to_flag = out.dtype == torch.bool and isinstance(source, Tensor)
    p.map(vm.COPY, source.dtype if to_flag else out.dtype, out, source)


def _constant(p: Program, out: Tensor, *_: Any, **__: Any) -> None:
    _copy(p, out, out.clone())  # written again each time, as later steps may change it


def _pow(p: Program, out: Tensor, x: Any, exponent: Any) -> Any:
    if isinstance(exponent, Tensor) or exponent not in (1, 2):
        return False
    return _copy(p, out, x) if exponent == 1 else p.map(vm.MUL, out.dtype, out, x, x)


def _clamp(p: Program, out: Tensor, x: Tensor, low: Any = None, high: Any = None) -> None:
    for op, bound in ((vm.MAX, low), (vm.MIN, high)):
        if bound is not None:
            p.map(op, out.dtype, out, x, bound)
            x = out


def _nan_to_num(p: Program, out: Tensor, x: Tensor, *replacements: Any) -> Any:
    if replacements or not out.is_floating_point():
        return False
    is_number = torch.empty_like(x)
    p.map(vm.EQ, out.dtype, is_number, x, x)
    p.map(vm.WHERE, out.dtype, out, is_number, x, 0)
    return _clamp(p, out, out, torch.finfo(out.dtype).min, torch.finfo(out.dtype).max)


def _reduce(op: int, p: Program, out: Tensor, x: Tensor, dims: Any = (), *_: Any, **__: Any) -> Any:
    dims = [dims] if isinstance(dims, int) else dims or range(x.ndim)
    return x.ndim > 0 and out.is_contiguous() and p.reduce(op, out, x, dims)


def _cat(p: Program, out: Tensor, tensors: list[Tensor], dim: int = 0) -> None:
    for part, x in zip(out.split([x.shape[dim] for x in tensors], dim), tensors, strict=True):
        _copy(p, part, x)


def _stack(p: Program, out: Tensor, tensors: list[Tensor], dim: int = 0) -> None:
    _cat(p, out, [x.unsqueeze(dim) for x in tensors], dim)


def _ufunc(function: np.ufunc, p: Program, out: Tensor, x: Tensor) -> Any:
    return x.dtype == out.dtype and p.call(partial(function, x.numpy(), out.numpy()))


def _log_softmax(p: Program, out: Tensor, x: Tensor, dim: int, _: bool) -> None:
    """Torch's own is slow on rows as short as a handful of actions."""
    exp, per_row = torch.empty_like(out), x.sum(dim, keepdim=True).contiguous()
    p.reduce(vm.MAX, per_row, x, [dim])
    p.map(vm.SUB, out.dtype, out, x, per_row)
    _ufunc(np.exp, p, exp, out)
    p.reduce(vm.ADD, per_row, exp, [dim])
    _ufunc(np.log, p, per_row, per_row)
    p.map(vm.SUB, out.dtype, out, out, per_row)


def _log_softmax_backward(
    p: Program, out: Tensor, grad: Tensor, y: Tensor, dim: int, _: Any
) -> None:
    probs, per_row = torch.empty_like(out), grad.sum(dim, keepdim=True).contiguous()
    _ufunc(np.exp, p, probs, y)
    p.reduce(vm.ADD, per_row, grad, [dim])
    p.map(vm.MUL, out.dtype, out, probs, per_row)
    p.map(vm.SUB, out.dtype, out, grad, out)


def _picks_one(p: Program, x: Tensor, dim: int, index: Tensor) -> Tensor | None:
    """A mask over x, if `index` picks one element from each short row along the last axis."""
    if dim not in (-1, x.ndim - 1) or index.shape != (*x.shape[:-1], 1) or x.shape[-1] > 32:
        return None
    chosen = torch.empty(x.shape, dtype=torch.float32)
    p.map(vm.EQ, chosen.dtype, chosen, index, torch.arange(x.shape[-1], dtype=chosen.dtype))
    return chosen


def _gather(p: Program, out: Tensor, x: Tensor, dim: int, index: Tensor, **_: Any) -> Any:
    if (chosen := _picks_one(p, x, dim, index)) is None:
        return False
    picked = torch.empty_like(x)
    p.map(vm.WHERE, x.dtype, picked, chosen, x, 0)
    return p.reduce(vm.ADD, out, picked, [-1])


def _scatter_add(p: Program, out: Tensor, x: Tensor, dim: int, index: Tensor, new: Tensor) -> Any:
    if new.shape != index.shape or (chosen := _picks_one(p, x, dim, index)) is None:
        return False
    placed = torch.empty_like(x)
    p.map(vm.WHERE, x.dtype, placed, chosen, new, 0)
    return p.map(vm.ADD, x.dtype, out, x, placed)


def _argmax(p: Program, out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False) -> None:
    if dim not in (-1, x.ndim - 1) or not x.ndim or x.shape[-1] > 8:
        return p.call(partial(x.numpy().argmax, dim, out.numpy(), keepdims=keepdim))
    # Among a few actions, instructions are cheaper than leaving the interpreter.
    best, hit, is_nan = x.new_empty(*x.shape[:-1], 1), torch.empty_like(x), torch.empty_like(x)
    p.reduce(vm.MAX, best, x, [-1])
    p.map(vm.EQ, x.dtype, hit, x, best)
    p.map(vm.NE, x.dtype, is_nan, x, x)  # torch ranks NaN highest
    p.map(vm.MAX, x.dtype, hit, hit, is_nan)
    out = out.view(x.shape[:-1])
    p.map(vm.COPY, out.dtype, out, x.shape[-1] - 1)
    for index in reversed(range(x.shape[-1] - 1)):
        p.map(vm.WHERE, out.dtype, out, hit[..., index], index, out)


def _index_select(p: Program, out: Tensor, x: Tensor, dim: int, index: Tensor) -> Any:
    # In any other mode than "clip", NumPy writes to a buffer first.
    take = partial(x.numpy().take, index.numpy(), dim, out.numpy(), "clip")
    return index.ndim > 0 and p.call(take)


def _sort(
    p: Program, outs: Any, x: Tensor, dim: int = -1, descending: bool = False, **how: Any
) -> Any:
    array, values, indices = (tensor.numpy() for tensor in (x, *outs))

    def sort() -> None:
        indices[...] = array.argsort(dim)
        values[...] = np.sort(array, dim)

    return not descending and not how and p.call(sort)


_OPS = {
    "abs": vm.ABS,
    "add": vm.ADD,
    "bitwise_and": vm.AND,
    "bitwise_or": vm.OR,
    "bitwise_xor": vm.XOR,
    "div": vm.DIV,
    "maximum": vm.MAX,
    "minimum": vm.MIN,
    "mul": vm.MUL,
    "neg": vm.NEG,
    "sgn": vm.SIGN,
    "sqrt": vm.SQRT,
    "sub": vm.SUB,
    "where": vm.WHERE,
    "__rshift__": vm.SHIFT,
}
_COMPARISONS = {"eq": vm.EQ, "le": vm.LE, "lt": vm.LT, "ne": vm.NE}
_FACTORIES = (
    "arange full full_like new_ones new_zeros ones ones_like scalar_tensor zeros zeros_like"
)

_RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(_elementwise, op) for name, op in _OPS.items()},
    **{name: partial(_compare, op) for name, op in _COMPARISONS.items()},
    **{name: partial(_ufunc, getattr(np, name)) for name in ("exp", "log", "tanh")},
    **dict.fromkeys(_FACTORIES.split(), _constant),
    "_log_softmax": _log_softmax,
    "_log_softmax_backward_data": _log_softmax_backward,
    "_to_copy": _copy,
    "any": partial(_reduce, vm.MAX),
    "argmax": _argmax,
    "bitwise_not": lambda p, out, x: _compare(vm.EQ, p, out, x, False),
    "cat": _cat,
    "clamp": _clamp,
    "clone": _copy,
    "copy": lambda p, out, _, source, *__: _copy(p, out, source),
    "gather": _gather,
    "ge": lambda p, out, a, b: _compare(vm.LE, p, out, b, a),
    "gt": lambda p, out, a, b: _compare(vm.LT, p, out, b, a),
    "index_select": _index_select,
    "logical_and": lambda p, out, a, b: (
        a.dtype == b.dtype == torch.bool and p.map(vm.MIN, a.dtype, out, a, b)
    ),
    "masked_fill": lambda p, out, x, mask, value: p.map(vm.WHERE, out.dtype, out, mask, value, x),
    "nan_to_num": _nan_to_num,
    "pow": _pow,
    "reciprocal": lambda p, out, x: p.map(vm.DIV, out.dtype, out, 1, x),
    "rsub": lambda p, out, *inputs, **how: _elementwise(vm.SUB, p, out, *inputs[::-1], **how),
    "scatter_add": _scatter_add,
    "sort": _sort,
    "stack": _stack,
    "sum": partial(_reduce, vm.ADD),
}
