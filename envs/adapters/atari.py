"""Atari games, with the usual preprocessing (Mnih et al., 2015; Machado et al., 2018)."""

from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

from seedbed.envs.adapters.wrappers import chain_of
from seedbed.envs.errors import UsageError
from seedbed.envs.reading import SCREEN, TIME_LIMIT

FRAMES_PER_SECOND = 60  # of the console; ale_py's metadata says 30, whatever the frameskip
_FRAMES_PER_STEP = 4
_MAX_NOOPS = 30
_STACKED_FRAMES = 4
_RAW = "This Atari game is not preprocessed. A new run on its id alone would be."


def is_atari(env_id: str) -> bool:
    """Whether a registered id names a bare game. One with wrappers of its own does not."""
    spec = gymnasium.registry.get(env_id.rpartition(":")[2])
    if spec is None:
        return False
    return str(spec.entry_point).startswith("ale_py.") and not spec.additional_wrappers


def make_atari(spec: EnvSpec, **kwargs: Any) -> gymnasium.Env:
    """`frameskip` is the frames to a step, and `max_episode_steps` counts such steps."""
    limit = kwargs.pop("max_episode_steps", spec.max_episode_steps)
    env = _preprocessed(spec, max_episode_steps=-1, **kwargs)  # -1: no limit on the frames
    return env if limit is None else TimeLimit(env, limit)


def in_adapter_version_1(factory: "partial[Any]") -> "partial[Any]":
    """In version 1 only the ids in ALE/ were preprocessed, and the time limit counted frames."""
    if factory.func is not make_atari:
        return factory
    [spec] = factory.args
    return partial(
        _preprocessed if spec.namespace == "ALE" else gymnasium.make, spec, **factory.keywords
    )


def atari_aspects(factory: "partial[Any]") -> list[str]:
    """The aspects of `reading.py` in which adapter version 1 read this game differently."""
    if factory.func is not make_atari:
        return []
    [spec] = factory.args
    aspects = [] if spec.namespace == "ALE" else [SCREEN]
    if "max_episode_steps" in factory.keywords:
        aspects.append(TIME_LIMIT)
    return aspects


def atari_notes(factory: "partial[Any]", env: Any) -> list[str]:
    """If `env`, which came from `factory`, is a game: what seedbed has done to it."""
    if factory.func not in (make_atari, _preprocessed):
        game = chain_of(env)[-1]
        if type(game).__name__ != "AtariEnv" or env.observation_space != game.observation_space:
            return []
        return [_RAW] if len(game.observation_space.shape or ()) > 1 else []
    sticky = env.unwrapped.ale.getFloat("repeat_action_probability")
    actions = f"Actions stick with chance {sticky:.3g}." if sticky else "Actions do not stick."
    wrapper = next((x for x in chain_of(env) if isinstance(x, AtariPreprocessing)), None)
    if wrapper is None:
        return [f"This Atari game is not preprocessed, as it shows no bare screen. {actions}"]
    noops = f"up to {wrapper.noop_max}" if wrapper.noop_max else "no"
    skip = wrapper.frame_skip if wrapper.frame_skip > 1 else env.spec.kwargs["frameskip"]
    frames = skip if isinstance(skip, int) else f"{skip[0]} to {skip[1] - 1}"
    notes = [
        f"This Atari game is preprocessed: {noops} no-ops at a reset, a frameskip of {frames}, "
        f"84 x 84 in grey, and a stack of {_STACKED_FRAMES}. {actions}"
    ]
    if factory.func is _preprocessed and "max_episode_steps" in factory.keywords:
        notes.append("These runs began when max_episode_steps counted frames, and it still does.")
    return notes


def _preprocessed(spec: EnvSpec, **kwargs: Any) -> gymnasium.Env:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    # A NoFrameskip id says 1, which leaves the skipping to the preprocessing.
    own = spec.kwargs.get("frameskip", 1)
    skip = _read_frameskip(kwargs.pop("frameskip", _FRAMES_PER_STEP if own == 1 else own))
    options = spec.kwargs | kwargs
    if options.get("obs_type") == "ram" or options.get("sound_obs"):
        return gymnasium.make(spec, frameskip=skip, **kwargs)

    # Only the game itself can skip a random number of frames.
    by_wrapper = skip if isinstance(skip, int) else 1
    by_game = 1 if isinstance(skip, int) else skip
    game: Any = gymnasium.make(spec, frameskip=by_game, **kwargs)
    can_wait = game.unwrapped.get_action_meanings()[0] == "NOOP" and not options.get("continuous")
    env = AtariPreprocessing(game, noop_max=_MAX_NOOPS if can_wait else 0, frame_skip=by_wrapper)
    return FrameStackObservation(env, _STACKED_FRAMES)


def _read_frameskip(value: object) -> int | tuple[int, int]:
    if type(value) is int and value > 0:
        return value
    if isinstance(value, list | tuple) and [type(x) for x in value] == [int, int]:
        low, high = value
        if 0 < low < high:
            return low, high
    raise UsageError(
        f"frameskip must be a positive integer, or a range such as (2, 5), not {value!r}."
    )
