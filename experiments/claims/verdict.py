"""The content of a claim's verdict.json, as far as seedbed reads it again."""

from pathlib import Path
from typing import NotRequired, TypedDict, cast

from seedbed.experiments.storage.run_folder import checked, read_versioned

FORMAT_VERSION = 1

_STORED = {
    **dict.fromkeys(("name", "statement", "source", "differences", "command", "hash"), str),
    "verdict": str | None,
    "seeds": list,
    "figures": list,
    "checks": list,
    "table": dict | None,
}


class EnvResult(TypedDict):
    """A check on one env, or on the aggregate of several."""

    env: str
    verdict: str | None
    reason: str | None  # why there is no verdict
    seeds_needed: int | None  # to settle an inconclusive one


class CheckResult(TypedDict):
    says: str
    decides: bool
    metric_title: str
    effect: str
    verdict: str | None
    rows: NotRequired[list[EnvResult]]  # a comparison of weights has none
    warnings: NotRequired[list[str]]


class StoredTable(TypedDict):
    header: list[str]
    rows: list[list[str]]
    caption: str


class Withdrawal(TypedDict):
    verdict: str | None  # the former one
    reason: str


class Verdict(TypedDict):
    name: str
    verdict: str | None
    statement: str
    source: str
    differences: str
    seeds: list[int]  # the numbers of seeds that its cells have
    command: str
    hash: str
    figures: list[str]
    checks: list[CheckResult]
    table: StoredTable | None
    declaration: NotRequired[dict[str, object]]
    withdrawn: NotRequired[Withdrawal]


def read_verdict(file: Path) -> Verdict:
    result = checked(file, read_versioned(file, FORMAT_VERSION), _STORED)
    if "withdrawn" in result:
        checked(file, result["withdrawn"], {"verdict": str | None, "reason": str})
    return cast(Verdict, result)
