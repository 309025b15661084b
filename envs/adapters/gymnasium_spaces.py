"""Gymnasium's spaces and action masks in seedbed's terms."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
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
    as_array,
    describe_value,
    image_sides,
    name_entry,
)

MASK = "action_mask"
SMALLEST_IMAGE_SIDE = 5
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
    if spaces.mask == "obs":
        return Field((), (MASK,)).find(obs)
    return info[MASK] if spaces.mask else None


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
    size = sum(actions.classes)
    flags = as_array(join_choices(mask, actions))
    if flags is None:
        raise UsageError(f"An action mask must be an array of flags, not {describe_value(mask)}.")
    if flags.size != count * size or (count > 1 and len(flags) != count):
        needed = f"{size} values" if count == 1 else f"the shape ({count}, {size})"
        raise UsageError(f"An action mask needs {needed}, but has the shape {flags.shape}.")
    # A mask that is added to logits, with 0 for legal and -inf for illegal, would be inverted.
    if flags.dtype.kind in "if" and not flags.min() >= 0:
        raise UsageError(
            f"An action mask holds 1 for a legal action and 0 for any other, not {flags.min()}."
        )
    return flags.astype(bool).reshape(count, size)


def join_choices(mask: Any, actions: Actions) -> Any:
    """A tuple with a mask for each choice, as Gymnasium's `sample` takes it, as one array."""
    if isinstance(mask, np.ndarray) and mask.dtype == object and mask.ndim == 1:
        return [join_choices(each, actions) for each in mask]  # a vector env's, one for each env
    if not isinstance(mask, tuple) or len(mask) != len(actions.classes):
        return mask
    try:
        is_by_choice = [np.shape(part)[-1:] for part in mask] == [(n,) for n in actions.classes]
        return np.concatenate(mask, axis=-1) if is_by_choice else mask
    except ValueError:  # the parts do not fit together, which the caller reports
        return mask


def lacks_legal_action(masks: np.ndarray, actions: Actions) -> np.ndarray:
    firsts = np.cumsum((0, *actions.classes[:-1]))
    return np.asarray(~np.logical_or.reduceat(masks, firsts, axis=-1).all(-1))


def _one_envs(env: Any, name: str) -> gymnasium.Space:
    space = getattr(env, f"single_{name}", getattr(env, name, None))
    if isinstance(space, gymnasium.Space):
        return space
    kind = type(getattr(env, "unwrapped", env)).__name__
    whose = "The env" if isinstance(env, SimpleNamespace) else f"The env {kind}"
    if space is None:
        raise UsageError(f"{whose} does not set its {name}.")
    if is_from_old_gym(space):
        raise UsageError(
            f"{whose} takes its {name} from the old gym package. Take it from gymnasium.spaces."
        )
    raise UsageError(f"{whose} has {describe_value(space)} as its {name}, not a gymnasium.Space.")


def is_from_old_gym(thing: Any) -> bool:
    return any(kind.__module__.startswith("gym.") for kind in type(thing).__mro__)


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
        choices = _choices(path, space)
        return Field(choices.shape, path, choices.classes, choices.starts)
    raise _unsupported("observation", path, space)


def _unsupported(role: str, path: tuple[str | int, ...], space: Any) -> UsageError:
    where = f", and {name_entry(role, path)} is" if path else ":"
    return UsageError(f"{type(space).__name__} {role}s are not supported{where} {space}.")


def _white(space: Any) -> float:
    """An image has three axes and runs from 0 to 1 or 255.

    A stack of frames has a fourth axis in front. In bytes, two axes will do.
    """
    in_bytes = space.dtype == np.uint8 and (space.high == 255).all()
    if len(space.shape) not in ((2, 3, 4) if in_bytes else (3, 4)):
        return 0.0
    if min(image_sides(space.shape)) < SMALLEST_IMAGE_SIDE:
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
    paths, parts = tuple(path for path, _ in leaves), tuple(_part(*leaf) for leaf in leaves)
    return parts[0] if paths == ((),) and isinstance(parts[0], Continuous) else Mixed(paths, parts)


def _part(path: tuple[str | int, ...], space: Any) -> Choices | Continuous:
    if isinstance(space, gym.Box) and np.issubdtype(space.dtype, np.floating):
        low, high = (tuple(bound.ravel().tolist()) for bound in (space.low, space.high))
        return Continuous(low, high, space.shape, str(space.dtype))
    return _choices(path, space)


def _choices(path: tuple[str | int, ...], space: Any) -> Choices:
    if isinstance(space, gym.Discrete):
        counts, starts = space.n, space.start
    elif isinstance(space, gym.MultiDiscrete):
        counts, starts = space.nvec, space.start
    elif isinstance(space, gym.MultiBinary):
        counts, starts = np.full(space.shape, 2), np.zeros(space.shape)
    elif isinstance(space, gym.Box):
        counts, starts = space.high.astype(float) - space.low + 1, space.low
        if counts.max() > _MAX_CLASSES:
            raise UsageError(
                f"The {name_entry('action', path)}, {space}, has too many values to choose from; "
                "use a Box of floats."
            )
    else:
        raise _unsupported("action", path, space)
    classes, firsts = (tuple(map(int, np.ravel(x))) for x in (counts, starts))
    return Choices(classes, firsts, space.shape or (), str(space.dtype))
