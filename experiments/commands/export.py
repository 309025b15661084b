"""Save a trained policy, normalisation included, in a form that needs no seedbed.

A .onnx file is for ONNX Runtime. A .pt2 file is a plain torch module:
  torch.export.load("policy.pt2").module()(obs)

example:
  seedbed export runs/hopper --seed 3 --out policy.onnx
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from seedbed.envs.errors import UsageError, unknown
from seedbed.experiments.commands import options


def add_arguments(parser: ArgumentParser) -> None:
    options.add_folder(parser, with_env=False)
    options.add_run_choice(parser)
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="a .onnx or .pt2 (default: both, in DIR)"
    )
    parser.add_argument("--agent", metavar="NAME", help="of a team (default: a file for each)")


def run(arguments: Namespace) -> None:
    from seedbed.agents.saving.export import export
    from seedbed.envs.teams import plain_names
    from seedbed.experiments.after.evaluate import say_notes
    from seedbed.experiments.result import load_agents
    from seedbed.experiments.storage.files import write_atomically
    from seedbed.experiments.storage.run_folder import RunFolder

    folder, endings, name = RunFolder(arguments.folder), (".pt2", ".onnx"), arguments.agent
    chosen = folder.find_run(*options.read_run_choice(arguments))
    if arguments.out and arguments.out.suffix not in endings:
        raise UsageError(f"The file must end in .onnx or .pt2, unlike {arguments.out}.")
    agents = load_agents(folder, chosen, arguments.algorithm)
    if name is not None and "" in agents:
        raise UsageError("--agent is for teams, and this env has one agent.")
    if name is not None and name not in agents:
        raise unknown("agent", name, agents)
    if arguments.out and name is None and len(agents) > 1:
        raise UsageError(f"A file holds one agent's policy. Add --agent: {', '.join(agents)}.")

    # Such as one on statistics that stayed in the env, and which the file therefore lacks.
    say_notes(folder.manifest.get("notes", []))
    for (agent, policy), plain in zip(agents.items(), plain_names(list(agents)), strict=True):
        if name not in (None, agent):
            continue
        actor, stem = policy.as_module(), f"run-{chosen['run']}-{plain}".removesuffix("-")
        for out in (
            [arguments.out] if arguments.out else [folder.path / (stem + x) for x in endings]
        ):
            write_atomically(out, export(actor, as_onnx=out.suffix == ".onnx"))
            print(f"Wrote {out}")
        for key, example in actor.examples.items():
            dtype = str(example.dtype).removeprefix("torch.")
            print(f"Input {key}: [batch, {example.shape[1]}], {dtype}")
