"""Turn one recorded torch operation into the cheapest call that repeats it on the same memory.

A NumPy call costs a fraction of a torch call, so common operations become one. Anything else
stays a torch call, so a missing entry here costs time and never correctness.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

Step = Callable[[], Any]

_DTYPES = (torch.float32, torch.float64, torch.int64, torch.uint8, torch.bool)

_UFUNCS: dict[str, np.ufunc] = {
    "abs": np.absolute,
    "add": np.add,
    "bitwise_and": np.bitwise_and,
    "bitwise_not": np.invert,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "div": np.true_divide,
    "eq": np.equal,
    "exp": np.exp,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "log": np.log,
    "logical_and": np.logical_and,
    "lt": np.less,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "tanh": np.tanh,
    "__rshift__": np.right_shift,
}


def translate(op: Any, args: tuple, kwargs: dict[str, Any], result: Any) -> tuple[Step, bool]:
    """The step, and whether it is the torch operation itself. `result` is None for in-place."""
    # Aliases keep the shapes of this moment, and leave autograd behind.
    args, kwargs, result = tree_map_only(Tensor, _alias, (args, kwargs, result))
    name = op.overloadpacket.__name__
    in_place = op._schema.is_mutable
    tensors = [x for x in tree_leaves((args, kwargs, result)) if isinstance(x, Tensor)]
    if "out" not in kwargs and all(x.dtype in _DTYPES and x.numel() for x in tensors):
        name = name.removesuffix("_") if in_place else name
        rule = partial(_ufunc, _UFUNCS[name]) if name in _UFUNCS else _RULES.get(name)
        step = rule and rule(args[0] if in_place else result, *args, **kwargs)
        if step:
            return step, False
    if in_place:
        return partial(op, *args, **kwargs), True

    def call_and_copy() -> None:
        fresh = op(*args, **kwargs)
        pairs = [(result, fresh)] if isinstance(fresh, Tensor) else zip(result or (), fresh or ())  # noqa: B905
        for fixed, value in pairs:
            if fixed is not None:
                fixed.copy_(value)

    return call_and_copy, True


def _alias(tensor: Tensor) -> Tensor:
    return tensor.data


def _arrays(out: Tensor, *operands: Any, dtype: torch.dtype | None = None) -> list[np.ndarray]:
    """Views for an elementwise call, in the shapes that NumPy sets up fastest; `out` is last."""
    views = []
    for x in operands:
        if not isinstance(x, Tensor):
            x = torch.tensor(x, dtype=dtype or out.dtype)
        is_single = not any(n > 1 and step for n, step in zip(x.shape, x.stride(), strict=True))
        views.append(x.as_strided((), ()) if is_single else x.expand(out.shape).squeeze())
    return [x.numpy() for x in (*views, out.squeeze())]


def _ufunc(ufunc: np.ufunc, out: Tensor, *operands: Any, **options: Any) -> Step | None:
    if options or len(operands) != ufunc.nin:
        return None
    dtype = torch.result_type(*operands) if len(operands) == 2 else operands[0].dtype
    # NumPy promotes mixed types by other rules than torch.
    if any(isinstance(x, Tensor) and x.dtype not in (dtype, torch.bool) for x in operands):
        return None
    if out.dtype not in (dtype, torch.bool):
        return None
    return partial(ufunc, *_arrays(out, *operands, dtype=dtype))


def _copy(out: Tensor, source: Any, *_: Any, **__: Any) -> Step:
    value, target = _arrays(out, source)
    return partial(target.__setitem__, ..., value)


def _constant(out: Tensor, *_: Any, **__: Any) -> Step:
    return _copy(out, out.clone())  # written again each time, as later steps may change it


def _pow(out: Tensor, x: Any, exponent: Any) -> Step | None:
    if isinstance(exponent, Tensor) or exponent not in (1, 2):
        return None
    return _copy(out, x) if exponent == 1 else _ufunc(np.square, out, x)


def _clamp(out: Tensor, x: Tensor, low: Any = None, high: Any = None) -> Step | None:
    if low is None or high is None:
        return _ufunc(np.minimum, out, x, high) if low is None else _ufunc(np.maximum, out, x, low)
    return _in_turn(_ufunc(np.maximum, out, x, low), _ufunc(np.minimum, out, out, high))


def _in_turn(first: Step | None, second: Step | None) -> Step | None:
    return first and second and (lambda: (first(), second()))


def _where(out: Tensor, condition: Tensor, a: Any, b: Any) -> Step:
    *operands, target = _arrays(out, condition, a, b)
    return lambda: target.__setitem__(..., np.where(*operands))


def _sum(out: Tensor, x: Tensor, dims: Any = None, keepdim: bool = False, **options: Any) -> Any:
    if options.get("dtype") or not x.ndim:
        return None
    axes = tuple(dims) if dims else None
    return partial(np.add.reduce, x.numpy(), axes, out.numpy().dtype, out.numpy(), keepdim)


def _argmax(out: Tensor, x: Tensor, dim: Any = None, keepdim: bool = False) -> Step:
    return partial(x.numpy().argmax, dim, out.numpy(), keepdims=keepdim)


def _index_select(out: Tensor, x: Tensor, dim: int, index: Tensor) -> Step | None:
    # In any other mode than this, NumPy writes to a buffer first.
    return partial(x.numpy().take, index.numpy(), dim, out.numpy(), "clip") if index.ndim else None


def _sort(outs: Any, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    if descending or stable:
        return None
    array, values, indices = (tensor.numpy() for tensor in (x, *outs))

    def sort() -> None:
        indices[...] = array.argsort(dim)
        values[...] = np.sort(array, dim)

    return sort


def _cat(out: Tensor, tensors: list[Tensor], dim: int = 0) -> Step:
    return partial(np.concatenate, [x.numpy() for x in tensors], dim, out.numpy())


_RULES: dict[str, Callable[..., Step | None]] = {
    **dict.fromkeys(("arange", "full", "full_like", "scalar_tensor"), _constant),
    **dict.fromkeys(("ones", "ones_like", "new_ones", "zeros", "zeros_like", "new_zeros"), _constant),
    "_to_copy": _copy,
    "argmax": _argmax,
    "cat": _cat,
    "clamp": _clamp,
    "clone": _copy,
    "copy": lambda out, _, source, *__: _copy(out, source),
    "index_select": _index_select,
    "masked_fill": lambda out, x, mask, value: _where(out, mask, value, x),
    "pow": _pow,
    "rsub": lambda out, a, b, **options: _ufunc(np.subtract, out, b, a, **options),
    "sort": _sort,
    "sum": _sum,
    "where": _where,
}
