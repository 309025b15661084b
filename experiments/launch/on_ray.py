"""Train shards as tasks on a Ray cluster. Only this process touches the disk.

A task streams its reports back. Rows are passed on only with the checkpoint that follows them, so
a shard whose node dies goes on from that checkpoint elsewhere, and no row is written twice.
"""

import logging
import os
import pickle
import socket
import sys
import threading
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from queue import SimpleQueue
from typing import Any

from seedbed.agents.saving.checkpoints import decode_checkpoint
from seedbed.envs.errors import TrainingError, UsageError, missing_extra
from seedbed.experiments.launch.local import Listener, packed, seeds_of
from seedbed.experiments.launch.machines import Machine
from seedbed.experiments.launch.shard_loop import Progress, Snapshot, train_shard
from seedbed.experiments.launch.shards import Capacity, Shard

try:
    import ray
except ImportError:
    raise missing_extra("--ray", "ray") from None

MAX_LOSSES = 3  # of one shard, with no checkpoint in between


@contextmanager
def connected(machine: Machine) -> Iterator[Capacity]:
    """Join a cluster that is running already."""
    address, is_ours = str(machine.ray), not ray.is_initialized()
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        if is_ours and address != "auto":  # Ray itself would keep trying for minutes
            host, _, port = address.removeprefix("ray://").rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        if is_ours:
            ray.init(address, logging_level=logging.ERROR)
    except (OSError, ValueError, OverflowError):
        raise UsageError(
            f"There is no Ray cluster at {address!r}. Start one with `ray start --head`, and give "
            "its HOST:PORT, or auto."
        ) from None
    try:
        kind = "CPU" if machine.device == "cpu" else "GPU"
        nodes = [n["Resources"] for n in ray.nodes() if n["Alive"] and n["Resources"].get(kind)]
        if not nodes:
            raise UsageError(f"The Ray cluster at {address!r} has no {kind}.")
        largest = max(nodes, key=lambda node: node["memory"])
        workers = machine.workers or int(sum(node[kind] for node in nodes))
        yield Capacity(
            max(1, workers), int(largest["memory"]), max(1, min(workers, int(largest[kind])))
        )
    finally:
        if is_ours:
            ray.shutdown()


def run(shards: Sequence[Shard], workers: int, listener: Listener) -> None:
    waiting, tasks = deque(_Task(shard, listener) for shard in shards), dict[Any, _Task]()
    try:
        while waiting or tasks:
            while waiting and len(tasks) < workers:
                task = waiting.popleft()
                tasks[task.submit()] = task
            for stream in ray.wait(list(tasks), timeout=1)[0]:
                task = tasks[stream]
                try:
                    if task.receive(ray.get(next(stream))):
                        del tasks[stream]
                except (ray.exceptions.RayError, StopIteration) as error:
                    del tasks[stream]
                    task.note_loss(error)
                    waiting.appendleft(task)
    finally:
        for stream in tasks:
            ray.cancel(stream, force=True)


class _Task:
    def __init__(self, shard: Shard, listener: Listener) -> None:
        self.shard, self.listener = shard, listener
        self.rest = replace(shard, cores=1)  # from its latest checkpoint
        self.unsaved: list[Progress] = []
        self.losses, self.seconds_saved, self.seconds_before = 0, 0.0, 0.0
        self.restarts: list[int] = []

    def submit(self) -> Any:
        needs = {
            "num_cpus": 1,
            "num_gpus": int(self.rest.device != "cpu"),
            "memory": self.rest.memory,
        }
        task = ray.remote(_train).options(**needs, max_retries=0)
        return task.remote(packed(self.rest, with_modules=True), version("seedbed"))

    def receive(self, news: Any) -> bool:
        """Returns whether the shard has ended."""
        if isinstance(news, Exception):
            raise news
        if isinstance(news, Progress):
            news = replace(news, seconds=news.seconds + self.seconds_before)
            self.unsaved += [news] * bool(news.rows)
            self.listener(self.shard, replace(news, rows={}))
            return False
        for progress in self.unsaved:
            self.listener(self.shard, progress)
            self.seconds_saved = progress.seconds
        for outcome in news.outcomes if self.restarts else ():
            outcome["episodes_restarted_at"] = self.restarts
        self.listener(self.shard, news)
        pairs = zip(self.rest.runs, news.checkpoints, strict=True)
        runs = [replace(run, saved={news.iteration: content}) for run, content in pairs]
        self.rest, self.unsaved, self.losses = replace(self.rest, runs=runs), [], 0
        return news.is_last

    def note_loss(self, error: Exception) -> None:
        self.losses += 1
        self.unsaved, self.seconds_before = [], self.seconds_saved
        if self.losses >= MAX_LOSSES:
            raise TrainingError(
                f"The Ray task for seeds {seeds_of(self.shard)} keeps being lost: {error}"
            )
        print(f"Seeds {seeds_of(self.shard)}: the task was lost, and goes on.", file=sys.stderr)
        if start := self.rest.start:
            run = self.rest.runs[0]
            if not any(name.startswith("env.") for name in decode_checkpoint(run.saved[start], "")):
                self.restarts = sorted({*self.restarts, start * run.settings.steps_per_iteration})


def _train(message: bytes, wanted: str) -> Iterator[Any]:
    """Runs on a node. Training reports by calling, and a task by yielding, hence the thread."""
    if (installed := version("seedbed")) != wanted:
        yield UsageError(f"A Ray node has seedbed {installed}, and this machine {wanted}.")
        return
    reports: SimpleQueue[Any] = SimpleQueue()

    def work() -> None:
        try:
            train_shard(pickle.loads(message), reports.put, lambda: False)
        except (UsageError, TrainingError) as error:
            reports.put(error)
        except BaseException:
            reports.put(TrainingError(f"A Ray task failed:\n{traceback.format_exc().rstrip()}"))

    threading.Thread(target=work, daemon=True).start()
    while True:
        yield (news := reports.get())
        if isinstance(news, Exception) or (isinstance(news, Snapshot) and news.is_last):
            return
