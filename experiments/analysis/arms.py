"""Results in the one form that plots and comparisons take, whichever tool wrote them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from seedbed.envs.errors import UsageError, unknown
from seedbed.envs.reading import Reading
from seedbed.experiments.storage.code_history import Version

UNKNOWN_ENV = "unnamed env"
CONVENTION = "reward convention"  # a fact of teams only
NOT_METRICS = ("run", "seed", "step", "seconds")


@dataclass(frozen=True)
class Record:
    """One run."""

    name: str  # its seed, or the file that it came from
    table: pd.DataFrame  # `step`, perhaps `seconds`, and a column per metric; NaN where absent
    status: str = "finished"
    scores: Mapping[str, float] = field(default_factory=dict)  # of the whole run: eval_return
    n_envs: int | None = None  # where another tool's log tells; seedbed's is in the arm's settings
    # How its env was read. The version is None where that is unknown, as for another tool's log.
    adapter_version: int | None = None
    reading: Reading = field(default_factory=dict)

    def series(self, metric: str, x: str = "step") -> tuple[np.ndarray, np.ndarray]:
        """The points where both are finite, with x rising. Points that share an x are averaged."""
        if metric not in self.table or x not in self.table:
            return np.empty(0), np.empty(0)
        xs, ys = (self.table[name].to_numpy(np.float64) for name in (x, metric))
        finite = np.isfinite(xs) & np.isfinite(ys)
        xs, ys = xs[finite], ys[finite]
        if (np.diff(xs) > 0).all():
            return xs, ys
        order = xs.argsort(kind="stable")  # linear for data that is nearly in order
        xs, ys = xs[order], ys[order]
        firsts = np.flatnonzero(np.diff(xs, prepend=-np.inf))
        return xs[firsts], np.add.reduceat(ys, firsts) / np.diff(firsts, append=len(xs))


@dataclass(frozen=True)
class Arm:
    """The runs of one configuration on one env."""

    label: str
    env: str
    records: Sequence[Record]
    source: str  # the file or folder
    # What should be equal for a fair comparison, as far as the source tells.
    facts: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    command: str | None = None
    study: tuple[str, str] | None = None  # the name and text of the file that declared it
    notes: Sequence[str] = ()  # how a foreign file was understood, or what is amiss in a folder
    # By a record's name, the versions of the user's files that trained it.
    code: Mapping[str, Sequence[Version]] = field(default_factory=dict)

    @property
    def env_title(self) -> str:
        arguments = ", ".join(f"{k}={v}" for k, v in self.facts.get("env arguments", {}).items())
        return f"{short_name(self.env)} ({arguments})" if arguments else short_name(self.env)

    def count(self, status: str) -> int:
        return sum(record.status == status for record in self.records)

    def budget(self) -> float:
        """The last step of the longest run; 0 if no steps are logged."""
        return max((run.table["step"].max() for run in self.records if len(run.table)), default=0)

    def metrics(self) -> list[str]:
        return sorted({name for run in self.records for name in run.table} - set(NOT_METRICS))

    def require(self, metric: str) -> None:
        if not self.metrics():
            raise UsageError(f"{self.source} holds no curves, only a score for each run.")
        if metric not in self.metrics():
            raise unknown(f"metric in {self.source}:", metric, self.metrics())


def short_name(env: str) -> str:
    """An env of seedbed's own claims and benchmarks is shown without its module."""
    return env.rpartition(":")[2] if env.startswith("seedbed.experiments.") else env


def per_agent(title: str, arms: Sequence[Arm]) -> str:
    """The title of a return, with what it means for a team."""
    teams = [CONVENTION in arm.facts for arm in arms]
    return title + (", mean per agent" if all(teams) else " (teams: per agent)") * any(teams)


def labels_of(arms: Sequence[Arm]) -> list[str]:
    return list(dict.fromkeys(arm.label for arm in arms))
