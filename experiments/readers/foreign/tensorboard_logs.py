"""TensorBoard event files, through TensorBoard's own reader."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from seedbed.envs.errors import UsageError
from seedbed.experiments.readers.foreign.columns import MAX_COLUMNS, RLLIB_STEPS, first_of, listed
from seedbed.experiments.readers.foreign.logs import Log, in_our_terms
from seedbed.experiments.storage.files import refuse_if_larger
from seedbed.experiments.storage.tensorboard_internals import EventFile, scalar_of

MAX_BYTES = 2**28  # the reader checks its checksums in pure Python, which is slow
# The table of tags by steps may have as many cells as the larger of these two limits allows.
_MAX_CELLS = 2**24
_MAX_CELLS_PER_POINT = 200
# CleanRL's tags.
_TRAINING_EPISODES = "charts/episodic_return"
_FINAL_EPISODES = "eval/episodic_return"  # its step counts episodes
_SETTINGS = "hyperparameters/text_summary"


class _Point(NamedTuple):
    step: int
    wall_time: float
    value: float


@dataclass
class _Contents:
    """What a run's event files hold."""

    points: dict[str, list[_Point]] = field(default_factory=dict)  # by tag
    other_tags: dict[str, None] = field(default_factory=dict)  # of images, histograms and text
    n_envs: int | None = None
    notes: list[str] = field(default_factory=list)

    def add(self, file: Path) -> None:
        """Read one more file. From its first step on, it replaces what earlier files had."""
        newer = defaultdict(list)
        events = EventFile(file)
        for event in events:
            for value in event.summary.value:
                number = scalar_of(value)
                if number is not None:
                    newer[value.tag].append(_Point(event.step, event.wall_time, number))
                elif value.tag == _SETTINGS:
                    self.n_envs = _cleanrl_envs(b"".join(value.tensor.string_val))
                else:
                    self.other_tags[value.tag] = None
        if events.unread_bytes > 0:
            self.notes.append(
                f"{file} is cut off or damaged, and its last {events.unread_bytes:,} bytes are "
                "left out."
            )
        for tag, points in newer.items():
            older = self.points.get(tag, [])
            kept = [point for point in older if point.step < points[0].step]
            if len(kept) < len(older):
                self.notes.append("Where event files cover the same steps, the later one is used.")
            self.points[tag] = kept + points


def read_events(files: Sequence[Path]) -> Log:
    """The files of one run. Every point is kept, unlike in TensorBoard's own display."""
    for file in files:
        refuse_if_larger(file, MAX_BYTES)
    contents = _Contents()
    for file in files:
        contents.add(file)
    points = contents.points
    notes = contents.notes
    if contents.other_tags:
        notes.append(
            f"Tags that hold no single numbers are left out: {listed(contents.other_tags)}."
        )
    if clashing := [tag for tag in ("step", "seconds") if points.pop(tag, None)]:
        notes.append(f"Tags that are named like an x axis are left out: {listed(clashing)}.")
    episodes = [point.value for point in points.pop(_FINAL_EPISODES, [])]
    if not points:
        raise UsageError(f"{files[0]} holds no scalars, or is not a TensorBoard file.")

    table = _table(files[0], points)
    if steps := first_of(RLLIB_STEPS, points):  # RLlib's own x may count iterations
        table["step"] = table["step"].map({point.step: point.value for point in points[steps]})
        notes.append(f"The step is {steps!r}.")
    n_envs = None
    if contents.n_envs and _TRAINING_EPISODES in table:
        n_envs = contents.n_envs
        table["episodes"] = np.where(table[_TRAINING_EPISODES].notna(), 1.0, np.nan)
    table, named = in_our_terms(table)
    scores = {"eval_return": float(np.mean(episodes))} if episodes else {}
    return Log(table, scores=scores, notes=named + notes, n_envs=n_envs)


def _cleanrl_envs(settings: bytes) -> int | None:
    found = re.search(rb"\|num_envs\|(\d{1,9})\|", settings)
    return int(found[1]) if found else None


def _table(file: Path, points: Mapping[str, list[_Point]]) -> pd.DataFrame:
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
