"""What a foreign file holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from seedbed.experiments.analysis.arms import Facts
from seedbed.experiments.readers.foreign.columns import (
    FACTORS,
    our_names,
    second_names,
    simplify,
    unit_of,
)

_SECONDS_IN = {
    **dict.fromkeys(("ms", "milliseconds"), 1e-3),
    **dict.fromkeys(("min", "mins", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hours"), 3600.0),
}
_EARLIEST_UNIX_TIME = 1e9  # in 2001; no training takes that many seconds
_LATEST_UNIX_TIME = 1e19  # in nanoseconds, in 2286
_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)


@dataclass(frozen=True)
class Log:
    """One run, as far as one file or folder tells."""

    table: pd.DataFrame
    name: str = ""
    arm: str | None = None
    env: str | None = None
    status: str | None = None
    scores: Mapping[str, float] = field(default_factory=dict)
    facts: Facts = field(default_factory=lambda: Facts())
    notes: Sequence[str] = ()
    n_envs: int | None = (
        None  # how many envs stepped together, if the table counts their `episodes`
    )


def in_our_terms(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Rename and rescale metrics. The notes say which column is taken as what, if in doubt."""
    names = our_names(table)
    scaled = {n: table[n] * FACTORS[simplify(n)] for n in table if simplify(n) in FACTORS}
    table = table.assign(**scaled).rename(columns=names)
    copied = second_names(table)
    table = table.assign(**{ours: table[theirs] for ours, theirs in copied.items()})
    sources = {ours: theirs for theirs, ours in names.items()} | copied
    if "seconds" in table:
        table["seconds"] = table["seconds"] * _SECONDS_IN.get(unit_of(sources["seconds"]), 1)

    notes = []
    if sources.get("episode_return", "episode_return") != "episode_return":
        notes.append(f"The training return is {sources['episode_return']!r}.")
    for ours in ("seconds", "episode_success", "episode_cost"):
        if ours in copied:
            notes.append(f"{copied[ours]!r} is read as {ours}.")
    return table, notes


def timed_from_its_start(log: Log) -> Log:
    """With Unix times, in seconds or a finer unit, turned into seconds since the first row."""
    if "seconds" not in log.table:
        return log
    start = log.table["seconds"].min()
    if not _EARLIEST_UNIX_TIME <= start < _LATEST_UNIX_TIME:
        return log
    per_second = max(unit for unit in _UNITS_PER_SECOND if start / unit >= _EARLIEST_UNIX_TIME)
    table = log.table.assign(seconds=(log.table["seconds"] - start) / per_second)
    note = "Times are Unix times, and are counted from each run's first row."
    return replace(log, table=table, notes=[*log.notes, note])
