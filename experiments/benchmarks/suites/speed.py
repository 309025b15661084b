"""The speed benchmark: ordinary `seedbed train` commands beside other libraries, in one run."""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

from seedbed.envs.errors import UsageError
from seedbed.envs.registry import find_env
from seedbed.experiments.benchmarks import contestants
from seedbed.experiments.benchmarks.ceiling import flops_per_step
from seedbed.experiments.launch.machines import usable_cores
from seedbed.experiments.planning.plan import find_algorithm, resolve

TASKS = {"speed": ("CartPole-v1", "cleanrl"), "mujoco-speed": ("HalfCheetah-v5", "sb3")}
SB3, REJAX, COLD = "Stable-Baselines3", "rejax", "seedbed, cold cache"
_OWN = {"a user's objective": "SOFT_CLIP", "a user's network": "OWN_NETWORK"}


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
    objective, network = _OWN
    cases = [Case(library, "ppo", seeds, steps) for library in (COLD, "seedbed", REJAX)]
    cases += [Case(SB3, "ppo", cores, short)]
    cases += [Case("seedbed", name, seeds, steps) for name in ("spo", "d-ppo", objective, "a2c")]
    cases += [Case(SB3, "a2c", cores, short)]
    cases += [Case("seedbed", "ppo", 1, steps), Case(REJAX, "ppo", 1, steps)]
    cases += [Case(SB3, "ppo", 1, short)]
    cases += [Case("seedbed", "ppo", seeds, short)]  # shows whether memory grows with steps
    cases += [Case("seedbed", network, seeds, short)]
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
    present = {
        SB3: bool(importlib.util.find_spec("stable_baselines3")),
        REJAX: contestants.has_module(rejax, "rejax"),
    }
    if rejax_python and not present[REJAX]:
        raise UsageError(f"{rejax_python} is not a Python that has rejax installed.")
    wanted, (env, preset) = list_cases(suite, seeds, steps), TASKS[suite]
    spaces = find_env(env).spaces
    cases = [case for case in wanted if present.get(case.library, True)]

    trials: dict[Case, list[dict[str, Any]]] = {case: [] for case in cases}
    ceilings, physics = [], []
    _seedbed(Case("seedbed", "ppo", 1, 1, env, preset))  # fills the caches
    for repeat in range(repeats):
        ceilings.append(contestants.rate_of("ceiling.py", copies=usable_cores()))
        if suite == "mujoco-speed":
            physics.append(contestants.rate_of("bare_physics.py", env, copies=usable_cores()))
        for case in cases:
            say(f"Round {repeat + 1}: {case.library}, {case.algorithm}, {case.seeds} seeds")
            ours = case.library not in (SB3, REJAX)
            trials[case].append(_seedbed(case) if ours else _peer(case, rejax))

    rows = []
    for case, results in trials.items():
        numbers = contestants.medians(results)
        flops = flops_per_step(_settings(case), spaces.observations.size, spaces.actions.size)
        share = flops * numbers["steps_per_second"] / max(ceilings)
        rows.append(asdict(case) | numbers | {"ceiling_share": share})
    return {
        "machine": {
            "processor": contestants.processor(),
            "cores": usable_cores(),
            "flops": max(ceilings),
        },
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


def _seedbed(case: Case) -> dict[str, Any]:
    own = f"{contestants.HERE / 'own_parts.py'}:{_OWN.get(case.algorithm)}"
    words = [own if case.algorithm in _OWN else case.algorithm, case.env, "--preset", case.preset]
    sizes = ["--seeds", case.seeds, "--steps", case.steps]
    return contestants.time_seedbed([*words, *sizes], cold=case.library == COLD)


def _peer(case: Case, rejax_python: str) -> dict[str, Any]:
    job = {"algorithm": case.algorithm, "env": case.env, "settings": _settings(case)}
    seeds = list(range(case.seeds))
    if case.library == REJAX:
        return contestants.time_peer(rejax_python, "peer_rejax.py", [job | {"seeds": seeds}])
    jobs = [job | {"seeds": [seed]} for seed in seeds]
    return contestants.time_peer(sys.executable, "peer_sb3.py", jobs)


def _settings(case: Case) -> dict[str, Any]:
    algorithm = find_algorithm("ppo" if case.algorithm in _OWN else case.algorithm)
    return asdict(resolve(algorithm, find_env(case.env), case.preset, {"steps": case.steps}))
