"""Train many seeds of an algorithm on an env.

examples:
  seedbed train ppo CartPole-v1 --seeds 32 --steps 500k --out runs/cartpole
  seedbed train spo Pendulum-v1 --sweep learning_rate=1e-4,3e-4
  seedbed train ppo my_env.py:make_env --env-kwargs size=8
"""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from seedbed.agents.settings import SETTINGS
from seedbed.agents.values import SWITCH
from seedbed.experiments.commands.options import add_machine_options, read_literal, read_pairs
from seedbed.experiments.presets import PRESETS


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s ALGORITHM ENV [options] [settings]"
    parser.add_argument(
        "algorithm", metavar="ALGORITHM", help="see `seedbed list`; or file.py:NAME"
    )
    parser.add_argument("env", metavar="ENV", help="a Gymnasium id, file.py:name or module:name")
    add = parser.add_argument
    add("--seeds", default="10", metavar="N", help="how many (default: 10), or a list such as 3,7")
    add("--first-seed", default=0, metavar="N", help="where the count starts (default: 0)")
    add("--out", metavar="DIR", help="a new folder for the results (default: one under runs/)")
    add("--preset", default="default", help=f"the settings to start from: {', '.join(PRESETS)}")
    many: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--sweep", metavar="SETTING=A,B", help="train every seed with each value", **many)
    add("--env-kwargs", metavar="NAME=VALUE", help="arguments for the env", **many)
    add("--backend", default="auto", help="auto (the default), native or gymnasium")
    add_machine_options(parser)

    group = parser.add_argument_group("settings (`seedbed list settings` shows their defaults)")
    for name, setting in SETTINGS.items():
        kind = setting.metadata["kind"]
        shape: dict[str, Any] = {"metavar": "|".join(kind.choices) or "X"}
        if kind is SWITCH:
            shape = {"metavar": "true|false", "nargs": "?", "const": True}
        flag = f"--{name.replace('_', '-')}"
        group.add_argument(flag, default=SUPPRESS, help=setting.metadata["help"], **shape)


def run(arguments: Namespace) -> int:
    from seedbed.experiments.figures.closing_summary import closing_summary
    from seedbed.experiments.training.jobs import train

    options = {name: value for name, value in vars(arguments).items() if name != "run"}
    sweep = read_pairs("--sweep", arguments.sweep)
    options["sweep"] = {name: values.split(",") for name, values in sweep.items()}
    env_kwargs = read_pairs("--env-kwargs", arguments.env_kwargs)
    options["env_kwargs"] = {name: read_literal(text) for name, text in env_kwargs.items()}
    if "," in arguments.seeds:
        options["seeds"] = arguments.seeds.removesuffix(",").split(",")
    result = train(**options)
    print(closing_summary(result.path))
    statuses = {run["status"] for run in result.runs}
    return 0 if "finished" in statuses and "interrupted" not in statuses else 1
