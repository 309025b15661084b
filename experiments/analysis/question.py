"""What a comparison asks, checked before any number is looked at."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from seedbed.agents.settings.kinds import FINITE, POSITIVE, SWITCH, Kind, number
from seedbed.envs.errors import UsageError, unknown
from seedbed.experiments.analysis.arms import Arm
from seedbed.experiments.analysis.scores import Metric
from seedbed.experiments.analysis.verdicts import TESTS

LEVEL = number("a number from 0.5 to below 1, such as 0.95", lambda x: 0.5 <= x < 1)
EVERY_ENV = "*"

Anchors = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Question:
    """Does A pass `test` against B? B may also be a fixed number."""

    a: str
    b: str | float
    metric: Metric
    test: str = "beats"
    margins: Mapping[str, float] = field(default_factory=dict)  # by env, in the metric's units
    floors: Mapping[str, float] = field(default_factory=dict)
    anchors: Anchors = field(default_factory=dict)
    lower_is_better: bool = False
    paired: bool = False
    each_env: bool = False  # ask for the claim on every env, not on their aggregate
    envs: tuple[str, ...] = ()  # ask on these alone
    accept_mixed_code: bool = False  # give a verdict though runs differ in the user's code

    def __str__(self) -> str:
        if not isinstance(self.b, str) and self.test == "beats":
            return f"{self.a} is {'below' if self.lower_is_better else 'above'} {self.b:g}"
        lower = self.lower_is_better and self.test not in ("matches", "differs")
        return f"{self.a} {TESTS[self.test]} {self.b}" + " (lower is better)" * lower

    def concerns(self, arm: Arm) -> bool:
        return not self.envs or arm.env in self.envs

    def check_envs(self, envs: Iterable[str]) -> None:
        envs = list(envs)
        for name in (*self.margins, *self.floors, *self.anchors):
            if name not in (*envs, EVERY_ENV):
                raise unknown("env", name, envs)
        for env in envs if self.test != "beats" else ():
            if for_env(self.margins, env) is None:
                raise UsageError(
                    f"The test {self.test!r} needs a margin for {env}: the smallest difference "
                    "that matters, in the metric's units."
                )


def ask(
    a: str,
    b: str | float,
    metric: Metric,
    *,
    test: str = "beats",
    margin: Any = None,
    floor: Any = None,
    anchors: Any = None,
    lower_is_better: Any = False,
    paired: Any = False,
    each_env: Any = False,
    accept_mixed_code: Any = False,
) -> Question:
    if not isinstance(test, str) or test not in TESTS:
        raise unknown("test", test, TESTS)
    return Question(
        a,
        b,
        metric,
        test,
        read_per_env("margin", margin, POSITIVE),
        read_per_env("floor", floor, FINITE),
        read_anchors(anchors),
        SWITCH.read("lower_is_better", lower_is_better),
        SWITCH.read("paired", paired),
        SWITCH.read("each_env", each_env),
        accept_mixed_code=SWITCH.read("accept_mixed_code", accept_mixed_code),
    )


def read_per_env(name: str, value: Any, kind: Kind) -> dict[str, Any]:
    """One value for every env, or a mapping from envs to values."""
    if value is None:
        return {}
    values = value if isinstance(value, Mapping) else {EVERY_ENV: value}
    return {env: kind.read(name, item) for env, item in values.items()}


def read_anchors(anchors: Any) -> Anchors:
    def convert(pair: Any) -> tuple[float, float]:
        low, high = map(FINITE.convert, pair.split(":") if isinstance(pair, str) else pair)
        if low >= high:
            raise ValueError
        return low, high

    return read_per_env("anchors", anchors, Kind("a low and a higher score, as LOW:HIGH", convert))


def for_env(values: Mapping[str, Any], env: str) -> Any:
    return values.get(env, values.get(EVERY_ENV))


def anchors_for(arm: Arm, metric: Metric, given: Anchors) -> tuple[float, float] | None:
    """The scores that count as 0 and 1. They are fixed beforehand, never taken from the runs."""
    known = metric.known_returns(arm)
    return for_env(given, arm.env) or (known[:2] if known else None)
