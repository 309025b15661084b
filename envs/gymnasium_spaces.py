"""Gymnasium's spaces and action masks in seedbed's terms."""

from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as gym

from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import (
    Actions,
    Choices,
    Continuous,
    Discrete,
    Field,
    Mixed,
    Observations,
    Spaces,
    has_channels_last,
)

MASK = "action_mask"
_MAX_CLASSES = 10_000  # of one element of an integer Box


def read_spaces(env: Any, first: tuple[Any, Any] = (None, {})) -> Spaces:
    """`first` is what a reset returned, which shows whether the env masks its actions."""
    observation, action = (_one_envs(env, name) for name in ("observation_space", "action_space"))
    actions, (obs, info) = _actions(action), first
    mask = ""
    if actions.classes and isinstance(obs, Mapping) and MASK in obs:
        mask = "obs"
    elif actions.classes and MASK in info:
        mask = "info"
    elif actions.classes and _offers_masks(env):
        mask = "method"
    leaves = [x for x in _leaves(observation) if mask != "obs" or x[0][0] != MASK]
    if not leaves:
        raise UsageError(f"The observation space {observation} holds nothing to observe.")
    wide = any(space.dtype == np.float64 for _, space in leaves)
    fields = tuple(_field(path, space) for path, space in leaves)
    return Spaces(Observations(fields, "float64" if wide else "float32"), actions, mask=mask)


def mask_of(env: Any, obs: Any, info: Mapping[str, Any], spaces: Spaces) -> Any:
    """The env's mask for its next action; None if it has none."""
    if (
        (MASK in info) != (spaces.mask == "info")
        and spaces.mask in ("", "info")
        and spaces.actions.classes
    ):
        raise UsageError(f"The env must give info[{MASK!r}] at every reset and step, or never.")
    if spaces.mask == "method":
        return _ask_for_masks(env)
    return (obs if spaces.mask == "obs" else info)[MASK] if spaces.mask else None


def _ask_for_masks(env: Any) -> Any:
    if isinstance(env, gymnasium.Env):
        return env.get_wrapper_attr("action_masks")()
    if hasattr(env, "action_masks"):
        return env.action_masks()
    return [np.hstack(mask) for mask in env.unwrapped.call("action_masks")]


def _offers_masks(env: Any) -> bool:
    inner = getattr(env, "unwrapped", env)
    if isinstance(env, gymnasium.Env):
        return env.has_wrapper_attr("action_masks")
    if hasattr(inner, "call"):
        return all(inner.call("has_wrapper_attr", "action_masks"))
    return hasattr(env, "action_masks")


def five_values(result: Any) -> tuple:
    """Safety-Gymnasium's step has a sixth, the cost, which goes into `info`."""
    if isinstance(result, tuple | list) and len(result) == 6 and isinstance(result[5], Mapping):
        obs, reward, cost, terminated, truncated, info = result
        return obs, reward, terminated, truncated, {**info, "cost": cost}
    if not isinstance(result, tuple | list) or len(result) != 5:
        raise UsageError(
            "The env's step must return (observation, reward, terminated, truncated, info), as "
            "in Gymnasium."
        )
    return tuple(result)


def flatten_mask(mask: Any, actions: Actions, count: int = 1) -> np.ndarray:
    """The masks of `count` envs as [count, logit]. Each choice may have a mask of its own."""
    if isinstance(mask, tuple) and np.ndim(mask[0]):
        mask = np.concatenate([np.reshape(part, (count, -1)) for part in mask], axis=1)
    flat = np.array(mask, bool)
    if flat.size != count * sum(actions.classes):
        raise UsageError(
            f"An action mask needs {sum(actions.classes)} values, not {flat.size // count}."
        )
    return flat.reshape(count, -1)


def lacks_legal_action(masks: np.ndarray, actions: Actions) -> np.ndarray:
    firsts = np.cumsum((0, *actions.classes[:-1]))
    return np.asarray(~np.logical_or.reduceat(masks, firsts, axis=-1).all(-1))


def _one_envs(env: Any, name: str) -> gymnasium.Space:
    space = getattr(env, f"single_{name}", getattr(env, name, None))
    if not isinstance(space, gymnasium.Space):
        raise UsageError(f"The env {type(env).__name__} does not set its {name}.")
    return space


def _leaves(space: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple, Any]]:
    if isinstance(space, gym.Dict | gym.Tuple):
        for key, part in space.items() if isinstance(space, gym.Dict) else enumerate(space):
            if isinstance(space, gym.Dict) and not isinstance(key, str):
                raise UsageError(f"The keys of a Dict space must be text, unlike {key!r}.")
            yield from _leaves(part, (*path, key))
    else:
        yield path, space


def _field(path: tuple[str | int, ...], space: Any) -> Field:
    if isinstance(space, gym.Box | gym.MultiBinary):
        return Field(space.shape, path, white=_white(space))
    if isinstance(space, gym.Discrete | gym.MultiDiscrete):
        choices = _choices(space)
        return Field(choices.shape, path, choices.classes, choices.starts)
    raise UsageError(f"{type(space).__name__} observations are not supported: {space}.")


def _white(space: Any) -> float:
    """An image has three axes and runs from 0 to 1 or 255. In bytes, two axes will do."""
    in_bytes = space.dtype == np.uint8 and (space.high == 255).all()
    if len(space.shape) not in ((2, 3) if in_bytes else (3,)):
        return 0.0
    shape = (*space.shape, 1)[:3]
    if min(shape[:2] if has_channels_last(shape) else shape[1:]) < 5:
        return 0.0
    if isinstance(space, gym.MultiBinary):
        return 1.0
    white = float(space.high.max())
    return white if white in (1, 255) and (space.low == 0).all() else 0.0


def _actions(space: Any) -> Actions:
    if isinstance(space, gym.Discrete):
        return Discrete(int(space.n), int(space.start))
    leaves = list(_leaves(space))
    if not leaves:
        raise UsageError(f"The action space {space} holds nothing to choose.")
    paths, parts = tuple(path for path, _ in leaves), tuple(_part(leaf) for _, leaf in leaves)
    return parts[0] if paths == ((),) and isinstance(parts[0], Continuous) else Mixed(paths, parts)


def _part(space: Any) -> Choices | Continuous:
    if isinstance(space, gym.Box) and np.issubdtype(space.dtype, np.floating):
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        return Continuous(low, high, space.shape, str(space.dtype))
    return _choices(space)


def _choices(space: Any) -> Choices:
    if isinstance(space, gym.Discrete):
        counts, starts = space.n, space.start
    elif isinstance(space, gym.MultiDiscrete):
        counts, starts = space.nvec, space.start
    elif isinstance(space, gym.MultiBinary):
        counts, starts = np.full(space.shape, 2), np.zeros(space.shape)
    elif isinstance(space, gym.Box):
        counts, starts = space.high.astype(float) - space.low + 1, space.low
        if counts.max() > _MAX_CLASSES:
            raise UsageError(f"{space} has too many values to choose from; use a Box of floats.")
    else:
        raise UsageError(f"{type(space).__name__} actions are not supported: {space}.")
    classes, firsts = (tuple(map(int, np.ravel(x))) for x in (counts, starts))
    return Choices(classes, firsts, space.shape or (), str(space.dtype))
