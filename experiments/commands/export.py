"""Save a trained policy, normalisation included, in a form that needs no seedbed.

A .onnx file is for ONNX Runtime. A .pt2 file is a plain torch module:
  torch.export.load("policy.pt2").module()(obs)

example:
  seedbed export runs/hopper --seed 3 --out policy.onnx
"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from seedbed.envs.errors import UsageError
from seedbed.experiments.commands import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_folder(parser, with_env=False)
    options.add_run_choice(parser)
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="a .onnx or .pt2 (default: both, in DIR)"
    )


def run(arguments: Namespace) -> None:
    from seedbed.agents.checkpoints import read_checkpoint
    from seedbed.agents.export import Actor, export
    from seedbed.agents.trained_policy import load_policy
    from seedbed.experiments.files import write_atomically
    from seedbed.experiments.run_folder import RunFolder, checkpoint_path

    folder, endings = RunFolder(arguments.folder), (".pt2", ".onnx")
    chosen = folder.find_run(*options.read_run_choice(arguments))
    if arguments.out and arguments.out.suffix not in endings:
        raise UsageError(f"The file must end in .onnx or .pt2, unlike {arguments.out}.")
    state = read_checkpoint(checkpoint_path(folder.path, chosen["run"]))
    settings = replace(folder.settings(chosen), fused=False)
    actor = Actor(load_policy([state], folder.spaces(), settings), folder.spaces())
    for out in (
        [arguments.out]
        if arguments.out
        else [folder.path / f"run-{chosen['run']}{x}" for x in endings]
    ):
        write_atomically(out, export(actor, as_onnx=out.suffix == ".onnx"))
        print(f"Wrote {out}")
    for name, example in actor.examples.items():
        dtype = str(example.dtype).removeprefix("torch.")
        print(f"Input {name}: [batch, {example.shape[1]}], {dtype}")
