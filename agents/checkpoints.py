"""The whole state of one run, as tensors only."""

import io
import pickle
import zipfile
from pathlib import Path

import torch
from torch import Tensor

from seedbed.agents.trainer import Trainer
from seedbed.envs.errors import UsageError


def checkpoints_of(trainer: Trainer) -> list[bytes]:
    """One file's content per run: networks, statistics, optimiser, streams and simulator.

    Each tensor keeps a run axis of length 1, so that any checkpoints can form a batch again.
    """
    simulator = trainer.collector.env.state_dict()
    state = trainer.state_dict() | {f"env.{name}": x for name, x in simulator.items()}
    files = []
    for run in range(len(trainer.health.alive)):
        file = io.BytesIO()
        # Cloned, since saving a view would save every run.
        torch.save({name: x[run : run + 1].cpu().clone() for name, x in state.items()}, file)
        files.append(file.getvalue())
    return files


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch checks no checksum, and would load damaged weights
                raise zipfile.BadZipFile
        state = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise UsageError(f"There is no checkpoint {path}.") from None
    except (OSError, RuntimeError, ValueError, EOFError, pickle.PickleError, zipfile.BadZipFile):
        state = None
    if not isinstance(state, dict) or not all(isinstance(x, Tensor) for x in state.values()):
        raise UsageError(f"The checkpoint {path} is damaged, or holds more than tensors.")
    return state
