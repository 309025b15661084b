"""Play an env at random, and find what would silently ruin training."""

import copy
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.utils.env_checker import data_equivalence

from seedbed.envs.adapters.gymnasium_spaces import five_values, flatten_mask, mask_of
from seedbed.envs.adapters.pettingzoo_env import PettingZooEnv
from seedbed.envs.errors import UsageError
from seedbed.envs.random_play import random_actions, random_reply
from seedbed.envs.source import EnvSource
from seedbed.envs.spaces import unbatch

_N_ENVS = 4
_REPEATED_STEPS = 50


@dataclass
class Findings:
    """A problem ruins training, here or elsewhere. Each kind is reported once, where first seen."""

    problems: dict[str, str] = field(default_factory=dict)
    warnings: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what training would say of the env
    returns: list[float] = field(default_factory=list)
    n_envs: int = _N_ENVS
    steps: int = 0
    steps_per_second: float = 0.0


def check_env(source: EnvSource, factory: Callable[[], Any], steps: int) -> Findings:
    """`steps` is per env. The checks go through the adapter that training would use."""
    found = Findings(notes=list(source.notes))
    if source.one_at_a_time and source.n_envs:
        found.n_envs = source.n_envs
    elif source.n_envs:  # whole instances, so that none of their envs is dropped
        found.n_envs = source.n_envs * -(-_N_ENVS // source.n_envs)
    try:
        _play(source, steps, found)
    except UsageError as error:
        found.problems["broken interface"] = " ".join(
            [str(error), *getattr(error, "__notes__", [])]
        )
        return found
    first, again = _trace(source, found.n_envs), _trace(source, found.n_envs)
    if not np.array_equal(first, again, equal_nan=True):
        found.problems["ignored seed"] = (
            "The same seed and actions gave different episodes, so no result can be repeated. "
            "Seed one generator in reset, as Gymnasium's super().reset(seed=seed) does "
            "self.np_random, and draw only from it."
        )
    if source.backend == "gymnasium":
        with closing(factory()) as env:
            _inspect(env, source, steps, found)
    return found


def _play(source: EnvSource, steps: int, found: Findings) -> None:
    rng, seconds = np.random.default_rng(0), 0.0
    episodes: list[list[float]] = [[] for _ in range(found.n_envs)]
    with closing(source.make([0], found.n_envs, "check")) as env:
        if isinstance(env, PettingZooEnv):
            env.on_observation = partial(_check_bounds, found)
        step = env.reset()
        earned, took_part = torch.zeros_like(step.reward[0]).double(), step.terminated[0] & False
        for number in range(1, steps + 1):
            action, began = random_reply(source.spaces, step, [rng]), time.perf_counter()
            finite_start = step.obs.isfinite().all()
            env.step(action)
            seconds += time.perf_counter() - began
            finite = {"observation": finite_start & step.final_obs.isfinite().all()}
            finite["reward"] = step.reward.isfinite().all()
            if step.cost is not None:
                finite["cost"] = step.cost.isfinite().all()
            for name, is_finite in finite.items():
                if not is_finite:
                    text = f"The {name} is NaN or infinite at step {number}, which ruins a run."
                    found.problems.setdefault(f"non-finite {name}", text)
            ended = (step.terminated | step.truncated)[0]
            earned, took_part = earned + step.score[0], took_part | ended
            for index in (ended if step.over is None else step.over[0])[:, 0].nonzero().flatten():
                episodes[index].append(float(earned[index][took_part[index]].mean()))
                earned[index], took_part[index] = 0, False
        env.check()
        found.notes += [note for note in env.notes() if note not in found.notes]
    # As many episodes from each env, or short ones would be over-represented.
    count = min(map(len, episodes))
    found.returns = [value for returns in episodes for value in returns[:count]]
    found.steps = steps * found.n_envs
    found.steps_per_second = found.steps / seconds
    if not count:
        found.problems["endless episode"] = (
            f"An episode had not ended after {steps:,} random steps. Without a time limit no "
            "return is ever logged; add one, or check more --steps if episodes are that long."
        )


def _trace(source: EnvSource, n_envs: int) -> np.ndarray:
    rng, rows = np.random.default_rng(0), []
    with closing(source.make([0], n_envs, "check")) as env:
        step = env.reset()
        for _ in range(_REPEATED_STEPS):
            rows.append(torch.cat([step.obs.flatten(), step.reward.flatten()]).numpy())
            env.step(random_reply(source.spaces, step, [rng]))
    return np.array(rows)


def _inspect(env: gymnasium.Env, source: EnvSource, steps: int, found: Findings) -> None:
    """What the adapter would hide: it copies observations, and does not look at their bounds."""
    spaces, rng = source.spaces, np.random.default_rng(0)
    obs, info = env.reset(seed=0)
    for number in range(steps):
        _check_bounds(found, f"After {number} steps the", env.observation_space, obs)
        mask = (
            flatten_mask(mask_of(env, obs, info, spaces), spaces.actions) if spaces.mask else None
        )
        action = unbatch(spaces.actions.to_env(random_actions(spaces, mask, 1, rng)), 0)
        held, snapshot = obs, copy.deepcopy(obs)
        obs, _, terminated, truncated, info = five_values(env.step(action))
        was_finite = np.isfinite(spaces.observations.flatten(snapshot)).all()
        if was_finite and not data_equivalence(held, snapshot, exact=True):
            found.warnings["reused array"] = (
                "The env reuses one observation array. seedbed copies it, but wrappers and other "
                "tools that keep it will see it change. Return a copy."
            )
        if terminated or truncated or not was_finite:
            obs, info = env.reset()


def _check_bounds(found: Findings, whose: str, space: Any, obs: Any) -> None:
    if "outside the space" not in found.problems and _outside(space, obs):
        shown = " ".join(str(obs).split())[:200]
        found.problems["outside the space"] = f"{whose} observation lies outside {space}: {shown}"


def _outside(space: Any, obs: Any) -> bool:
    """Like `contains`, but blind to dtype and NaN, which are no matter of bounds."""
    if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        parts = space.items() if isinstance(space, gymnasium.spaces.Dict) else enumerate(space)
        return any(_outside(part, obs[key]) for key, part in parts)
    if isinstance(space, gymnasium.spaces.Box):
        values = np.asarray(obs, space.dtype if space.dtype.kind == "f" else None)
        return bool((values < space.low).any() or (values > space.high).any())
    return not space.contains(obs)
