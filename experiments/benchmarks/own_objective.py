"""An objective as a user would write it. The benchmark loads it by its path, as theirs would be."""

from dataclasses import replace

import torch
from torch import Tensor

import seedbed


def soft_clip(ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    return clip_range * torch.tanh((ratio - 1) / clip_range) * advantage


SOFT_CLIP = replace(seedbed.PPO, name="soft-clip", objective=soft_clip)
