"""What the contrastive and the cost critic add to PPO's time, and where cppo's goes."""

import time
from collections.abc import Callable
from importlib.metadata import version
from statistics import median
from typing import Any

import torch

from seedbed.agents.accel.recording import Recorded
from seedbed.agents.ops.info_nce import info_nce
from seedbed.experiments.benchmarks import contestants
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.launch.machines import usable_cores
from seedbed.experiments.launch.shard_loop import one_thread

_ROOMS, _MAZE, _HAZARD = (
    f"seedbed/{name}-v0" for name in ("FourRooms", "PointMaze", "HazardReach")
)
_AS_CPPO = (
    "--n-epochs 1 --policy-layers 64x64x64 --value-layers 64x64x64 --activation silu --layer-norm"
)
# The first case on an env is the peer of the others.
_CASES = (
    (_ROOMS, "ppo with cppo's networks and epochs", f"ppo {_AS_CPPO}"),
    (_ROOMS, "cppo", "cppo"),
    (_ROOMS, "cppo in plain torch", "cppo --fused false"),
    (_MAZE, "ppo with cppo's networks and epochs", f"ppo {_AS_CPPO}"),
    (_MAZE, "cppo", "cppo"),
    (_HAZARD, "ppo", "ppo"),
    (_HAZARD, "ppo-lagrangian", "ppo-lagrangian"),
)
_MINIBATCHES, _RUNS, _WIDTH = (256, 1024), 5, 32


def run_estimator_benchmark(
    seeds: int, steps: int, repeats: int, say: Callable[[str], None]
) -> dict[str, Any]:
    trials: list[list[dict[str, Any]]] = [[] for _ in _CASES]
    for repeat in range(repeats):
        for (env, name, words), found in zip(_CASES, trials, strict=True):
            say(f"Round {repeat + 1}: {name} on {env}")
            sizes = ("--seeds", seeds, "--steps", steps, "--n-logs", 10)
            algorithm, *flags = words.split()
            found.append(contestants.time_seedbed([algorithm, env, *flags, *sizes]))
    return {
        "machine": {"processor": contestants.processor(), "cores": usable_cores()},
        "torch": version("torch"),
        "sizes": {"seeds": seeds, "steps": steps, "repeats": repeats},
        "training": [
            {"env": env, "name": name, **contestants.medians(found)}
            for (env, name, _), found in zip(_CASES, trials, strict=True)
        ],
        "info_nce": [
            {"size": size, "fused": _loss_seconds(size, True), "plain": _loss_seconds(size, False)}
            for size in _MINIBATCHES
        ],
    }


def estimator_speed_page(report: dict[str, Any], command: str) -> str:
    machine, sizes, rows, peers = report["machine"], report["sizes"], [], dict[str, float]()
    for case in report["training"]:
        rate = case["steps_per_second"]
        ratio = rate / peers.setdefault(case["env"], rate)
        rows.append((case["env"], case["name"], contestants.spell_rate(case), f"{ratio:.2f}"))
    step = machine["cores"] / report["training"][1]["steps_per_second"]
    losses = [
        (
            x["size"],
            *(f"{x[how] * 1e6:.1f}" for how in ("plain", "fused")),
            f"{x['plain'] / x['fused']:.1f}",
        )
        for x in report["info_nce"]
    ]
    caption = (
        f"Microseconds per sample for the loss and its gradient, on one core, for {_RUNS} runs "
        f"with embeddings of {_WIDTH}. A whole step of cppo on FourRooms, with minibatches of 256, "
        f"takes {step * 1e6:.1f}."
    )
    return "\n".join(
        [
            f"# Speed of cppo and ppo-lagrangian\n\n    {command}\n",
            f"{sizes['seeds']} seeds x {sizes['steps']:,} steps with the default presets, on "
            f"{machine['cores']} cores of an {machine['processor']}, with torch {report['torch']}.",
            f"Each figure is the median of {sizes['repeats']} rounds.\n",
            Table(("Env", "Algorithm", "Steps/s (range)", "x PPO"), rows).markdown(),
            Table(
                ("InfoNCE's minibatch", "Plain torch", "Fused", "Ratio"), losses, caption
            ).markdown(),
        ]
    )


def _loss_seconds(size: int, fused: bool) -> float:
    """Per sample."""
    generator = torch.Generator().manual_seed(0)
    pair = [
        torch.randn(_RUNS, size, _WIDTH, generator=generator).requires_grad_() for _ in range(2)
    ]
    valid, coef = torch.ones(_RUNS, size), torch.full((_RUNS, 1), 0.1)

    def gradient() -> Any:
        loss = info_nce(pair[0], pair[1], valid, coef, "norm", fused)
        return torch.autograd.grad(loss.sum(), pair)

    call, seconds = Recorded(gradient) if fused else gradient, []
    with one_thread():
        for _ in range(11):
            began = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - began)
    return median(seconds) / (_RUNS * size)
