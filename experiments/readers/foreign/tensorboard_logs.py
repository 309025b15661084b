"""TensorBoard event files, through TensorBoard's own reader."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from seedbed.envs.errors import UsageError
from seedbed.experiments.readers.foreign.columns import MAX_COLUMNS, RLLIB_STEPS, first_of, listed
from seedbed.experiments.readers.foreign.logs import Log, in_our_terms
from seedbed.experiments.storage.files import refuse_if_larger
from seedbed.experiments.storage.tensorboard_internals import EventFile, scalar_of

MAX_BYTES = 2**28  # the reader checks its checksums in pure Python, which is slow
_MAX_CELLS = 2**24  # of the table of tags by steps, or for a large file:
_MAX_CELLS_PER_POINT = 200
# CleanRL's tags.
_TRAINING_EPISODES = "charts/episodic_return"
_FINAL_EPISODES = "eval/episodic_return"  # its step counts episodes
_SETTINGS = "hyperparameters/text_summary"

Points = Mapping[str, list[tuple[int, float, float]]]  # by tag: (step, wall time, value)


def read_events(files: Sequence[Path]) -> Log:
    """The files of one run. Every point is kept, unlike in TensorBoard's own display."""
    for file in files:
        refuse_if_larger(file, MAX_BYTES)
    points: dict[str, list[tuple[int, float, float]]] = defaultdict(list)
    not_scalars: dict[str, None] = {}
    notes, n_envs = [], None
    for file in files:
        newer: dict[str, list[tuple[int, float, float]]] = defaultdict(list)
        events = EventFile(file)
        for event in events:
            for value in event.summary.value:
                if (number := scalar_of(value)) is not None:
                    newer[value.tag].append((event.step, event.wall_time, number))
                elif value.tag == _SETTINGS:
                    n_envs = _cleanrl_envs(b"".join(value.tensor.string_val))
                else:
                    not_scalars[value.tag] = None
        if events.unread_bytes > 0:
            notes.append(
                f"{file} is cut off or damaged, and its last {events.unread_bytes:,} bytes are "
                "left out."
            )
        for tag, rows in newer.items():
            earlier = [row for row in points[tag] if row[0] < rows[0][0]]
            if len(earlier) < len(points[tag]):
                notes.append("Where event files cover the same steps, the later one is used.")
            points[tag] = earlier + rows
    if not_scalars:
        notes.append(f"Tags that hold no single numbers are left out: {listed(not_scalars)}.")
    if clashing := [tag for tag in ("step", "seconds") if points.pop(tag, None)]:
        notes.append(f"Tags that are named like an x axis are left out: {listed(clashing)}.")
    episodes = [number for *_, number in points.pop(_FINAL_EPISODES, [])]
    if not points:
        raise UsageError(f"{files[0]} holds no scalars, or is not a TensorBoard file.")

    table = _table(files[0], points)
    if steps := first_of(RLLIB_STEPS, points):  # RLlib's own x may count iterations
        table["step"] = table["step"].map({step: count for step, _, count in points[steps]})
        notes.append(f"The step is {steps!r}.")
    if n_envs and _TRAINING_EPISODES in table:
        table["episodes"] = np.where(table[_TRAINING_EPISODES].notna(), 1.0, np.nan)
    else:
        n_envs = None
    table, named = in_our_terms(table)
    scores = {"eval_return": float(np.mean(episodes))} if episodes else {}
    return Log(table, scores=scores, notes=named + notes, n_envs=n_envs)


def _cleanrl_envs(settings: bytes) -> int | None:
    found = re.search(rb"\|num_envs\|(\d{1,9})\|", settings)
    return int(found[1]) if found else None


def _table(file: Path, points: Points) -> pd.DataFrame:
    """A column for each tag. Tags that were logged at one step in one second share a row."""
    if len(points) > MAX_COLUMNS:
        raise UsageError(f"{file} has {len(points):,} tags, and the limit is {MAX_COLUMNS:,}.")
    rows = [row for of_tag in points.values() for row in of_tag]
    long = pd.DataFrame(rows, columns=["step", "seconds", "value"])
    long["tag"] = np.repeat(np.arange(len(points)), [len(of_tag) for of_tag in points.values()])
    long["second"] = long["seconds"].round()
    long["repeat"] = long.groupby(["tag", "step", "second"], dropna=False).cumcount()
    by_row = long.groupby(["step", "second", "repeat"], dropna=False)
    limit = max(_MAX_CELLS, _MAX_CELLS_PER_POINT * len(long))
    if by_row.ngroups * len(points) > limit:
        raise UsageError(
            f"{file} has {len(points):,} tags, each at steps of its own. A table of them would "
            f"pass the limit of {limit:,} cells."
        )
    values = np.full((by_row.ngroups, len(points)), np.nan)
    values[by_row.ngroup(), long["tag"]] = long["value"]
    axes = by_row["seconds"].min().reset_index()
    table = pd.DataFrame(values, columns=list(points))
    return table.assign(step=axes["step"], seconds=axes["seconds"] - long["seconds"].min())
