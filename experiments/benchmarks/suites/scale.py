"""How time and memory grow with envs and with seeds."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from matplotlib.ticker import EngFormatter

from seedbed.envs.registry import find_env
from seedbed.experiments.benchmarks import contestants
from seedbed.experiments.catalog import ALGORITHMS
from seedbed.experiments.figures import canvas
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.launch.machines import usable_cores
from seedbed.experiments.launch.memory import WORKER_BYTES, bytes_per_run
from seedbed.experiments.planning.plan import resolve

Say = Callable[[str], None]

ENVS, SEEDS = (1024, 32_768, 262_144, 1_048_576), (32, 1024)
_N_STEPS, _STEPS_PER_SEED = 16, 20_480


def run_scale_benchmark(steps: int, say: Say) -> dict[str, Any]:
    """`steps` is the least that a case with many envs trains for; each has a rollout at least."""
    lone = ["ppo", "CartPole-v1", "--seeds", 1, "--n-steps", _N_STEPS]
    contestants.time_seedbed([*lone, "--n-envs", ENVS[0], "--steps", 1])  # fills the caches

    def case(size: int, words: Sequence[Any]) -> dict[str, Any]:
        say(" ".join(map(str, ["seedbed train", *words])))
        return {"size": size, **contestants.time_seedbed([*words, "--n-logs", 10])}

    by_envs = [case(count, [*lone, "--n-envs", count, "--steps", steps]) for count in ENVS]
    many = ["ppo", "CartPole-v1", "--preset", "cleanrl", "--steps", min(steps, _STEPS_PER_SEED)]
    return {
        "machine": {"processor": contestants.processor(), "cores": usable_cores()},
        "torch": version("torch"),
        "envs": by_envs,
        "one_core": case(ENVS[0], [*lone, "--n-envs", ENVS[0], "--steps", steps, "--workers", 1]),
        "seeds": [case(count, [*many, "--seeds", count]) for count in SEEDS],
    }


def scale_page(report: dict[str, Any], command: str, out: Path | None) -> str:
    def table(name: str, cases: list[dict[str, Any]], caption: str) -> Table:
        rows = [
            (
                f"{case['size']:,}",
                f"{1e6 / case['steps_per_second']:.2f}",
                f"{cases[0]['steps_per_second'] / case['steps_per_second'] - 1:+.0%}",
                f"{case['command_seconds']:.0f} s",
                f"{case['all_processes_bytes'] / 2**20:,.0f}",
                *[f"{_estimate(case['size']) / 2**20:,.0f}"] * (name == "Envs"),
            )
            for case in cases
        ]
        header = (name, "Microseconds per step", "Growth", "Whole command", "Peak MB")
        return Table((*header, *["Estimated MB"] * (name == "Envs")), rows, caption)

    machine, first = report["machine"], report["envs"][0]
    gain = first["steps_per_second"] / report["one_core"]["steps_per_second"]
    of_envs = (
        f"One seed of PPO on CartPole, with {_N_STEPS} steps per rollout and the default preset's "
        f"10 epochs in minibatches of 256. With {first['size']:,} envs, it is {gain:.2f} times as "
        "fast on all cores as on one."
    )
    of_seeds = "A short run of the cleanrl preset for each seed. Memory is of all processes."
    parts = [
        f"# Time and memory at scale\n\n    {command}\n",
        f"On {machine['cores']} cores of an {machine['processor']}, with torch {report['torch']}. "
        "Each case ran once.\n",
        table("Envs", report["envs"], of_envs).markdown(),
        table("Seeds", report["seeds"], of_seeds).markdown(),
    ]
    if out:
        _draw(report["envs"]).save(out / "scale.png")
        parts.append("![Time per step and memory against the number of envs](scale.png)\n")
    return "\n".join(parts)


def _estimate(n_envs: int) -> int:
    source, given = find_env("CartPole-v1"), {"n_envs": n_envs, "n_steps": _N_STEPS}
    return WORKER_BYTES + bytes_per_run(
        resolve(ALGORITHMS["ppo"], source, "default", given), source
    )


def _draw(cases: list[dict[str, Any]]) -> canvas.Drawing:
    sizes, rows = [case["size"] for case in cases], []
    curves = {
        "Microseconds per step": [1e6 / case["steps_per_second"] for case in cases],
        "Peak memory (MB)": [case["all_processes_bytes"] / 2**20 for case in cases],
    }
    with canvas.style():
        figure, panels = canvas.panels(2, height=2.4)
        for axes, (name, values), scale in zip(
            panels, curves.items(), ("log", "linear"), strict=True
        ):
            axes.plot(sizes, values, marker="o", color=canvas.COLOURS[0])
            axes.set(xlabel="Envs", ylabel=name, xscale=scale, ylim=(0, 1.15 * max(values)))
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            rows += [(name, *point, None, None, 1) for point in zip(sizes, values, strict=True)]
        canvas.add_caption(figure, "One run (n = 1) of PPO on CartPole at each size.")
    return canvas.Drawing(
        figure, Table(("metric", "envs", "mean", "ci95_low", "ci95_high", "n"), rows)
    )
