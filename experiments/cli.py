"""The `seedbed` command. Each subcommand imports torch and the like only once it runs."""

import argparse
import importlib
import os
import re
import shlex
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from seedbed.agents.settings import ELSEWHERE
from seedbed.envs.errors import TrainingError, UsageError, unknown
from seedbed.experiments.commands.options import add_own_settings

# Each is a module in `commands`, with `add_arguments` and `run`. Its docstring is its help.
COMMANDS = (
    *("train", "resume", "eval", "record", "export", "check"),
    *("run", "tune", "plot", "compare", "report", "claim", "list", "bench"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 on success, 2 for a user's mistake, 1 for a failure and 130 if interrupted."""
    # Huge pages for torch's large tensors, from which minibatches are gathered at random.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    try:
        arguments = _parse(list(sys.argv[1:] if argv is None else argv))
        if vars(arguments).pop("distributed", False):
            from seedbed.experiments.training.on_ranks import run_on_ranks

            status = run_on_ranks(lambda: arguments.run(arguments))
        else:
            status = arguments.run(arguments) or 0
        sys.stdout.flush()
        return status
    except (UsageError, TrainingError) as error:
        print(" ".join([f"seedbed: {error}", *getattr(error, "__notes__", [])]), file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    except KeyboardInterrupt:
        print(
            "seedbed: interrupted. To go on, use `seedbed resume`, or run the study again.",
            file=sys.stderr,
        )
        return 130
    except BrokenPipeError:  # as in `seedbed list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="seedbed",
        description="Train every seed of an RL experiment at once, and see whether a claim holds.",
        epilog="Start with: seedbed train ppo CartPole-v1",
    )
    parser.add_argument("--version", action="version", version=f"seedbed {version('seedbed')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"seedbed.experiments.commands.{name}")
        text = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=text.splitlines()[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        command.set_defaults(run=module.run)
        module.add_arguments(command)

    if not words or words[0].startswith("-"):
        return parser.parse_args(words or ["--help"])
    if words[0] not in COMMANDS:
        raise unknown("command", words[0], COMMANDS)
    command = commands.choices[words[0]]
    command.set_defaults(command=shlex.join(["seedbed", *words]))
    trains, words = words[0] in ("train", "tune"), _normalize(words[1:])
    flags = _flags(command)
    is_new = any(word.startswith("--") and word.partition("=")[0] not in flags for word in words)
    if trains and is_new and not words[0].startswith("-"):
        add_own_settings(command, words[0])
        flags = _flags(command)
    for word in words:
        flag = word.partition("=")[0]
        if flag.startswith("--") and flag not in [*flags, "--"]:
            meant = ELSEWHERE.get(flag[2:].replace("-", "_"), "").replace("_", "-")
            raise unknown("option", flag, flags, f"--{meant}" if f"--{meant}" in flags else None)
    return command.parse_intermixed_args(words)


def _flags(command: argparse.ArgumentParser) -> list[str]:
    return re.findall(r"--[a-z][a-z0-9-]*", command.format_help())


def _normalize(words: list[str]) -> list[str]:
    """Take --n_envs for --n-envs, and keep argparse from reading -1e-3 as an option."""
    result: list[str] = []
    for word in words:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            result.append(flag.replace("_", "-") + equals + value)
        elif re.match(r"-\.?\d", word) and result and re.fullmatch(r"--[^=]+", result[-1]):
            result[-1] += f"={word}"
        else:
            result.append(word)
    return result
