"""Finish an interrupted run folder, or extend a finished one.

examples:
  seedbed resume runs/hopper
  seedbed resume runs/hopper --steps 3M
"""

from argparse import ArgumentParser, Namespace

from seedbed.experiments.commands import options
from seedbed.experiments.commands.train import conclude


def add_arguments(parser: ArgumentParser) -> None:
    options.add_folder(parser)
    parser.add_argument("--steps", metavar="N", help="a new, larger total per run")
    options.add_machine_options(parser)
    options.add_distributed(parser)


def run(arguments: Namespace) -> int:
    from seedbed.experiments.training.resuming import resume

    names = ("steps", "algorithm", "env", "device", "workers", "quiet", "ray")
    given = {name: getattr(arguments, name) for name in names}
    env_kwargs = options.read_env_kwargs(arguments.env_kwargs)
    return conclude(resume(arguments.folder, env_kwargs=env_kwargs, **given))
