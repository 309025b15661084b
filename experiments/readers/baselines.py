"""The leaderboard's runs, which ship with the package as `baseline:NAME`."""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from seedbed.envs.errors import unknown
from seedbed.experiments.analysis.arms import Arm, Record
from seedbed.experiments.storage.files import plain

PREFIX = "baseline:"
FILE = Path(__file__).with_name("baselines.json.gz")


def pack(arms: Sequence[Arm]) -> bytes:
    """Each run's scores, and its training return to two decimals."""
    cells = []
    for arm in arms:
        runs = [
            vars(run)
            | {"table": run.table[["step", "episode_return", "episodes"]].round(2).to_dict("list")}
            for run in arm.records
        ]
        cells.append(
            {name: getattr(arm, name) for name in ("label", "env", "facts", "settings", "command")}
        )
        cells[-1]["records"] = runs
    return gzip.compress(json.dumps(plain(cells), separators=(",", ":")).encode(), mtime=0)


def stored_cells() -> list[dict[str, Any]]:
    return json.loads(gzip.decompress(FILE.read_bytes()))


def read_baseline(source: str) -> list[Arm]:
    name, cells = source.removeprefix(PREFIX), stored_cells()
    if name not in (names := [*dict.fromkeys(cell["label"] for cell in cells), "all"]):
        raise unknown("baseline", name, names)
    arms = []
    for cell in (cell for cell in cells if name in (cell["label"], "all")):
        runs = [
            Record(**run | {"table": pd.DataFrame(run["table"], dtype="float64")})
            for run in cell["records"]
        ]
        cell |= {"label": PREFIX + cell["label"], "records": runs, "source": source}
        arms.append(Arm(**cell))
    return arms
