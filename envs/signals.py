"""What an env reports in its `info` beside the reward: a cost, and whether it has succeeded."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

_KEYS = {"cost": ("cost",), "success": ("is_success", "success")}


def reported(info: Mapping[str, Any], signal: str) -> Any:
    """0 on a step that says nothing."""
    return next((info[key] for key in _KEYS[signal] if key in info), 0.0)


def signals_in(info: Mapping[str, Any], count: int) -> tuple[str, ...]:
    """Those for which a step's `info` holds one number for each of `count` envs."""
    found = []
    for signal, keys in _KEYS.items():
        with suppress(TypeError, ValueError, RuntimeError):  # the key means something else
            value = reported(info, signal)
            numbers = torch.as_tensor(value)
            if any(key in info for key in keys) and numbers.numel() == count:
                found.append(signal)
    return tuple(found)
