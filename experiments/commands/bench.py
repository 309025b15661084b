"""Measure speed beside other libraries, or how well PPO learns.

suites, with their time on two cores:
  speed             CartPole beside Stable-Baselines3 and rejax    20 minutes
  mujoco-speed      HalfCheetah beside Stable-Baselines3            5 minutes
  team-speed        simple_spread beside mpe2, VMAS and BenchMARL   7 minutes
  estimator-speed   cppo and ppo-lagrangian beside PPO              4 minutes
  parts-speed       a user's parts, replayed and as plain torch     8 minutes
  scale             from 1,024 to a million envs, and 1,024 seeds   7 minutes
  million           a learning curve with a million envs            3 minutes
  device            a GPU with and without graphs, beside the CPU
  learning          four algorithms on classic control              5 minutes
  mujoco            PPO beside CleanRL's published returns         20 minutes
  features          memory, masks and images                        5 minutes
  teams             MAPPO on MPE and SISL, and self-play           20 minutes
  goals             cppo on PointMaze and on a continuous team      2 minutes
  goals-tuning      the search behind the goal tasks' presets       8 minutes
  leaderboard       every algorithm on classic control             40 minutes
  leaderboard-tuning   the search behind its learning rates        10 minutes

Run the speed suites on a quiet machine.

examples:
  seedbed bench --steps 50k --repeats 1
  seedbed bench learning --out results
  seedbed bench leaderboard --from-baselines --out results
"""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from seedbed.agents.settings.kinds import COUNT
from seedbed.envs.errors import UsageError, unknown

_DEFAULTS: dict[str, dict[str, int]] = {
    "speed": {"seeds": 32, "steps": 500_000, "repeats": 3},
    "mujoco-speed": {"seeds": 16, "steps": 100_000, "repeats": 3},
    "team-speed": {"seeds": 10, "steps": 160_000, "repeats": 3},
    "estimator-speed": {"seeds": 10, "steps": 60_000, "repeats": 3},
    "parts-speed": {"seeds": 32, "steps": 50_000, "repeats": 3},
    "scale": {"steps": 1_048_576},
    "million": {"steps": 10 * 2**24},
    "device": {"seeds": 8, "steps": 1_000_000},
    "learning": {"seeds": 16},
    "mujoco": {},
    "features": {},
    "teams": {},
    "goals": {},
    "goals-tuning": {},
    "leaderboard": {},
    "leaderboard-tuning": {},
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("suite", nargs="?", help="default: speed; or with --device, device")
    add("--device", help="cuda or cuda:N, for the suite of that name")
    add("--seeds", metavar="N", help="instead of the suite's own")
    add("--steps", metavar="N", help="per seed, instead of the suite's own")
    add("--repeats", metavar="N", help="rounds of a speed suite (default: 3)")
    add("--rejax-python", metavar="PATH", help="the Python of an environment that has rejax")
    add("--benchmarl-python", metavar="PATH", help="likewise, for BenchMARL")
    add(
        "--from-baselines",
        action="store_true",
        help="for the leaderboard: train nothing, and use the runs that ship with seedbed",
    )
    add("--out", type=Path, metavar="DIR", help="also write the page and its numbers here")
    add("--runs", type=Path, default="runs", metavar="DIR", help="for run folders (default: runs)")


def run(arguments: Namespace) -> None:
    from seedbed.experiments.launch.machines import read_device
    from seedbed.experiments.storage.files import check_writable, to_json, write_atomically

    suite, out = arguments.suite or ("device" if arguments.device else "speed"), arguments.out
    device = read_device(arguments.device or "cuda") if suite == "device" else None
    if arguments.device and (not device or device == "auto"):
        raise UsageError("--device names the GPU for the suite `device`. The others use the CPU.")
    if suite not in _DEFAULTS:
        raise unknown("benchmark", suite, _DEFAULTS)
    given = {name: getattr(arguments, name) for name in _DEFAULTS["speed"]}
    given = {name: COUNT.read(name, text) for name, text in given.items() if text is not None}
    if "repeats" in given and "repeats" not in _DEFAULTS[suite]:
        raise UsageError("--repeats is for the speed suites.")
    if "seeds" in given and suite in ("scale", "million"):
        raise UsageError(f"The suite {suite} chooses its own numbers of seeds.")
    if arguments.from_baselines and (suite != "leaderboard" or given):
        raise UsageError("--from-baselines is for the leaderboard, with its own seeds and steps.")
    sizes = _DEFAULTS[suite] | given
    command = f"seedbed bench {suite}" + "".join(f" --{k} {v}" for k, v in given.items())
    say, report = partial(print, file=sys.stderr), None
    if out:
        check_writable(out)

    if arguments.from_baselines:
        from seedbed.experiments.benchmarks.suites.leaderboard import page_from_baselines

        page = page_from_baselines(out)
    elif suite == "learning":
        from seedbed.experiments.benchmarks.suites.learning import learning_page

        page = learning_page(sizes["seeds"], sizes.get("steps"), command, out, say)
    elif not _DEFAULTS[suite]:
        from seedbed.experiments.benchmarks.suites.studies import study_page

        check_writable(arguments.runs)
        page = study_page(suite, sizes, command, arguments.runs, out)
    elif suite == "million":
        from seedbed.experiments.benchmarks.suites.million import million_page

        page = million_page(sizes["steps"], command, out)
    elif suite == "scale":
        from seedbed.experiments.benchmarks.suites.scale import run_scale_benchmark, scale_page

        report = run_scale_benchmark(sizes["steps"], say)
        page = scale_page(report, command, out)
    elif device:
        from seedbed.experiments.benchmarks.suites.device import device_page, run_device_benchmark

        report = run_device_benchmark(device, **sizes, say=say)
        page = device_page(report, f"{command} --device {device}")
    elif suite == "estimator-speed":
        from seedbed.experiments.benchmarks.suites import estimator_speed

        report = estimator_speed.run_estimator_benchmark(**sizes, say=say)
        page = estimator_speed.estimator_speed_page(report, command)
    elif suite == "parts-speed":
        from seedbed.experiments.benchmarks.suites import parts_speed

        report = parts_speed.run_parts_benchmark(**sizes, say=say)
        page = parts_speed.parts_speed_page(report, command)
    elif suite == "team-speed":
        from seedbed.experiments.benchmarks.suites.team_speed import (
            run_team_benchmark,
            team_speed_page,
        )

        python = arguments.benchmarl_python
        report = run_team_benchmark(**sizes, python=python, say=say)
        page = team_speed_page(report, command + " --benchmarl-python PATH" * bool(python))
    else:
        from seedbed.experiments.benchmarks.suites.speed import run_benchmark
        from seedbed.experiments.benchmarks.suites.speed_page import speed_page

        report = run_benchmark(suite, **sizes, rejax_python=arguments.rejax_python, say=say)
        page = speed_page(report, command + " --rejax-python PATH" * bool(arguments.rejax_python))
    if out and report:
        write_atomically(out / f"{suite}.json", to_json(report))
    if out:
        write_atomically(out / f"{suite}.md", page)
    print(page)
