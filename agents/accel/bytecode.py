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
    """Each dict gives the first place at which a name occurs."""

    variables: list[Variable] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    assigned: dict[str, str] = field(default_factory=dict)  # attributes and variables
    imports: dict[str, str] = field(default_factory=dict)
    handlers: list[str] = field(default_factory=list)  # the places of `except` and `finally`
    strings: set[str] = field(default_factory=set)


def uses_of(function: FunctionType) -> Uses:
    """On every branch, and in its lambdas, comprehensions and inner functions."""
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
    def place_of(instruction: dis.Instruction) -> str:
        line = instruction.positions.lineno if instruction.positions else None
        return place_in(code, line, function.__globals__)

    closure = function.__code__.co_freevars
    latest: Variable | None = None  # while the instructions go on taking its attributes
    for instruction, following in itertools.pairwise(dis.get_instructions(code)):
        opname, name = instruction.opname, instruction.argval
        if opname == "PUSH_EXC_INFO" and following.opname != "WITH_EXCEPT_START":
            uses.handlers.append(place_of(following))
        names_something = instruction.opcode in dis.hasname or instruction.opcode in dis.hasfree
        if not names_something:
            latest = latest if opname == "EXTENDED_ARG" else None
            continue
        place = place_of(instruction)
        assigns = opname.startswith(("STORE", "DELETE"))
        if "ATTR" in opname or "METHOD" in opname:
            (uses.assigned if assigns else uses.attributes).setdefault(name, place)
            if latest and not assigns:
                latest.attributes.append(name)
                continue
        latest = None
        if opname.startswith("IMPORT"):
            uses.imports.setdefault(name, place)
        elif "GLOBAL" in opname or "NAME" in opname or ("DEREF" in opname and name in closure):
            uses.variables.append(Variable(name, "DEREF" not in opname, place))
            if assigns:
                uses.assigned.setdefault(name, place)
            else:
                latest = uses.variables[-1]
