"""Play a policy for a film, in the original env where there is one."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, cast

import gymnasium
import numpy as np
from torch import Tensor

from seedbed.agents.experience.evaluation import evaluate
from seedbed.agents.models.policy import Policy
from seedbed.agents.saving.trained_policy import TrainedPolicy
from seedbed.envs.adapters.gymnasium_env import flatten_one, one_number
from seedbed.envs.adapters.gymnasium_spaces import five_values, flatten_mask, mask_of
from seedbed.envs.adapters.pettingzoo_env import PettingZooEnv
from seedbed.envs.adapters.pettingzoo_spaces import is_pettingzoo
from seedbed.envs.adapters.wrappers import TrueReward
from seedbed.envs.contract import Env, Step
from seedbed.envs.errors import UsageError
from seedbed.envs.native.mazes.drawing import draw
from seedbed.envs.native.mazes.tasks import MAZES, Maze, find_maze
from seedbed.envs.source import EnvSource
from seedbed.envs.spaces import Spaces
from seedbed.envs.streams import env_seeds
from seedbed.envs.teams import MultiAgentSpaces
from seedbed.experiments.after.film import Film
from seedbed.experiments.after.step_timer import StepTimer


@dataclass(frozen=True)
class Shoot:
    seed: int
    episodes: int
    max_steps: int
    deterministic: bool


@dataclass(frozen=True)
class Episode:
    score: float
    is_cut_off: bool  # by `Shoot.max_steps`


def play_alone(policy: TrainedPolicy, source: EnvSource, shoot: Shoot, film: Film) -> list[Episode]:
    spaces, episodes = source.spaces, []
    with closing(_renderable(source.factory)) as env:
        true_reward = TrueReward(env) if source.scores_true_reward else None
        timer = StepTimer(env)
        for episode_seed in env_seeds([shoot.seed], shoot.episodes, "record"):
            obs, info = env.reset(seed=episode_seed)
            state, score, has_ended = None, 0.0, False
            film.take(env)
            for _ in range(shoot.max_steps):
                flatten_one(spaces, obs)  # predict would take a batch
                mask = _mask(env, obs, info, spaces) if policy.uses_masks else None
                action, state = policy.predict(obs, state, None, shoot.deterministic, mask)
                timer.start()
                obs, reward, terminated, truncated, info = five_values(env.step(action))
                film.take(env, timer.stop())
                score += one_number(true_reward.take() if true_reward else reward)
                if has_ended := bool(terminated or truncated):
                    break
            episodes.append(Episode(score, not has_ended))
    return episodes


def _mask(env: Any, obs: Any, info: Any, spaces: Spaces) -> np.ndarray | None:
    mask = mask_of(env, obs, info, spaces)
    return None if mask is None else flatten_mask(mask, spaces.actions)


def play_batched(
    policies: Sequence[Policy], source: EnvSource, shoot: Shoot, film: Film
) -> list[Episode]:
    """For a team or a maze: an evaluation of one episode at a time, which the film watches."""
    changes: dict[str, Any] = {
        "eval_max_steps": shoot.max_steps,
        "eval_deterministic": shoot.deterministic,
    }
    settings, make, episodes = replace(policies[0].settings, **changes), source.make, []
    if source.backend == "pettingzoo":
        factory = partial(_renderable, source.factory)
        make = partial(PettingZooEnv, factory, cast(MultiAgentSpaces, source.spaces))
    elif source.name in MAZES:
        make = partial(_DrawnMaze, find_maze(source.name, source.kwargs), source.make)
    for seed in env_seeds([shoot.seed], shoot.episodes, "record"):
        env: Any = make([seed], 1, "record")
        with closing(env):
            env.watch = film.take
            played = evaluate(policies, env, settings, [seed])
        assert played
        episodes.append(Episode(float(played.returns), bool(played.capped)))
    return episodes


class _DrawnMaze(Env):
    metadata: ClassVar = {"render_fps": 8}
    watch: Callable[[Any], None]

    def __init__(self, maze: Maze, make: Callable[..., Env], *args: Any) -> None:
        self._maze, self._env = maze, make(*args)
        self.spaces, self.unwrapped = self._env.spaces, self

    def reset(self) -> Step:
        step = self._env.reset()
        return self._show(step, step.obs)

    def step(self, action: Tensor) -> Step:
        step = self._env.step(action)
        return self._show(step, step.final_obs)

    def render(self) -> np.ndarray:
        return draw(self._maze, self._obs[0, 0].numpy())

    def _show(self, step: Step, obs: Tensor) -> Step:
        self._obs = obs
        self.watch(self)
        return step


def _renderable(factory: Any) -> Any:
    try:
        inspect.signature(factory).bind(render_mode="rgb_array")
        env = factory(render_mode="rgb_array")
    except TypeError:
        env = factory() if "num_envs" not in inspect.signature(factory).parameters else None
    is_single = isinstance(env, gymnasium.Env) or is_pettingzoo(env)
    if not is_single or getattr(env, "render_mode", None) != "rgb_array":
        raise UsageError(
            "To be filmed, the env must be a single Gymnasium or PettingZoo env that takes "
            "render_mode='rgb_array'. Name such an env with --env."
        )
    return env
