"""The values that a search may try for each setting."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from seedbed.agents.settings.core import read_settings
from seedbed.agents.settings.kinds import spell
from seedbed.envs.errors import UsageError
from seedbed.experiments.planning.plan import read_sweep
from seedbed.experiments.studies.known_settings import Schema

if TYPE_CHECKING:
    from optuna.distributions import BaseDistribution

_DIGITS = 4  # of a drawn number: few enough to quote, and to be safe from a machine's rounding
_N_CORNERS = 256


@dataclass(frozen=True)
class Range:
    """The values of one setting. Optuna sees a choice as its spelling, and a number as it is."""

    text: str  # as the user typed it
    values: Sequence[Any]  # the choices, or the two ends of an interval
    is_interval: bool = False
    is_log: bool = False

    def __contains__(self, value: object) -> bool:
        if self.is_interval:
            return value is not None and self.values[0] <= value <= self.values[1]
        return value in self.values

    def distribution(self) -> "BaseDistribution":
        from optuna import distributions

        if not self.is_interval:
            return distributions.CategoricalDistribution([spell(x) for x in self.values])
        low, high = self.values
        if isinstance(low, int):
            return distributions.IntDistribution(low, high, self.is_log)
        return distributions.FloatDistribution(low, high, self.is_log)

    def from_optuna(self, drawn: object) -> object:
        if not self.is_interval:
            return next(value for value in self.values if spell(value) == drawn)
        if isinstance(drawn, float):
            return self._clipped(float(f"{drawn:.{_DIGITS}g}"))
        return drawn

    def to_optuna(self, value: object) -> float | str:
        if not self.is_interval:
            return spell(value)
        assert isinstance(value, int | float)
        return self._clipped(value)

    def _clipped(self, value: float) -> float:
        low, high = self.values
        return min(max(value, low), high)


def read_range(name: str, text: str, schema: Schema) -> Range:
    """From LOW:HIGH, LOW:HIGH:log or A,B,C."""
    if ":" not in text:
        return Range(text, read_sweep({name: text.split(",")}, schema)[name])
    is_log = text.endswith(":log")
    values = [read_settings({name: x}, schema)[name] for x in text.removesuffix(":log").split(":")]
    are_numbers = [type(value) for value in values] in ([int, int], [float, float])
    ends = [value for value in values if isinstance(value, int | float)]
    if not are_numbers or ends[0] >= ends[1] or (is_log and ends[0] <= 0):
        raise UsageError(
            f"Cannot search {name} over {text!r}. Give LOW:HIGH, LOW:HIGH:log (above 0) or A,B,C."
        )
    return Range(text, ends, is_interval=True, is_log=is_log)


def corners(space: Mapping[str, Range]) -> Iterator[dict[str, object]]:
    """A fixed sample of the combinations of choices and ends, as all of them can be too many."""
    rng = random.Random(0)
    for _ in range(_N_CORNERS):
        yield {name: rng.choice(allowed.values) for name, allowed in space.items()}
