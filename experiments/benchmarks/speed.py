"""The speed benchmark: ordinary `seedbed train` commands beside other libraries, in one run."""

import importlib.util
import json
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

from seedbed.envs.errors import UsageError
from seedbed.envs.registry import find_env
from seedbed.experiments.benchmarks.ceiling import flops_per_step
from seedbed.experiments.benchmarks.measure import Measured, measure
from seedbed.experiments.run_folder import RunFolder
from seedbed.experiments.training.launcher import ONE_THREAD
from seedbed.experiments.training.plan import find_algorithm, resolve
from seedbed.experiments.training.run_writer import covered_seconds
from seedbed.experiments.training.shards import usable_cores

TASKS = {"speed": ("CartPole-v1", "cleanrl"), "mujoco-speed": ("HalfCheetah-v5", "sb3")}
SB3, REJAX, COLD = "Stable-Baselines3", "rejax", "seedbed, cold cache"
_HERE = Path(__file__).parent
_OWN = "a user's objective"


@dataclass(frozen=True)
class Case:
    library: str
    algorithm: str
    seeds: int
    steps: int  # per seed
    env: str = "CartPole-v1"
    preset: str = "cleanrl"


def list_cases(suite: str, seeds: int, steps: int) -> list[Case]:
    """SB3's rate does not depend on the number of steps or seeds, so it gets a small share."""
    short, cores = max(steps // 10, 1), min(usable_cores(), seeds)
    if suite == "mujoco-speed":
        task = TASKS[suite]
        return [
            Case("seedbed", "ppo", seeds, steps, *task),
            Case(SB3, "ppo", cores, 2 * short, *task),
        ]
    cases = [Case(library, "ppo", seeds, steps) for library in (COLD, "seedbed", REJAX)]
    cases += [Case(SB3, "ppo", cores, short)]
    cases += [Case("seedbed", name, seeds, steps) for name in ("spo", "d-ppo", _OWN, "a2c")]
    cases += [Case(SB3, "a2c", cores, short)]
    cases += [Case("seedbed", "ppo", 1, steps), Case(REJAX, "ppo", 1, steps)]
    cases += [Case(SB3, "ppo", 1, short)]
    cases += [Case("seedbed", "ppo", seeds, short)]  # shows whether memory grows with steps
    return list(dict.fromkeys(cases))


def run_benchmark(
    suite: str,
    seeds: int,
    steps: int,
    repeats: int,
    rejax_python: str | None,
    say: Callable[[str], None],
) -> dict[str, Any]:
    """Cases take turns, so that a slow spell of the machine falls on all of them."""
    rejax = str(Path(rejax_python or sys.executable).absolute())
    present = {SB3: bool(importlib.util.find_spec("stable_baselines3")), REJAX: _has_rejax(rejax)}
    if rejax_python and not present[REJAX]:
        raise UsageError(f"{rejax_python} is not a Python that has rejax installed.")
    wanted, (env, preset) = list_cases(suite, seeds, steps), TASKS[suite]
    spaces = find_env(env).spaces
    cases = [case for case in wanted if present.get(case.library, True)]

    trials: dict[Case, list[dict[str, Any]]] = {case: [] for case in cases}
    ceilings, physics = [], []
    _seedbed(Case("seedbed", "ppo", 1, 1, env, preset))  # fills the caches
    for repeat in range(repeats):
        ceilings.append(_on_every_core("ceiling.py"))
        if suite == "mujoco-speed":
            physics.append(_on_every_core("bare_physics.py", env))
        for case in cases:
            say(f"Round {repeat + 1}: {case.library}, {case.algorithm}, {case.seeds} seeds")
            ours = case.library not in (SB3, REJAX)
            trials[case].append(_seedbed(case) if ours else _peer(case, rejax))

    rows = []
    for case, results in trials.items():
        numbers = {key: median(r[key] for r in results) for key in results[0] if key != "version"}
        flops = flops_per_step(_settings(case), spaces.observations.size, spaces.actions.size)
        rows.append(
            asdict(case)
            | numbers
            | {
                "version": results[0]["version"],
                "rates": [result["steps_per_second"] for result in results],
                "ceiling_share": flops * numbers["steps_per_second"] / max(ceilings),
            }
        )
    return {
        "machine": {"processor": _processor(), "cores": usable_cores(), "flops": max(ceilings)},
        "task": {
            "env": env,
            "preset": preset,
            "bare_physics": median(physics) if physics else None,
        },
        "torch": version("torch"),
        "repeats": repeats,
        "absent": sorted({case.library for case in wanted if case not in cases}),
        "cases": rows,
    }


def _on_every_core(script: str, *words: str) -> float:
    command = [sys.executable, "-P", str(_HERE / script), *words]
    return sum(map(float, measure([command] * usable_cores(), ONE_THREAD).outputs))


def _seedbed(case: Case) -> dict[str, Any]:
    own = f"{_HERE / 'own_objective.py'}:SOFT_CLIP"
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "seedbed", "train"]
        command += [
            own if case.algorithm == _OWN else case.algorithm,
            case.env,
            "--preset",
            case.preset,
        ]
        command += ["--seeds", str(case.seeds), "--steps", str(case.steps)]
        caches = {"NUMBA_CACHE_DIR": f"{scratch}/numba", "WARP_CACHE_PATH": f"{scratch}/warp"}
        command += ["--out", f"{scratch}/run"]
        measured = measure([command], caches if case.library == COLD else None)
        speed = RunFolder(Path(scratch, "run")).summary["steps_per_second"]
    return _numbers(measured, speed, version("seedbed"))


def _peer(case: Case, rejax_python: str) -> dict[str, Any]:
    def command(python: str, script: str, seeds: list[int]) -> list[str]:
        job = {
            "algorithm": case.algorithm,
            "env": case.env,
            "seeds": seeds,
            "settings": _settings(case),
        }
        return [python, str(_HERE / script), json.dumps(job)]

    seeds = list(range(case.seeds))
    if case.library == SB3:
        measured = measure([command(sys.executable, "peer_sb3.py", [s]) for s in seeds], ONE_THREAD)
    else:
        measured = measure([command(rejax_python, "peer_rejax.py", seeds)])
    reports = [json.loads(output.splitlines()[-1]) for output in measured.outputs]
    # Summed per process, so that unequal start-up times do not count against the peer.
    speed = sum(report["steps"] / covered_seconds(report["spans"]) for report in reports)
    return _numbers(measured, speed, reports[0]["version"])


def _numbers(measured: Measured, speed: float, version: str) -> dict[str, Any]:
    return {
        "steps_per_second": speed,
        "command_seconds": measured.seconds,
        "largest_process_bytes": measured.largest_process,
        "all_processes_bytes": measured.all_processes,
        "version": version,
    }


def _settings(case: Case) -> dict[str, Any]:
    algorithm = find_algorithm("ppo" if case.algorithm == _OWN else case.algorithm)
    return asdict(resolve(algorithm, find_env(case.env), case.preset, {"steps": case.steps}))


def _has_rejax(python: str) -> bool:
    with suppress(OSError):
        return subprocess.run([python, "-c", "import rejax"], capture_output=True).returncode == 0
    return False


def _processor() -> str:
    with suppress(OSError):
        text = Path("/proc/cpuinfo").read_text()
        if name := re.search(r"model name\s*: (.*)", text):
            return name[1] + (" with AVX-512" if "avx512f" in text else "")
    return platform.processor() or platform.machine()
