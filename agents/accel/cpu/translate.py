"""Turn one recorded torch operation into the cheapest steps that repeat it on the same memory.

An operation is repeated by torch itself, unless a rule for its very overload takes it. So a missing
rule costs time, and never correctness.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from seedbed.agents.accel.cpu.program import KINDS, Program
from seedbed.agents.accel.cpu.rules import CHECKS_INDICES, RULES
from seedbed.agents.accel.reads import leaves, tensors_in
from seedbed.agents.accel.torch_internals import Args, Kwargs, OpOverload, writes_to_arguments
from seedbed.agents.accel.trees import map_tensors

_INT64 = torch.iinfo(torch.int64)


def record(
    program: Program, op: OpOverload, args: Args, kwargs: Kwargs, place: str | None = None
) -> object:
    """Run the operation, add it to the program and return its result.

    `place` is the user's line that asked for it, which an error in a rerun will name.
    """
    rule = None if place and op in CHECKS_INDICES else RULES.get(op)
    if rule is None or not _suits_rules((args, kwargs)):
        result = op(*args, **kwargs)
    elif writes_to_arguments(op):
        fixed_args, fixed_kwargs = map_tensors(_alias, (args, kwargs))
        target, *others = fixed_args
        if isinstance(target, Tensor) and _can_overwrite(target, tensors_in(others)):
            op(target.clone(), *others, **fixed_kwargs)  # torch raises if the arguments are invalid
            if rule(program, target, *fixed_args, **fixed_kwargs):
                return args[0]
        result = op(*args, **kwargs)
    else:
        fixed_args, fixed_kwargs = map_tensors(_alias, (args, kwargs))
        result = op(*args, **kwargs)
        if _suits_rules(result):
            out = map_tensors(_alias, result)
            if rule(program, out, *fixed_args, **fixed_kwargs):
                return result
    _add_torch_call(program, op, args, kwargs, result, place)
    return result


def _alias(tensor: Tensor) -> Tensor:
    """The same memory without autograd. It keeps its shape if `tensor` is reshaped in place."""
    return tensor.data if tensor.layout == torch.strided else tensor


def _suits_rules(tree: object) -> bool:
    return all(map(_suits_interpreter, leaves(tree)))


def _suits_interpreter(value: object) -> bool:
    """It has only a few types of numbers, and needs tensors that have memory."""
    if isinstance(value, Tensor):
        return value.dtype in KINDS and value.numel() > 0 and value.data_ptr() != 0
    if isinstance(value, int):
        return _INT64.min <= value <= _INT64.max
    return not isinstance(value, complex)


def _can_overwrite(target: Tensor, others: list[Tensor]) -> bool:
    """Only if no element is written twice, or read as another argument after it is written."""
    memory = target.untyped_storage().data_ptr()
    if any(x.untyped_storage().data_ptr() == memory for x in others):
        return False
    extent = 1  # how many elements the axes of smaller stride span
    for stride, length in sorted(zip(target.stride(), target.shape, strict=True)):
        if length > 1 and stride < extent:
            return False
        extent += (length - 1) * stride
    return True


def _add_torch_call(
    program: Program, op: OpOverload, args: Args, kwargs: Kwargs, result: object, place: str | None
) -> None:
    """Let torch itself repeat an operation that has run once, and given `result`."""
    inputs = {id(tensor) for tensor in tensors_in((args, kwargs))}
    # An output that is no argument is allocated anew by each call, and must be copied over.
    copies = [
        (position, _alias(output))
        for position, output in enumerate(tensors_in(result))
        if id(output) not in inputs
    ]
    fixed_args, fixed_kwargs = map_tensors(_alias, (args, kwargs))
    call = partial(op, *fixed_args, **fixed_kwargs)
    program.call(partial(_repeat, call, copies, place), already_run=True)


def _repeat(
    call: Callable[[], object], copies: list[tuple[int, Tensor]], place: str | None
) -> None:
    """`copies` pairs a position among the outputs with the tensor that later steps read."""
    try:
        result = call()
        outputs = [result] if isinstance(result, Tensor) else tensors_in(result)
        for position, fixed in copies:
            if fixed.shape != outputs[position].shape:
                raise RuntimeError("A shape depends on values. Train with --fused false.")
            fixed.copy_(outputs[position])
    except Exception as error:
        if place:
            error.add_note(f"Raised by {place}.")
        raise
