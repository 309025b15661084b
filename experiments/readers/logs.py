"""What a foreign file holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from seedbed.experiments.readers.columns import FACTORS, our_names, simplify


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
    n_envs: int | None = None  # that stepped together, if the table counts their `episodes`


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
