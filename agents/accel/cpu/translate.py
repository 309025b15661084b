"""Turn one recorded torch operation into the cheapest steps that repeat it on the same memory.

An operation is repeated by torch itself, unless a rule for its very overload takes it. So a missing
rule costs time, and never correctness.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from seedbed.agents.accel.cpu.program import KINDS, Program
from seedbed.agents.accel.cpu.rules import CHECKS_INDICES, RULES
from seedbed.agents.accel.reads import leaves, tensors_in
from seedbed.agents.accel.torch_internals import writes_to_arguments
from seedbed.agents.accel.trees import map_tensors


def record(
    program: Program, op: Any, args: tuple, kwargs: dict[str, Any], place: str | None = None
) -> Any:
    """Run the operation, add it to the program and return its result.

    `place` is the user's line that asked for it, which an error in a replay will name.
    """
    rule = None if place and op in CHECKS_INDICES else RULES.get(op)
    if rule is None or not all(map(_is_plain, leaves((args, kwargs)))):
        return _call_torch(program, op, args, kwargs, op(*args, **kwargs), place)

    fixed_args, options = map_tensors(_alias, (args, kwargs))
    if writes_to_arguments(op):
        target, *others = fixed_args
        if _can_overwrite(target, tensors_in(others)):
            op(target.clone(), *others, **options)  # so that torch refuses what it would refuse
            if rule(program, target, *fixed_args, **options):
                return args[0]
        return _call_torch(program, op, args, kwargs, op(*args, **kwargs), place)

    result = op(*args, **kwargs)
    is_plain = all(map(_is_plain, leaves(result)))
    if is_plain and rule(program, map_tensors(_alias, result), *fixed_args, **options):
        return result
    return _call_torch(program, op, args, kwargs, result, place)


def _alias(tensor: Tensor) -> Tensor:
    """Keeps the shape and the memory of this moment, and leaves autograd behind."""
    return tensor.data if tensor.layout == torch.strided else tensor


def _is_plain(value: object) -> bool:
    """Rules deal only with the interpreter's types, and with tensors that have memory."""
    if isinstance(value, Tensor):
        return value.dtype in KINDS and value.numel() > 0 and value.data_ptr() != 0
    if isinstance(value, int):
        return -(2**63) <= value < 2**63
    return not isinstance(value, complex)


def _can_overwrite(target: Tensor, others: list[Tensor]) -> bool:
    """Only if no element is written twice, or read as another argument after it is written."""
    memory = target.untyped_storage().data_ptr()
    if any(x.untyped_storage().data_ptr() == memory for x in others):
        return False
    reach = 1  # of the axes so far, in elements
    for stride, length in sorted(zip(target.stride(), target.shape, strict=True)):
        if length > 1 and stride < reach:
            return False
        reach += (length - 1) * stride
    return True


def _call_torch(
    program: Program, op: Any, args: tuple, kwargs: dict[str, Any], result: Any, place: str | None
) -> Any:
    """The operation has run once, and given `result`."""
    inputs = {id(tensor) for tensor in tensors_in((args, kwargs))}
    # An output that is no argument is allocated anew by each call, and must be copied over.
    fresh = [
        (number, _alias(output))
        for number, output in enumerate(tensors_in(result))
        if id(output) not in inputs
    ]
    fixed_args, options = map_tensors(_alias, (args, kwargs))
    again = partial(op, *fixed_args, **options)
    program.call(partial(_repeat, again, fresh, place), already_run=True)
    return result


def _repeat(again: Callable[[], Any], fresh: list[tuple[int, Tensor]], place: str | None) -> None:
    try:
        result = again()
        outputs = [result] if isinstance(result, Tensor) else tensors_in(result)
        for number, fixed in fresh:
            if fixed.shape != outputs[number].shape:
                raise RuntimeError("A shape depends on values. Train with --fused false.")
            fixed.copy_(outputs[number])
    except Exception as error:
        if place:
            error.add_note(f"Raised by {place}.")
        raise
