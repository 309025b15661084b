"""What a foreign file holds, and how its runs are told apart by their names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from seedbed.experiments.readers.columns import FACTORS, our_names, simplify

_CLEANRL = re.compile(r"(?P<env>.+?)__(?P<arm>.+)__(?P<seed>\d+)__\d+")
_SEED = re.compile(r"(?:^|[\s_.,=-])(?:seed|run|trial)[\s_=-]?\d+", re.IGNORECASE)
_COUNTER = re.compile(r"(?:^s?|[\s_-]s?)\d+(?:_[0-9a-f-]{36})?$")


@dataclass(frozen=True)
class Log:
    """One run, as far as one file or folder tells."""

    table: pd.DataFrame
    name: str = ""
    arm: str | None = None
    env: str | None = None
    status: str | None = None
    scores: Mapping[str, float] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()


def in_our_terms(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Rename and rescale metrics. The note says which one is taken as the training return."""
    names = our_names(table)
    scaled = {n: table[n] * FACTORS[simplify(n)] for n in table if simplify(n) in FACTORS}
    notes = [
        f"The training return is {theirs!r}."
        for theirs, ours in names.items()
        if ours == "episode_return" != theirs
    ]
    return table.assign(**scaled).rename(columns=names), notes


def split_name(parts: Sequence[str]) -> tuple[str, str | None]:
    """The arm, and the env if it shows, that a run's path or name stands for.

    The arm is the name without what tells runs apart: a seed, a counter or a time stamp.
    """
    if parts and (found := _CLEANRL.fullmatch(parts[-1])):
        return found["arm"], found["env"]
    kept = [_SEED.sub("", part) for part in parts]
    if kept and kept[-1] == parts[-1]:
        kept[-1] = _COUNTER.sub("", kept[-1])
    return "/".join(part.strip(" _.,-") for part in kept if re.search(r"[^\W\d_]", part)), None
