"""TensorBoard event files, through TensorBoard's own reader."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from google.protobuf.message import DecodeError
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from tensorboard.util.tensor_util import make_ndarray

from seedbed.envs.errors import UsageError
from seedbed.experiments.files import refuse_if_larger
from seedbed.experiments.readers.logs import Log, in_our_terms

MAX_BYTES = 2**28  # the reader checks its checksums in pure Python, which is slow
_EPISODES = "eval/episodic_return"  # CleanRL's final evaluation, whose step counts episodes


def read_events(files: Sequence[Path]) -> Log:
    """The files of one run. Every point is kept, unlike in TensorBoard's own display."""
    for file in files:
        refuse_if_larger(file, MAX_BYTES)
    points: dict[str, list[tuple[int, float, float]]] = defaultdict(list)
    superseded = False
    for file in files:
        newer: dict[str, list[tuple[int, float, float]]] = defaultdict(list)
        for event in _events(file):
            for value in event.summary.value:
                if (number := _scalar(value)) is not None:
                    newer[value.tag].append((event.step, event.wall_time, number))
        for tag, rows in newer.items():
            earlier = [row for row in points[tag] if row[0] < rows[0][0]]
            superseded |= len(earlier) < len(points[tag])
            points[tag] = earlier + rows
    episodes = [number for *_, number in points.pop(_EPISODES, [])]
    if not points:
        raise UsageError(f"{files[0]} holds no scalars, or is not a TensorBoard file.")

    parts = [
        pd.DataFrame(rows, columns=["step", "seconds", tag])
        for tag, rows in points.items()
        if tag not in ("step", "seconds")
    ]
    table = pd.concat(parts, ignore_index=True)
    table["seconds"] -= table["seconds"].min()
    table, notes = in_our_terms(table)
    notes += ["Where event files cover the same steps, the later one is used."] * superseded
    scores = {"eval_return": float(np.mean(episodes))} if episodes else {}
    return Log(table, scores=scores, notes=notes)


def _events(file: Path) -> Iterator[Any]:
    """It ends in silence at a record that is cut off."""
    try:
        yield from LegacyEventFileLoader(str(file.absolute())).Load()
    except (OSError, DecodeError) as error:
        raise UsageError(f"Cannot read {file}: {error}") from None


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return value.simple_value
    if value.HasField("tensor") and not value.tensor.tensor_shape.dim:
        array = make_ndarray(value.tensor)
        return float(array) if array.dtype.kind in "fiu" else None
    return None
