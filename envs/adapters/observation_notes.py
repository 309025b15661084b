"""What seedbed does not take from an env's observations and masks, in words for the user."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from seedbed.envs.adapters.gymnasium_spaces import MASK, SMALLEST_IMAGE_SIDE
from seedbed.envs.spaces import Field, KeyPath, Spaces, name_entry
from seedbed.envs.teams import roles_of

_SMALLEST_GREY_SIDE = 20  # a smaller matrix is more likely a table, or a stack of vectors
_LARGEST_EXACT_FLOAT32 = 2**24


def image_notes(spaces: Spaces) -> list[str]:
    """A note for each observation that looks like an image, but is not taken for one."""
    notes = []
    for role, _ in roles_of(spaces):
        for field in filter(_is_flattened_image, role.spaces.observations.fields):
            reason = (
                "seedbed takes a Box for an image if it runs from 0 to 1 or 255, and has the axes "
                "of one picture or of a stack of them."
            )
            if spaces.adapter_version == 1 and len(field.shape) == 4:
                reason = "These runs began when stacks of frames got none, and they stay that way."
            notes.append(
                f"The {name_entry('observation', field.path)} has the shape {field.shape}, but it "
                f"is flattened and gets no CNN. {reason}"
            )
    return list(dict.fromkeys(notes))


def first_observation_notes(spaces: Spaces, obs: object, info: Mapping[str, object]) -> list[str]:
    """`obs` and `info` are what a reset returned."""
    notes = []
    if extras := unknown_entries(spaces, obs):
        notes.append(
            f"The observation holds {', '.join(extras)}, which its space lacks. The policy does "
            "not see that."
        )
    if spaces.observations.dtype == "float32":
        for field in spaces.observations.fields:
            if _has_large_integers(field, obs):
                notes.append(
                    f"The {name_entry('observation', field.path)} holds integers beyond "
                    f"{_LARGEST_EXACT_FLOAT32:,}, which float32 rounds. Make it a Box of float64."
                )
    if MASK in info and not spaces.actions.classes:
        notes.append(f"info[{MASK!r}] is ignored, since masks apply only to discrete actions.")
    if spaces.actions.classes and not spaces.mask:
        for where, entries in (("obs", obs), ("info", info)):
            if isinstance(entries, Mapping) and f"{MASK}s" in entries:
                notes.append(f"{where}['{MASK}s'] masks no action. To do so, name it {MASK!r}.")
    return notes


def unknown_entries(spaces: Spaces, obs: object) -> list[str]:
    """The entries of a Dict or Tuple observation that are not in its space, such as "['a']"."""
    paths = {field.path for field in spaces.observations.fields}
    if spaces.mask == "obs":
        paths.add((MASK,))
    return [name_entry("", path) for path in _unknown(obs, (), paths)]


def _unknown(obs: object, path: KeyPath, paths: set[KeyPath]) -> Iterator[KeyPath]:
    if path in paths:
        return
    if not any(known[: len(path)] == path for known in paths):
        yield path
    elif isinstance(obs, Mapping | tuple | list):
        for key, part in obs.items() if isinstance(obs, Mapping) else enumerate(obs):
            yield from _unknown(part, (*path, key), paths)


def _is_flattened_image(field: Field) -> bool:
    side = _SMALLEST_GREY_SIDE if len(field.shape) == 2 else SMALLEST_IMAGE_SIDE
    has_sides = any(min(pair) >= side for pair in pairwise(field.shape))
    return has_sides and not field.white and not field.classes


def _has_large_integers(field: Field, obs: object) -> bool:
    value = field.find(obs)
    if field.classes or not isinstance(value, np.ndarray) or value.dtype.kind not in "iu":
        return False
    return bool((np.abs(value.astype(float)) > _LARGEST_EXACT_FLOAT32).any())
