"""Kinds of setting value. Each reads a Python value or its spelling on a command line."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal, DecimalException
from numbers import Real
from typing import Any

from seedbed.envs.errors import UsageError, quoted, unknown

_SUFFIXES = {"k": 10**3, "m": 10**6, "b": 10**9}
MAX_LAYERS = 1024


@dataclass(frozen=True)
class Kind:
    expected: str
    convert: Callable[[Any], Any]  # raises ValueError
    choices: Sequence[str] = ()

    def read(self, name: str, value: Any) -> Any:
        try:
            return self.convert(value)
        except (ValueError, TypeError, DecimalException, OverflowError):
            if self.choices:
                raise unknown(name, value, self.choices) from None
            raise UsageError(f"{name} must be {self.expected}, not {quoted(value)}.") from None

    def or_none(self) -> "Kind":
        def convert(value: Any) -> Any:
            return None if str(value).lower() == "none" else self.convert(value)

        return Kind(f"{self.expected}, or none", convert)


def _decimal(value: Any) -> Decimal:
    """Also reads 1e6, 500k and 1.5M."""
    if isinstance(value, bool) or not isinstance(value, str | Real):
        raise TypeError
    text = str(value).strip().lower()
    scale = _SUFFIXES.get(text[-1:])
    number = Decimal(text[:-1]) * scale if scale else Decimal(text)
    if not math.isfinite(number):
        raise ValueError
    return number


def number(expected: str, allowed: Callable[[float], bool]) -> Kind:
    def convert(value: Any) -> float:
        result = float(_decimal(value))
        if not allowed(result) or abs(result) > 3e38:  # float32 ends there
            raise ValueError
        return result

    return Kind(expected, convert)


def integer(least: int) -> Kind:
    def convert(value: Any) -> int:
        result = _decimal(value)
        if not least <= result < 2**62 or result != int(result):
            raise ValueError
        return int(result)

    return Kind(f"a whole number of at least {least}", convert)


def one_of(*choices: str) -> Kind:
    return Kind(" or ".join(choices), lambda value: choices[choices.index(value)], choices)


def _switch(value: Any) -> bool:
    return bool(("false", "true").index(str(value).lower()))


def _widths(value: Any) -> tuple[int, ...]:
    if isinstance(value, str):
        value = [part for part in value.strip("[]() ").replace("x", ",").split(",") if part]
    widths = [value] if isinstance(value, int) else list(value)
    if len(widths) > MAX_LAYERS:
        raise ValueError
    return tuple(COUNT.convert(width) for width in widths)


def _names(value: Any) -> tuple[str, ...]:
    names = value.strip("[] ").replace("+", ",").split(",") if isinstance(value, str) else value
    return tuple(str(name) for name in names if name != "")


def spell(value: Any) -> str:
    """A setting's value as one would type it on the command line."""
    if isinstance(value, tuple | list):
        return ("+" if str in map(type, value) else "x").join(map(str, value)) or "[]"
    return str(value).lower() if isinstance(value, bool | None) else str(value)


SEED = integer(0)
COUNT = integer(1)
FINITE = number("a finite number", lambda x: True)
POSITIVE = number("a number above 0", lambda x: x > 0)
NON_NEGATIVE = number("a number of at least 0", lambda x: x >= 0)
FRACTION = number("a number from 0 to 1", lambda x: 0 <= x <= 1)
BELOW_ONE = number("a number from 0 to below 1", lambda x: 0 <= x < 1)
SWITCH = Kind("true or false", _switch)
WIDTHS = Kind(f"layer widths such as 64x64, for up to {MAX_LAYERS:,} layers", _widths)
NAMES = Kind("names such as a+b", _names)
