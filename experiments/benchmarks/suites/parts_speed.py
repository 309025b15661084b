"""What a user's parts cost: while they are replayed, and once the fast path steps aside."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any

from seedbed.experiments.benchmarks import contestants
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.launch.machines import usable_cores

_OWN = contestants.HERE / "own_parts.py"
# A name, what runs as plain torch, and the words after `seedbed train`. The first is the peer.
_CASES = (
    ("ppo", "nothing", ["ppo"]),
    ("a user's objective", "nothing", [f"{_OWN}:SOFT_CLIP"]),
    ("a term with a Python counter", "the update", [f"{_OWN}:COUNTING_TERM"]),
    ("a user's network", "nothing", [f"{_OWN}:OWN_NETWORK"]),
    ("a network with a Python counter", "the rollout and the update", [f"{_OWN}:COUNTING_NETWORK"]),
    ("ppo with --fused false", "everything", ["ppo", "--fused", "false"]),
)


def run_parts_benchmark(
    seeds: int, steps: int, repeats: int, say: Callable[[str], None]
) -> dict[str, Any]:
    """Cases take turns, so that a slow spell of the machine falls on all of them."""
    trials: dict[tuple[int, str, str], list[dict[str, Any]]] = {}
    for repeat in range(repeats):
        for count in dict.fromkeys((seeds, 1)):
            for name, plain, (algorithm, *flags) in _CASES:
                say(f"Round {repeat + 1}: {name}, {count} seeds")
                sizes = ["--seeds", count, "--steps", steps]
                words = [algorithm, "CartPole-v1", "--preset", "cleanrl", *flags, *sizes]
                trials.setdefault((count, name, plain), []).append(contestants.time_seedbed(words))
    return {
        "machine": {"processor": contestants.processor(), "cores": usable_cores()},
        "torch": version("torch"),
        "sizes": {"steps": steps, "repeats": repeats},
        "cases": [
            {"seeds": count, "name": name, "plain": plain, **contestants.medians(found)}
            for (count, name, plain), found in trials.items()
        ],
    }


def parts_speed_page(report: dict[str, Any], command: str) -> str:
    machine, sizes = report["machine"], report["sizes"]
    rows, peers = [], dict[int, float]()
    for case in report["cases"]:
        rate = case["steps_per_second"]
        ratio = peers.setdefault(case["seeds"], rate) / rate
        rate_text = contestants.spell_rate(case)
        rows.append((case["seeds"], case["name"], case["plain"], rate_text, f"{ratio:.2f}"))
    header = ("Seeds", "Algorithm", "Runs as plain torch", "Steps/s (range)", "Time, x ppo")
    return "\n".join(
        [
            f"# Speed with a user's parts\n\n    {command}\n",
            f"{sizes['steps']:,} steps per seed on CartPole-v1 with `--preset cleanrl`, on "
            f"{machine['cores']} cores of an {machine['processor']}, with torch {report['torch']}.",
            f"Each figure is the median of {sizes['repeats']} rounds, and includes the time that "
            "recording takes. A user's network has the same layers as seedbed's own.\n",
            Table(header, rows).markdown(),
        ]
    )
