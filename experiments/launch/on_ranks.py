"""Spread each shard's envs over torchrun's ranks.

The first rank runs the command and writes the folder. The others are sent each shard, and need
no disk in common with it.
"""

import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from seedbed.agents.ops import ranks
from seedbed.envs.errors import UsageError
from seedbed.experiments.launch import gpus
from seedbed.experiments.launch.dispatch import Listener, packed, stop_on_signals
from seedbed.experiments.launch.shard_loop import train_shard
from seedbed.experiments.launch.shards import Shard

_in_a_shard = False  # whether the other ranks are training, and not waiting for a message


def run_on_ranks(command: Callable[[], int]) -> int:
    """Every rank calls this, and the first one runs `command`. Returns the exit status."""
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        raise UsageError(
            "--distributed needs torchrun, as in: torchrun --nproc-per-node 2 -m seedbed train ..."
        )
    has_nccl = gpus.count() and torch.cuda.is_available() and torch.distributed.is_nccl_available()
    with ranks.joined("cpu:gloo,cuda:nccl" if has_nccl else "gloo"):
        if ranks.rank > 0:
            _follow_first_rank()
            return 0
        try:
            return command()
        finally:
            # None tells the others to exit. If they are in a shard, torchrun ends them.
            if not _in_a_shard:
                ranks.from_first(None)


def run_shards(shards: Sequence[Shard], workers: int, listener: Listener) -> None:
    """On the first rank: train one shard after another, each together with the other ranks."""
    global _in_a_shard
    with stop_on_signals() as stop:
        for shard in shards:
            if not stop.is_set():
                ranks.from_first(packed(shard, with_modules=True))
                _in_a_shard = True
                train_shard(_on_own_gpu(shard), partial(listener, shard), stop.is_set)
                _in_a_shard = False
    if stop.is_set():
        raise KeyboardInterrupt


def _follow_first_rank() -> None:
    """Train this rank's share of each shard that is sent. Only the first rank reports."""
    with stop_on_signals() as stop:
        while message := ranks.from_first(None):
            train_shard(_on_own_gpu(pickle.loads(message)), lambda _: None, stop.is_set)


def _on_own_gpu(shard: Shard) -> Shard:
    """Unless the user named one GPU, each rank of a machine takes its own."""
    if shard.device != "cuda":
        return shard
    device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    gpus.require(device, [shard.env.backend])  # the first rank has seen only its own machine
    return replace(shard, device=device)
