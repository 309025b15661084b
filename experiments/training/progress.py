"""Show how far training has come: a live bar on a terminal, plain lines anywhere else."""

import math
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from seedbed.experiments.launch import shard_loop
from seedbed.experiments.launch.shards import Shard

_SECONDS_PER_LINE = 60  # and a line for every tenth


class ProgressDisplay:
    def __init__(self, shards: Sequence[Shard], quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
        self._before = {id(s): s.start * s.runs[0].settings.steps_per_iteration for s in shards}
        left = (run.settings.total_steps - self._before[id(s)] for s in shards for run in s.runs)
        self._total = max(1, sum(left))
        # A mean over different envs or algorithms would say nothing.
        self._shows_return = len({(s.algorithm.name, s.env.name) for s in shards}) == 1
        self._steps: dict[int, int] = {}
        self._returns: dict[tuple[int, int], float] = {}
        self._began = self._printed = math.inf
        self._tenths = 0
        self._noted: set[str] = set()
        self._bar = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            console=self._console,
            refresh_per_second=4,
            transient=True,
            disable=quiet or not (self._console.is_terminal or self._console.is_jupyter),
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("starting (the first run compiles kernels)", total=None)

    def __enter__(self) -> "ProgressDisplay":
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True, emoji=False)

    def note(self, notes: Iterable[str]) -> None:
        """Say each note once. They are no progress, so `quiet` does not hide them."""
        for note in notes:
            if note not in self._noted:
                self._noted.add(note)
                say = partial(print, file=sys.stderr) if self._console.quiet else self.say
                say(f"Note: {note}")

    def update(self, shard: Shard, news: shard_loop.Progress) -> None:
        now = time.perf_counter()
        self._began = min(self._began, now - news.seconds)
        self._printed = min(self._printed, now)
        self._steps[id(shard)] = (news.step - self._before[id(shard)]) * len(shard.runs)
        for place, row in news.rows.items():
            if row["episodes"]:
                self._returns[id(shard), place] = row["episode_return"]

        done = sum(self._steps.values())
        speed = done / (now - self._began)
        parts = [f"{done / self._total:4.0%}", f"{speed:,.0f} steps/s"]
        if self._shows_return and self._returns:
            mean = sum(self._returns.values()) / len(self._returns)
            parts.append(f"training return {mean:.4g}")
        parts.append(f"{timedelta(seconds=round((self._total - done) / speed))} left")
        self._bar.update(
            self._task, total=self._total, completed=done, description="  ".join(parts)
        )

        tenths = 10 * done // self._total
        if self._bar.disable and (tenths > self._tenths or now > self._printed + _SECONDS_PER_LINE):
            self._tenths, self._printed = tenths, now
            self.say("  ".join(parts))
