"""Hand shards to worker processes, and pass their reports on."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import cloudpickle

from seedbed.envs.errors import TrainingError, UsageError
from seedbed.envs.user_code.files import SEEN_FILES
from seedbed.envs.user_code.loading import by_value, training
from seedbed.experiments.launch.shard_loop import Progress, Report, Snapshot, train_shard
from seedbed.experiments.launch.shards import Shard
from seedbed.experiments.provenance.code import IMPORTS, OUTDATED

Listener = Callable[[Shard, Progress | Snapshot], None]

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


def run_shards(shards: Sequence[Shard], workers: int, listener: Listener) -> None:
    """Train every shard. A single worker is this process, where a debugger can follow it.

    On Ctrl-C or SIGTERM the running shards report their state, then KeyboardInterrupt is raised.
    """
    with stop_on_signals() as stop:
        if workers > 1:
            _run_in_workers(deque(shards), workers, listener, stop)
        else:
            for shard in shards:
                if not stop.is_set():
                    train_watched(shard, partial(listener, shard), stop.is_set)
    if stop.is_set():
        raise KeyboardInterrupt


def train_watched(shard: Shard, report: Report, should_stop: Callable[[], bool]) -> None:
    """As `train_shard`, and each snapshot tells which of the user's files were imported."""

    def report_with_imports(news: Progress | Snapshot) -> None:
        if isinstance(news, Snapshot):
            for job in set(shard.jobs):
                news.outcomes[shard.jobs.index(job)][IMPORTS] = SEEN_FILES
        report(news)

    with training():
        train_shard(shard, report_with_imports, should_stop)


def packed(shard: Shard, with_modules: bool = False) -> bytes:
    """`with_modules` is for another machine, which cannot import the user's own modules."""
    try:
        with by_value(SEEN_FILES.texts if with_modules else OUTDATED):
            return cloudpickle.dumps(shard)
    except (pickle.PicklingError, TypeError) as error:
        raise UsageError(
            f"The env or algorithm cannot be sent to a worker process ({error}). "
            "Create that object inside the factory, or train with one worker."
        ) from None


def seeds_of(shard: Shard) -> str:
    return ", ".join(dict.fromkeys(str(run.seed) for run in shard.runs))


class _Worker:
    def __init__(self, inbox: SimpleQueue) -> None:
        self.shard: Shard | None = None
        self.process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ONE_THREAD,
            process_group=0 if os.name == "posix" else None,  # Ctrl-C goes to the launcher alone
        )
        self._send(sys.path)
        threading.Thread(target=self._listen, args=(inbox,), daemon=True).start()

    def start(self, shard: Shard) -> None:
        message = pickle.dumps((SEEN_FILES, packed(shard)))  # so that later edits do not reach it
        self.shard = shard
        self._send(message)

    def ask_to_stop(self) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):
            self.process.stdin.close()

    def obituary(self) -> str:
        code = self.process.wait()
        cause = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        return f"{cause}. It may have run out of memory, or its env may have crashed."

    def _send(self, message: Any) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # its listener reports a dead worker
            pickle.dump(message, self.process.stdin)
            self.process.stdin.flush()

    def _listen(self, inbox: SimpleQueue) -> None:
        assert self.process.stdout
        with self.process.stdout as replies, suppress(EOFError, pickle.UnpicklingError):
            while True:
                inbox.put((self, pickle.load(replies)))
        inbox.put((self, None))


def _run_in_workers(
    waiting: deque[Shard], count: int, listener: Listener, stop: threading.Event
) -> None:
    inbox: SimpleQueue[tuple[_Worker, Any]] = SimpleQueue()
    workers: list[_Worker] = []
    failure: Exception | None = None
    try:
        workers.extend(_Worker(inbox) for _ in range(count))
        while True:
            for worker in workers:
                if failure or stop.is_set():
                    worker.ask_to_stop()
                elif waiting and not worker.shard:
                    worker.start(waiting.popleft())
            if not any(worker.shard for worker in workers):
                break
            try:
                worker, message = inbox.get(timeout=0.2)
            except Empty:
                continue
            if not (shard := worker.shard):
                continue
            if isinstance(message, Progress | Snapshot):
                listener(shard, message)
            elif isinstance(message, UsageError | TrainingError):
                failure = failure or message
            else:
                cause = worker.obituary() if message is None else f"failed:\n{message.rstrip()}"
                failure = failure or TrainingError(
                    f"The worker for seeds {seeds_of(shard)} {cause}"
                )
            if getattr(message, "is_last", not isinstance(message, Progress)):
                worker.shard = None
    finally:
        for worker in workers:
            worker.ask_to_stop()
            if worker.shard:
                worker.process.kill()
        for worker in workers:
            worker.process.wait()
    if failure:
        raise failure


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    stop = threading.Event()

    def handle(*_: Any) -> None:
        if stop.is_set():
            raise KeyboardInterrupt  # asked twice: do not wait
        stop.set()

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
