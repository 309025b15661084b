"""Run commands side by side, and measure their time and memory from outside."""

import os
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import psutil

from seedbed.envs.errors import TrainingError


@dataclass(frozen=True)
class Measured:
    outputs: list[str]  # each command's standard output
    seconds: float  # from the first start to the last exit
    largest_process: int  # peak resident bytes
    all_processes: int


def measure(commands: Sequence[Sequence[str]], env: Mapping[str, str] | None = None) -> Measured:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())  # for any stray log file
        began, running = time.perf_counter(), []
        for command in commands:
            out, err = (stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(2))
            process = subprocess.Popen(
                command, stdout=out, stderr=err, cwd=folder, env=os.environ | dict(env or {})
            )
            stack.callback(_end, process)
            running.append((process, out, err))

        largest = together = 0
        while alive := [process for process, *_ in running if process.poll() is None]:
            with suppress(psutil.Error):
                parents = [psutil.Process(process.pid) for process in alive]
                family = [member for parent in parents for member in (parent, *parent.children())]
                sizes = [member.memory_info().rss for member in family]
                largest, together = max(largest, *sizes), max(together, sum(sizes))
            with suppress(subprocess.TimeoutExpired):
                alive[0].wait(0.25)
        seconds = time.perf_counter() - began

        outputs = []
        for process, out, err in running:
            out.seek(0)
            err.seek(0)
            if process.returncode:
                raise TrainingError(f"A benchmark command failed:\n{err.read()[-2000:]}")
            outputs.append(out.read())
    return Measured(outputs, seconds, largest, together)


def _end(process: subprocess.Popen) -> None:
    process.terminate()
    process.wait()
