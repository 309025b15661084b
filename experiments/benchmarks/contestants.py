"""Time one training job, seedbed's or a peer's, from outside."""

import json
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

from seedbed.experiments.benchmarks.measure import Measured, measure
from seedbed.experiments.launch.on_this_machine import ONE_THREAD
from seedbed.experiments.storage.run_folder import RunFolder
from seedbed.experiments.training.run_writer import covered_seconds

HERE = Path(__file__).parent


def time_seedbed(words: Sequence[Any], cold: bool = False) -> dict[str, Any]:
    """`words` follow `seedbed train`. With `cold`, no compiled kernel is cached."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "seedbed", "train", "--device", "cpu", *map(str, words)]
        caches = {"NUMBA_CACHE_DIR": f"{scratch}/numba", "WARP_CACHE_PATH": f"{scratch}/warp"}
        measured = measure([[*command, "--out", f"{scratch}/run"]], caches if cold else None)
        speed = RunFolder(Path(scratch, "run")).summary["steps_per_second"]
    assert speed is not None
    return _numbers(measured, speed, version("seedbed"))


def time_peer(python: str, script: str, jobs: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A process for each job; all but rejax's are held to one thread."""
    commands = [[python, "-P", str(HERE / script), json.dumps(job)] for job in jobs]
    measured = measure(commands, None if "rejax" in script else ONE_THREAD)
    reports = [json.loads(output.splitlines()[-1]) for output in measured.outputs]
    # Summed per process, so that unequal start-up times do not count against the peer.
    speed = sum(report["steps"] / covered_seconds(report["spans"]) for report in reports)
    return _numbers(measured, speed, reports[0]["version"])


def rate_of(script: str, *words: str, copies: int = 1) -> float:
    """The sum of what single-threaded copies of a script print."""
    command = [sys.executable, "-P", str(HERE / script), *words]
    return sum(float(text.split()[-1]) for text in measure([command] * copies, ONE_THREAD).outputs)


def medians(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    numbers = {key: median(r[key] for r in results) for key in results[0] if key != "version"}
    rates = [result["steps_per_second"] for result in results]
    return numbers | {"version": results[0]["version"], "rates": rates}


def spell_rate(case: dict[str, Any]) -> str:
    low, middle, high = min(case["rates"]), case["steps_per_second"], max(case["rates"])
    return f"{middle / 1e3:,.1f}k ({low / 1e3:,.1f} to {high / 1e3:,.1f})"


def has_module(python: str, module: str) -> bool:
    with suppress(OSError):
        return not subprocess.run(
            [python, "-c", f"import {module}"], capture_output=True
        ).returncode
    return False


def processor() -> str:
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
        if name := re.search(r"model name\s*: (.*)", text):
            return name[1] + (" with AVX-512" if "avx512f" in text else "")
    return platform.processor() or platform.machine()


def _numbers(measured: Measured, speed: float, version: str) -> dict[str, Any]:
    return {
        "steps_per_second": speed,
        "command_seconds": measured.seconds,
        "largest_process_bytes": measured.largest_process,
        "all_processes_bytes": measured.all_processes,
        "version": version,
    }
