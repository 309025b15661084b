"""What a function takes from outside itself, read off its bytecode. Nothing is run."""

import dis
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType

from seedbed.agents.accel.causes import place_in


@dataclass
class Variable:
    """A use of a global or closure variable: `torch.nn.Tanh` is torch, then nn and Tanh."""

    name: str
    is_global: bool
    place: str
    attributes: list[str] = field(default_factory=list)


@dataclass
class Uses:
    """What a function's code mentions. Each dict maps a name to the first place that has it."""

    variables: list[Variable] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    assigned: dict[str, str] = field(default_factory=dict)  # attributes and variables
    imports: dict[str, str] = field(default_factory=dict)
    handlers: list[str] = field(default_factory=list)  # the places of `except` and `finally`
    strings: set[str] = field(default_factory=set)


def uses_of(function: FunctionType) -> Uses:
    """The function's uses on every branch, and in its lambdas and inner functions too."""
    uses = Uses()
    for code in _nested(function.__code__):
        uses.strings.update(value for value in code.co_consts if isinstance(value, str))
        _read(code, function, uses)
    return uses


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _read(code: CodeType, function: FunctionType, uses: Uses) -> None:
    """Add the uses in `code`, which is the function's own or nested in it."""

    def place_of(instruction: dis.Instruction) -> str:
        line = instruction.positions.lineno if instruction.positions else None
        return place_in(code, line, function.__globals__)

    loaded: Variable | None = None  # for as long as the instructions only take its attributes
    for instruction, following in itertools.pairwise(dis.get_instructions(code)):
        opname = instruction.opname
        if opname == "EXTENDED_ARG":  # only a prefix of the next instruction
            continue
        if opname == "PUSH_EXC_INFO" and following.opname != "WITH_EXCEPT_START":
            uses.handlers.append(place_of(following))
        if instruction.opcode not in dis.hasname and instruction.opcode not in dis.hasfree:
            loaded = None
            continue

        name = instruction.argval
        place = place_of(instruction)
        assigns = opname.startswith(("STORE", "DELETE"))
        if "ATTR" in opname or "METHOD" in opname:
            places = uses.assigned if assigns else uses.attributes
            places.setdefault(name, place)
            if loaded and not assigns:
                loaded.attributes.append(name)
                continue

        loaded = None
        is_global = "GLOBAL" in opname or "NAME" in opname
        is_enclosed = "DEREF" in opname and name in function.__code__.co_freevars
        if opname.startswith("IMPORT"):
            uses.imports.setdefault(name, place)
        elif is_global or is_enclosed:
            variable = Variable(name, is_global, place)
            uses.variables.append(variable)
            if assigns:
                uses.assigned.setdefault(name, place)
            else:
                loaded = variable
