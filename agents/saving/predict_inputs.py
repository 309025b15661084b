"""Read the arguments of `predict`, and name what is wrong with them.

`batch` is the observation's batch axis: (n,) for n observations, and () for a single one.
"""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from seedbed.envs.adapters.gymnasium_spaces import flatten_mask, join_choices, lacks_legal_action
from seedbed.envs.adapters.observation_notes import unknown_entries
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Actions, Field, Spaces, as_array, describe_value, name_entry

Batch = tuple[int, ...]


def read_observation(
    observation: Any, spaces: Spaces, fields: Sequence[Field]
) -> tuple[dict[Field, np.ndarray], Batch]:
    """Each of `fields` as [batch, size], and the batch axis that they share."""
    flat: dict[Field, np.ndarray] = {}
    batches: dict[Batch, str] = {}
    for field in fields:
        name = name_entry("observation", field.path)
        flat[field] = values = field.flatten(observation)
        is_batch = np.ndim(field.find(observation)) > len(field.shape)
        batches.setdefault((len(values),) if is_batch else (), name)
        if not values.size:
            raise UsageError(f"The {name} is an empty batch.")
        if not np.isfinite(values).all():
            raise UsageError(f"The {name} holds NaN or infinity.")
        if field.white:
            _check_brightness(name, values, field.white)
    if len(batches) > 1:
        sizes = " and ".join(f"{name} is {_in_words(batch)}" for batch, name in batches.items())
        raise UsageError(f"The observation's entries must have one batch size, but {sizes}.")
    if extras := unknown_entries(spaces, observation):
        warn(f"The observation holds {', '.join(extras)}, which the policy does not see.")
    return flat, next(iter(batches))


def read_state(state: Any, batch: Batch, memory_size: int) -> np.ndarray:
    """[batch, memory]"""
    shape = (math.prod(batch), memory_size)
    array = as_array(state)
    if array is None or np.atleast_2d(array).shape != shape:
        raise UsageError(
            f"state must be what the last predict returned, with the shape {shape} for "
            f"{_in_words(batch)}, but it is {describe_value(state if array is None else array)}."
        )
    if not np.isfinite(array).all():
        raise UsageError("state holds NaN or infinity.")
    return array.reshape(shape)


def read_episode_start(episode_start: Any, batch: Batch) -> np.ndarray:
    """[batch, 1], or [1, 1] for one flag that holds for all."""
    count = math.prod(batch)
    flags = as_array(False if episode_start is None else episode_start)
    if flags is None or not np.isin(flags, (0, 1)).all():
        raise UsageError(
            f"episode_start must hold True or False, but it is {describe_value(episode_start)}."
        )
    if flags.shape not in ((), (1,), (count,), (count, 1)):
        raise UsageError(
            f"episode_start must be one flag, or have the shape ({count},) for "
            f"{_in_words(batch)}, but it has the shape {flags.shape}."
        )
    return flags.astype(bool).reshape(-1, 1)


def check_mask_shape(mask: Any, actions: Actions, batch: Batch) -> None:
    """Stricter than for an env's own mask, since here the batch axis may be a mistake."""
    if not actions.classes:
        raise UsageError("This policy's actions are not discrete, so it takes no action_masks.")
    flags = as_array(join_choices(mask, actions))
    if flags is None:
        raise UsageError(f"action_masks must be an array of flags, not {describe_value(mask)}.")
    count, classes = math.prod(batch), actions.classes
    # Each observation's flags may have any shape, such as that of a board.
    leads_with_batch = count == 1 or flags.shape[:1] == (count,)
    if not leads_with_batch or flags.size != count * sum(classes):
        raise UsageError(
            f"action_masks must have the shape {(*batch, sum(classes))} for {_in_words(batch)}, "
            f"but it has the shape {flags.shape}."
        )


def read_mask(mask: Any, actions: Actions, batch: Batch) -> np.ndarray:
    """[batch, logit]"""
    flags = flatten_mask(mask, actions, math.prod(batch))
    if lacks_legal_action(flags, actions).any():
        if not batch:
            raise UsageError("The action mask allows no action.")
        # A vector env may ask for an action after the end of an episode, and then ignore it.
        warn("An action mask of the batch allows no action, so the one returned is not legal.")
    return flags


def warn(text: str) -> None:
    """Python shows each text once."""
    warnings.warn(text, stacklevel=1)


def _check_brightness(name: str, pixels: np.ndarray, white: float) -> None:
    brightest = pixels.max()
    if white == 1 and brightest > 2:
        warn(f"The policy learnt from pixels of 0 to 1, and the {name} has far larger ones.")
    elif white == 255 and pixels.dtype.kind == "f" and 0 < brightest <= 1:
        warn(f"The policy learnt from pixels of 0 to 255, and the {name} has floats of 0 to 1.")


def _in_words(batch: Batch) -> str:
    return f"a batch of {batch[0]}" if batch else "a single observation"
