"""The speed of teams: simple_spread beside mpe2 and VMAS, and MAPPO on it beside BenchMARL."""

import sys
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from seedbed.envs.errors import UsageError, missing_extra
from seedbed.envs.registry import find_env
from seedbed.experiments.benchmarks import contestants
from seedbed.experiments.catalog import MAPPO
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.launch.machines import usable_cores
from seedbed.experiments.planning.plan import resolve

N_ENVS, LENGTH = 4096, 25
_EQUAL = {"critic_input": "concatenated", "agent_ids": False}  # as BenchMARL's MAPPO has it
_ON_VMAS = ("vmas/simple_spread", "--env-kwargs", "continuous_actions=False", f"max_steps={LENGTH}")
_PEER = "BenchMARL on VMAS"
_METHOD = """\
- All have the same networks ({policy_layers[0]} x {policy_layers[1]}, one actor for all agents, a critic on all observations),
  discrete actions, rollouts of {n_envs} envs x {n_steps} steps, and {n_epochs} epochs in minibatches of {minibatch_size} agent steps.
- Steps/s counts the env steps of all seeds during training. BenchMARL runs one single-threaded
  process per core, on a fraction of the steps, with its loggers off and without its first iteration.
- BenchMARL's critic runs once per env step, and seedbed's once per agent.
"""  # noqa: E501


def run_team_benchmark(
    seeds: int, steps: int, repeats: int, python: str | None, say: Callable[[str], None]
) -> dict[str, Any]:
    """`python` is that of an environment with BenchMARL."""
    for module, extra in (("mpe2", "pettingzoo"), ("vmas", "vmas")):
        if not find_spec(module):
            raise missing_extra("This benchmark", extra)
    peer = str(Path(python or sys.executable).absolute())
    if not (present := contestants.has_module(peer, "benchmarl")) and python:
        raise UsageError(f"{python} is not a Python that has BenchMARL installed.")

    short, cores = max(steps // 5, 1), min(usable_cores(), seeds)
    settings = resolve(MAPPO, find_env("simple_spread_v4"), "default", _EQUAL | {"steps": short})
    job = {"settings": asdict(settings), "max_steps": LENGTH}
    words = [word for k, v in _EQUAL.items() for word in (f"--{k.replace('_', '-')}", v)]
    words += ["--seeds", seeds, "--steps", steps]
    cases: dict[str, Callable[[], dict[str, Any]]] = {
        "seedbed, native": lambda: contestants.time_seedbed(["mappo", "simple_spread_v4", *words]),
        "seedbed on VMAS": lambda: contestants.time_seedbed(["mappo", *_ON_VMAS, *words]),
    }
    if present:
        jobs = [job | {"seeds": [seed]} for seed in range(cores)]
        cases[_PEER] = lambda: contestants.time_peer(peer, "peer_benchmarl.py", jobs)

    bare: dict[str, list[float]] = {"native": [], "vmas": [], "mpe2": []}
    trials: dict[str, list[dict[str, Any]]] = {name: [] for name in cases}
    for repeat in range(repeats):
        for name, rates in bare.items():
            rates.append(contestants.rate_of("bare_spread.py", name, str(N_ENVS)))
        for name, run in cases.items():
            say(f"Round {repeat + 1}: {name}")
            trials[name].append(run())
    sizes = {name: {"seeds": seeds, "steps": steps} for name in cases}
    sizes[_PEER] = {"seeds": cores, "steps": short}
    return {
        "machine": {"processor": contestants.processor(), "cores": usable_cores()},
        "versions": {name: version(name) for name in ("torch", "mpe2", "vmas")},
        "repeats": repeats,
        "settings": asdict(settings),
        "simulators": {name: median(rates) for name, rates in bare.items()},
        "training": {name: sizes[name] | contestants.medians(trials[name]) for name in cases},
    }


def team_speed_page(report: dict[str, Any], command: str) -> str:
    bare, training, machine = report["simulators"], report["training"], report["machine"]
    peer = training.get(_PEER)
    versions = report["versions"] | ({"BenchMARL": peer["version"]} if peer else {})
    simulators = [
        (name, f"{rate:,.0f}", f"{bare['native'] / rate:,.0f}") for name, rate in bare.items()
    ]
    rows = [
        (
            name,
            f"{case['seeds']} x {case['steps']:,}",
            contestants.spell_rate(case),
            f"{case['steps_per_second'] / peer['steps_per_second']:.3g}" if peer else "",
            f"{case['largest_process_bytes'] / 2**20:,.0f}",
        )
        for name, case in training.items()
    ]
    header = ("MAPPO", "Seeds x steps", "Steps/s (range)", "x BenchMARL", "Peak MB of a process")
    absent = (
        "BenchMARL is absent; to measure it, install `benchmarl` and `vmas` in an environment of "
        "their own, and give its Python to `--benchmarl-python`.\n"
    )
    caption = f"On one core, with {N_ENVS:,} envs, random actions and resets. mpe2 has no batches."
    lines = [
        "# Speed of teams on simple_spread\n",
        f"    {command}\n",
        f"On {machine['cores']} cores of an {machine['processor']}, with no GPU. Each figure is "
        f"the median of {report['repeats']} rounds.",
        f"Versions: {', '.join(f'{name} {number}' for name, number in versions.items())}.\n",
        Table(("Simulator", "Env steps/s", "Native is faster by"), simulators, caption).markdown(),
        Table(header, rows).markdown(),
        *[absent] * (not peer),
        _METHOD.format(**report["settings"]),
    ]
    return "\n".join(lines)
