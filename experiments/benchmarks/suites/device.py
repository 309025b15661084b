"""How fast a GPU is, with and without graphs, beside the CPU."""

from importlib.util import find_spec
from typing import TypedDict

import torch

from seedbed.envs.messages import inform
from seedbed.experiments.benchmarks import contestants
from seedbed.experiments.benchmarks.suites.request import Outcome, Request
from seedbed.experiments.figures.tables import Table
from seedbed.experiments.launch.machines import usable_cores

_TENSOR_ENV = "seedbed.experiments.benchmarks.tensor_reach:TensorReach"
_SIZES = ("--n-envs", 1024, "--n-steps", 16, "--n-epochs", 4, "--minibatch-size", 1024)


class _Case(TypedDict):
    """Steps per second in each of three ways."""

    algorithm: str
    env: str
    graphs: float
    eager: float
    cpu: float


class _Report(TypedDict):
    device: str
    cores: int
    seeds: int
    steps: int
    cases: list[_Case]


def run(request: Request) -> Outcome:
    report = _measure(request.device, request.sizes["seeds"], request.sizes["steps"])
    return Outcome(_page(report, f"{request.command} --device {request.device}"), report)


def _measure(device: str, seeds: int, steps: int) -> _Report:
    tasks = [("ppo", _TENSOR_ENV), ("cppo", _TENSOR_ENV)]  # these need no simulator
    if find_spec("warp"):
        tasks.append(("ppo", "CartPole-v1"))
    cases = []
    for algorithm, env in tasks:
        inform(f"{algorithm} on {env}")
        words = [algorithm, env, *_SIZES, "--seeds", seeds, "--steps", steps, "--n-logs", 5]
        cases.append(
            _Case(
                algorithm=algorithm,
                env=env.rpartition(":")[2],
                graphs=_rate(*words, "--device", device),
                eager=_rate(*words, "--device", device, "--cuda-graphs", "false"),
                cpu=_rate(*words, "--device", "cpu"),
            )
        )
    name = contestants.processor() if device == "cpu" else torch.cuda.get_device_name(device)
    return _Report(device=name, cores=usable_cores(), seeds=seeds, steps=steps, cases=cases)


def _rate(*words: object) -> float:
    return contestants.time_seedbed(words)["steps_per_second"]


def _page(report: _Report, command: str) -> str:
    rows = [
        (
            case["algorithm"],
            case["env"],
            f"{case['graphs']:,.0f}",
            f"{case['graphs'] / case['eager']:.3g}",
            f"{case['graphs'] / case['cpu']:.3g}",
        )
        for case in report["cases"]
    ]
    against_cpu = f"x {report['cores']} CPU cores"
    header = ("Algorithm", "Env", "Steps/s with graphs", "x without", against_cpu)
    caption = f"{report['seeds']} seeds x {report['steps']:,} steps, with 1,024 envs each."
    table = Table(header, rows, caption).markdown()
    return f"# Speed on {report['device']}\n\n    {command}\n\n{table}"
