"""How fast a GPU is, with and without graphs, beside the CPU."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch

from seedbed.experiments.benchmarks import contestants
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.launch.machines import usable_cores

_TENSOR_ENV = "seedbed.experiments.benchmarks.tensor_reach:TensorReach"


def run_device_benchmark(
    device: str, seeds: int, steps: int, say: Callable[[str], None]
) -> dict[str, Any]:
    """The first two need neither Warp nor Gymnasium's simulators."""
    sizes = ["--n-envs", 1024, "--n-steps", 16, "--n-epochs", 4, "--minibatch-size", 1024]
    tasks = [("ppo", _TENSOR_ENV), ("cppo", _TENSOR_ENV)]
    tasks += [("ppo", "CartPole-v1")] * bool(find_spec("warp"))
    ways = {
        "graphs": ["--device", device],
        "eager": ["--device", device, "--cuda-graphs", "false"],
        "cpu": ["--device", "cpu"],
    }
    rows = []
    for algorithm, env in tasks:
        say(f"{algorithm} on {env}")
        words = [algorithm, env, *sizes, "--seeds", seeds, "--steps", steps, "--n-logs", 5]
        rates = {
            k: contestants.time_seedbed([*words, *x])["steps_per_second"] for k, x in ways.items()
        }
        rows.append({"algorithm": algorithm, "env": env.rpartition(":")[2], **rates})
    name = contestants.processor() if device == "cpu" else torch.cuda.get_device_name(device)
    return {"device": name, "cores": usable_cores(), "seeds": seeds, "steps": steps, "cases": rows}


def device_page(report: dict[str, Any], command: str) -> str:
    rows = [
        (
            x["algorithm"],
            x["env"],
            f"{x['graphs']:,.0f}",
            *(f"{x['graphs'] / x[k]:.3g}" for k in ("eager", "cpu")),
        )
        for x in report["cases"]
    ]
    header = (
        "Algorithm",
        "Env",
        "Steps/s with graphs",
        "x without",
        f"x {report['cores']} CPU cores",
    )
    caption = f"{report['seeds']} seeds x {report['steps']:,} steps, with 1,024 envs each."
    table = Table(header, rows, caption).markdown()
    return f"# Speed on {report['device']}\n\n    {command}\n\n{table}"
