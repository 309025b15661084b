"""Show how far training has come: a live bar on a terminal, plain lines anywhere else."""

import math
import time
from collections.abc import Iterable, Sequence
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from seedbed.envs import messages
from seedbed.experiments.launch import shard_loop
from seedbed.experiments.launch.shards import Shard

_SECONDS_PER_LINE = 60  # without a bar, a line is printed this often, and for every tenth


class ProgressDisplay:
    """Sums up the reports of all shards. It is a context manager, within which the bar shows."""

    def __init__(self, shards: Sequence[Shard], quiet: bool) -> None:
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)
        # Shards cannot be hashed, so they are told apart by id.
        self._first_step = {
            id(shard): shard.start * shard.runs[0].settings.steps_per_iteration for shard in shards
        }
        steps_left = sum(
            run.settings.total_steps - self._first_step[id(shard)]
            for shard in shards
            for run in shard.runs
        )
        self._total = max(1, steps_left)
        # A mean over different envs or algorithms would say nothing.
        self._shows_return = len({(s.algorithm.name, s.env.name) for s in shards}) == 1
        self._steps: dict[int, int] = {}  # by shard, of all its runs in this command
        self._returns: dict[tuple[int, int], float] = {}  # the latest, by shard and place in it
        self._began_at = math.inf
        self._printed_at = math.inf
        self._printed_tenths = 0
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

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def say(self, text: str) -> None:
        """Print above the bar, unless `quiet`."""
        self._console.print(text, soft_wrap=True, emoji=False)

    def note(self, notes: Iterable[str]) -> None:
        """Say each note once. They are no progress, so `quiet` does not hide them."""
        for text in notes:
            if text in self._noted:
                continue
            self._noted.add(text)
            if self._bar.disable:
                messages.note(text)
            else:  # the bar would break a long line that reached it through standard error
                self.say(f"Note: {text}")

    def update(self, shard: Shard, news: shard_loop.Progress) -> None:
        now = time.perf_counter()
        self._began_at = min(self._began_at, now - news.seconds)
        self._printed_at = min(self._printed_at, now)
        self._steps[id(shard)] = (news.step - self._first_step[id(shard)]) * len(shard.runs)
        for place, row in news.rows.items():
            if row["episodes"]:
                self._returns[id(shard), place] = row["episode_return"]

        done = sum(self._steps.values())
        text = self._describe(done, speed=done / (now - self._began_at))
        self._bar.update(self._task, total=self._total, completed=done, description=text)

        tenths = 10 * done // self._total
        is_due = tenths > self._printed_tenths or now > self._printed_at + _SECONDS_PER_LINE
        if self._bar.disable and is_due:
            self._printed_tenths = tenths
            self._printed_at = now
            self.say(text)

    def _describe(self, done: int, speed: float) -> str:
        parts = [f"{done / self._total:4.0%}", f"{speed:,.0f} steps/s"]
        if self._shows_return and self._returns:
            mean = sum(self._returns.values()) / len(self._returns)
            parts.append(f"training return {mean:.4g}")
        parts.append(f"{timedelta(seconds=round((self._total - done) / speed))} left")
        return "  ".join(parts)
