"""Measure speed beside other libraries, or how well the presets learn.

Run it on a quiet machine. `speed` takes about 20 minutes on two cores, `learning` about 6.

examples:
  seedbed bench --steps 50k --repeats 1
  seedbed bench learning --out results
"""

import sys
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from seedbed.agents.values import COUNT
from seedbed.envs.errors import unknown

_DEFAULTS = {
    "speed": {"seeds": 32, "steps": 500_000, "repeats": 3},
    "learning": {"seeds": 16},
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("suite", nargs="?", default="speed", help="speed (the default) or learning")
    add("--seeds", metavar="N", help="default: 32 for speed, 16 for learning")
    add("--steps", metavar="N", help="per seed; default: 500k for speed, the preset's for learning")
    add("--repeats", metavar="N", help="rounds of the speed benchmark (default: 3)")
    add("--rejax-python", metavar="PATH", help="the Python of an environment that has rejax")
    add("--out", type=Path, metavar="DIR", help="also write the page and its numbers here")


def run(arguments: Namespace) -> None:
    from seedbed.experiments.files import make_folder, to_json, write_atomically

    suite, out = arguments.suite, arguments.out
    if suite not in _DEFAULTS:
        raise unknown("benchmark", suite, _DEFAULTS)
    given = {name: getattr(arguments, name) for name in _DEFAULTS["speed"]}
    given = {name: COUNT.read(name, text) for name, text in given.items() if text is not None}
    sizes = _DEFAULTS[suite] | given
    command = f"seedbed bench {suite}" + "".join(f" --{k} {v}" for k, v in given.items())
    say = partial(print, file=sys.stderr)
    if out:
        make_folder(out)

    if suite == "learning":
        from seedbed.experiments.benchmarks.learning import learning_page

        page = learning_page(sizes["seeds"], sizes.get("steps"), command, out, say)
    else:
        from seedbed.experiments.benchmarks.speed import run_benchmark
        from seedbed.experiments.benchmarks.speed_page import speed_page

        report = run_benchmark(**sizes, rejax_python=arguments.rejax_python, say=say)
        page = speed_page(report, command + " --rejax-python PATH" * bool(arguments.rejax_python))
        if out:
            write_atomically(out / "speed.json", to_json(report))
    if out:
        write_atomically(out / f"{suite}.md", page)
    print(page)
