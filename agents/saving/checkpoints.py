"""The whole state of one run, as tensors only."""

import io
import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from seedbed.agents.ops import ranks
from seedbed.agents.trainer import Trainer
from seedbed.envs.errors import UsageError

State = dict[str, Tensor]

# What belongs to the episodes under way, and starts afresh if they cannot be continued.
OF_EPISODES = (".memory", ".unfinished", ".running_return")


class DamagedCheckpoint(UsageError):
    pass


def checkpoints_of(trainer: Trainer, iteration: int) -> list[bytes]:
    """One file's content per run: networks, statistics, optimiser, streams and simulator.

    Each tensor keeps a run axis of length 1, so that checkpoints can form a batch again.
    """
    simulator = trainer.collector.env.state_dict()
    state = trainer.state_dict() | {f"env.{name}": x for name, x in simulator.items()}
    for number, learner in enumerate(trainer.learners):
        digest = torch.full_like(learner.optimizer.count, learner.optimizer.digest())
        state[f"learners.{number}.optimizer.trains"] = digest
        state |= {f"learners.{number}.changed.{k}": x for k, x in learner.scalars.changed().items()}
    state = {name: x.cpu() for name, x in state.items()}
    # The other ranks add what is their own: mostly their envs.
    for rank, theirs in enumerate(ranks.from_all(state)[1:], 1):
        state |= {f"rank{rank}.{k}": x for k, x in theirs.items() if not torch.equal(x, state[k])}
    files = []
    for run in range(len(trainer.health.alive)):
        # Cloned, since saving a view would save every run.
        own = {name: x[run : run + 1].clone() for name, x in state.items()}
        own |= {"ranks": torch.tensor([ranks.size])} if ranks.size > 1 else {}
        torch.save(own | {"iteration": torch.tensor([iteration])}, file := io.BytesIO())
        files.append(file.getvalue())
    return files


def restore(trainer: Trainer, states: Sequence[State]) -> None:
    state = joined(states) | joined(states, f"rank{ranks.rank}.")
    simulator = joined([state], "env.")
    own = {k: x for k, x in state.items() if not k.startswith(("env.", "rank", "iteration"))}
    for number, learner in enumerate(trainer.learners):
        changed = joined([own], prefix := f"learners.{number}.changed.")
        learner.scalars.restore(changed)
        own = {name: x for name, x in own.items() if not name.startswith(prefix)}
        own.pop(f"learners.{number}.optimizer.trains", None)  # only a warm start asks for it
    if not simulator:
        own |= {name: torch.zeros_like(x) for name, x in own.items() if name.endswith(OF_EPISODES)}
    # A checkpoint from before an env's signals were logged has no sums of them.
    own = {k: x * 0 for k, x in trainer.state_dict().items() if ".signals." in k} | own
    try:
        trainer.load_state_dict(own)
        if simulator:
            trainer.collector.env.load_state_dict(simulator)
    except (RuntimeError, KeyError):
        raise UsageError("The checkpoints do not fit the settings in run.json.") from None


def joined(states: Sequence[State], prefix: str = "") -> State:
    """The tensors whose names have the prefix, as one batch and without it."""
    names = [name for name in states[0] if name.startswith(prefix)]
    return {name.removeprefix(prefix): torch.cat([s[name] for s in states]) for name in names}


def read_checkpoint(path: Path) -> State:
    if not path.is_file():
        raise DamagedCheckpoint(f"There is no checkpoint {path}.")
    return decode_checkpoint(path.read_bytes(), path)


def decode_checkpoint(content: bytes, name: object) -> State:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if archive.testzip():  # torch checks no checksum, and would load damaged weights
                raise zipfile.BadZipFile
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, ValueError, EOFError, pickle.PickleError, zipfile.BadZipFile):
        state = None
    is_whole = isinstance(state, dict) and all(isinstance(x, Tensor) for x in state.values())
    if not is_whole or "iteration" not in state:
        raise DamagedCheckpoint(f"The checkpoint {name} is damaged, or holds more than tensors.")
    return state
