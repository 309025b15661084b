"""Film a trained policy as a GIF or an MP4. It needs no screen.

example:
  seedbed record runs/hopper --seed 3 --out hopper.mp4
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from seedbed.agents.values import COUNT, SWITCH
from seedbed.envs.errors import UsageError
from seedbed.experiments.commands import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_folder(parser)
    options.add_run_choice(parser)
    add = parser.add_argument
    add("--out", type=Path, metavar="FILE", help="a .gif or .mp4 (default: DIR/run-N.gif)")
    add("--episodes", default=1, metavar="N", help="default: 1")
    add("--max-steps", default=1000, metavar="N", help="of each episode (default: 1000)")
    options.add_deterministic(parser)


def run(arguments: Namespace) -> None:
    from seedbed.envs.registry import find_factory
    from seedbed.experiments.after.record import go_headless, record
    from seedbed.experiments.result import load_trained
    from seedbed.experiments.run_folder import RunFolder
    from seedbed.experiments.training.resuming import env_of

    go_headless()
    folder = RunFolder(arguments.folder)
    chosen = folder.find_run(*options.read_run_choice(arguments))
    out = arguments.out or folder.path / f"run-{chosen['run']}.gif"
    if out.suffix.lower() not in (".gif", ".mp4"):
        raise UsageError(f"A film's file must end in .gif or .mp4, unlike {out}.")
    greedy = arguments.deterministic or folder.settings(chosen).eval_deterministic
    changes = options.read_env_kwargs(arguments.env_kwargs)
    policy, file = load_trained(folder, chosen), out.absolute()
    with env_of(folder, arguments.env, changes, "gymnasium", "cpu") as env:
        source = arguments.env or folder.manifest["env_source"]
        returns = record(
            *(policy, find_factory(source, env.kwargs), env.spaces, chosen["seed"], file),
            episodes=COUNT.read("episodes", arguments.episodes),
            max_steps=COUNT.read("max_steps", arguments.max_steps),
            deterministic=SWITCH.read("deterministic", greedy),
        )
    print(f"Wrote {out}: seed {chosen['seed']}, return {', '.join(f'{r:.4g}' for r in returns)}")
