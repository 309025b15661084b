"""seedbed's variants of MuJoCo tasks as Gymnasium envs.

They define the tasks, and can be rendered. Training uses their batched twins in `rules.py`.
"""

from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.envs.mujoco.reacher_v5 import ReacherEnv
from gymnasium.envs.registration import load_env_creator
from gymnasium.spaces import Box, Dict

from seedbed.envs.mujoco import GOAL_REACHER, SPEED_LIMITS
from seedbed.envs.mujoco.rules import REACH, REACHED
from seedbed.envs.native.mazes.tasks import check_reward_type
from seedbed.envs.spaces import ACHIEVED, DESIRED


class GoalReacher(ReacherEnv):
    """Reacher with its fingertip as the achieved goal. An episode ends at the target."""

    def __init__(self, reward_type: str = "dense", **kwargs: Any) -> None:
        check_reward_type(reward_type)
        super().__init__(**kwargs)
        self.reward_type = reward_type
        sizes = {ACHIEVED: 2, DESIRED: 2, "observation": 6}
        boxes = {key: Box(-np.inf, np.inf, (size,), np.float64) for key, size in sizes.items()}
        self.observation_space = Dict(boxes)  # type: ignore[arg-type]

    def step(self, action: np.ndarray) -> Any:
        before = _miss(self._get_obs())
        self.do_simulation(action, self.frame_skip)
        obs = self._get_obs()
        after = _miss(obs)
        arrives = bool(after < REACHED)
        reward = float(arrives)
        if self.reward_type == "dense":
            reward += before - after
        return obs, reward, arrives, False, {"is_success": arrives}

    def _get_obs(self) -> dict[str, np.ndarray]:
        """Goals are in units of the target's furthest distance from the centre."""
        mujoco.mj_kinematics(self.model, self.data)  # a step leaves the bodies a little behind
        angles = self.data.qpos[:2]
        speeds = self.data.qvel[:2]
        return {
            ACHIEVED: self.get_body_com("fingertip")[:2] / REACH,
            DESIRED: self.get_body_com("target")[:2] / REACH,
            "observation": np.concatenate([np.cos(angles), np.sin(angles), speeds / 10]),
        }


class SpeedLimit(gymnasium.Wrapper):
    """A step costs 1 if it is faster than the limit."""

    def __init__(self, env: gymnasium.Env, limit: float) -> None:
        super().__init__(env)
        self.limit = limit

    def step(self, action: np.ndarray) -> Any:
        *results, info = self.env.step(action)
        return *results, info | {"cost": float(info["x_velocity"] > self.limit)}


def register_envs() -> None:
    gymnasium.register(GOAL_REACHER, f"{__name__}:GoalReacher", max_episode_steps=50)
    for name, (base, limit) in SPEED_LIMITS.items():
        kwargs = {"base": base, "limit": limit}
        gymnasium.register(name, f"{__name__}:_limited", max_episode_steps=1000, kwargs=kwargs)


def _limited(base: str, limit: float, **kwargs: object) -> gymnasium.Env:
    make: Any = load_env_creator(str(gymnasium.spec(base).entry_point))
    return SpeedLimit(make(**kwargs), limit)


def _miss(obs: dict[str, np.ndarray]) -> float:
    return float(np.linalg.norm(obs[ACHIEVED] - obs[DESIRED]))
