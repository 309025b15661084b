"""Each task's start, observation, reward and termination, with Gymnasium's default arguments.

They are written once, on tensors whose first axis is the env, and serve both physics backends.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from seedbed.envs.mujoco import GOAL_REACHER, SPEED_LIMITS
from seedbed.envs.mujoco.physics import Body
from seedbed.envs.streams import Stream

REACH = 0.2  # Reacher's target lies within this distance of the centre
REACHED = 0.1  # as a share of that: about where fingertip and target touch
_UPPER_ARM = 0.1  # the lengths of Reacher's two links
_FOREARM = 0.11


@dataclass(frozen=True)
class Rules:
    # (stream, the model's qpos0, nv) -> qpos [env, nq], qvel [env, nv]
    start: Callable[[Stream, Tensor, int], tuple[Tensor, Tensor]]
    observe: Callable[[Body], Tensor]  # [env, feature]
    # (body, forward speed [env], action [env, actuator]) -> [env], without `healthy_reward`
    reward: Callable[[Body, Tensor, Tensor], Tensor]
    # An episode terminates when this turns false.
    is_healthy: Callable[[Body], Tensor] = lambda body: torch.ones_like(body["qpos"][:, 0]) > 0
    healthy_reward: float = 0.0
    position: Callable[[Body], Tensor] = lambda body: body["qpos"][:, 0]  # gives the forward speed
    needs: tuple[str, ...] = ()  # the derived arrays that the functions read
    speed_limit: float | None = None  # a faster step costs 1
    has_goal: bool = False  # an episode ends only by reaching it


def _within(stream: Stream, size: int, limit: float) -> Tensor:
    """Uniform from -limit to limit: [env, size]."""
    return limit * (2 * stream.uniform(size) - 1)


def _uniform_start(scale: float, stream: Stream, qpos: Tensor, nv: int) -> tuple[Tensor, Tensor]:
    return qpos + _within(stream, len(qpos), scale), _within(stream, nv, scale)


def _normal_start(stream: Stream, qpos: Tensor, nv: int) -> tuple[Tensor, Tensor]:
    return qpos + _within(stream, len(qpos), 0.1), 0.1 * stream.normal(nv)


def _joints(hidden: int, top_speed: float, body: Body) -> Tensor:
    """The first coordinates say where on the floor the body is, which must not matter."""
    return torch.cat([body["qpos"][:, hidden:], body["qvel"].clamp(-top_speed, top_speed)], 1)


def _speed_reward(control_cost: float, body: Body, speed: Tensor, action: Tensor) -> Tensor:
    return speed - control_cost * action.square().sum(1)


def _hopper_is_healthy(body: Body) -> Tensor:
    qpos = body["qpos"]
    is_wild = (torch.cat([qpos[:, 2:], body["qvel"]], 1).abs() >= 100).any(1)
    return (qpos[:, 1] > 0.7) & (qpos[:, 2].abs() < 0.2) & ~is_wild


def _walker_is_healthy(body: Body) -> Tensor:
    height = body["qpos"][:, 1]
    angle = body["qpos"][:, 2]
    return (height > 0.8) & (height < 2) & (angle.abs() < 1)


def _ant_forces(body: Body) -> Tensor:
    return body["cfrc_ext"].clamp(-1, 1)


def _observe_ant(body: Body) -> Tensor:
    return torch.cat([_joints(2, torch.inf, body), _ant_forces(body)[:, 1:].flatten(1)], 1)


def _ant_reward(body: Body, speed: Tensor, action: Tensor) -> Tensor:
    contact_cost = 5e-4 * _ant_forces(body).square().flatten(1).sum(1)
    return _speed_reward(0.5, body, speed, action) - contact_cost


def _start_reacher(stream: Stream, qpos: Tensor, nv: int) -> tuple[Tensor, Tensor]:
    radius = REACH * stream.uniform(1).sqrt()  # the root spreads targets evenly over the disc
    angle = _within(stream, 1, torch.pi)
    joints = qpos[:2] + _within(stream, 2, 0.1)
    speeds = _within(stream, 2, 0.005)
    target = torch.cat([radius * angle.cos(), radius * angle.sin()], 1)
    return torch.cat([joints, target], 1), torch.cat([speeds, 0 * speeds], 1)


def _reacher_miss(body: Body) -> Tensor:
    return body["xpos"][:, 3] - body["xpos"][:, 4]  # from the target to the fingertip


def _observe_reacher(body: Body) -> Tensor:
    joints = body["qpos"][:, :2]
    target = body["qpos"][:, 2:]
    parts = [joints.cos(), joints.sin(), target, body["qvel"][:, :2], _reacher_miss(body)[:, :2]]
    return torch.cat(parts, 1)


def _reacher_reward(body: Body, speed: Tensor, action: Tensor) -> Tensor:
    return -_reacher_miss(body).square().sum(1).sqrt() - action.square().sum(1)


def _fingertip(body: Body) -> Tensor:
    """From the joint angles, which unlike `xpos` lets all envs step in one call."""
    upper = body["qpos"][:, :1]
    lower = upper + body["qpos"][:, 1:2]
    x = _UPPER_ARM * upper.cos() + _FOREARM * lower.cos()
    y = _UPPER_ARM * upper.sin() + _FOREARM * lower.sin()
    return torch.cat([x, y], 1)


def _observe_goals(body: Body) -> Tensor:
    joints = body["qpos"][:, :2]
    goals = torch.cat([_fingertip(body), body["qpos"][:, 2:]], 1)
    return torch.cat([goals / REACH, joints.cos(), joints.sin(), body["qvel"][:, :2] / 10], 1)


def _goal_miss(body: Body) -> Tensor:
    return (_fingertip(body) - body["qpos"][:, 2:]).square().sum(1).sqrt() / REACH


def _goal_reacher(dense: bool, dt: float) -> Rules:
    """Forward is towards the target, so speed * dt is the distance that a step has gained."""
    progress_weight = dt if dense else 0.0
    return Rules(
        _start_reacher,
        _observe_goals,
        lambda body, speed, action: (_goal_miss(body) < REACHED) + progress_weight * speed,
        is_healthy=lambda body: _goal_miss(body) >= REACHED,
        position=lambda body: -_goal_miss(body),
        has_goal=True,
    )


def _observe_double_pendulum(body: Body) -> Tensor:
    cart = body["qpos"][:, :1]
    angles = body["qpos"][:, 1:]
    force = body["qfrc_constraint"][:, :1]
    limited = torch.cat([body["qvel"], force], 1).clamp(-10, 10)
    return torch.cat([cart, angles.sin(), angles.cos(), limited], 1)


def _double_pendulum_reward(body: Body, speed: Tensor, action: Tensor) -> Tensor:
    tip = body["site_xpos"][:, 0]
    spin = body["qvel"].square()
    distance = 0.01 * tip[:, 0].square() + (tip[:, 2] - 2).square()
    return -distance - 1e-3 * spin[:, 1] - 5e-3 * spin[:, 2]


def _on_legs(is_healthy: Callable[[Body], Tensor]) -> Rules:
    return Rules(
        start=partial(_uniform_start, 5e-3),
        observe=partial(_joints, 1, 10.0),
        reward=partial(_speed_reward, 1e-3),
        is_healthy=is_healthy,
        healthy_reward=1.0,
    )


_RULES = {
    "Ant-v5": Rules(
        _normal_start,
        _observe_ant,
        _ant_reward,
        is_healthy=lambda body: (body["qpos"][:, 2] >= 0.2) & (body["qpos"][:, 2] <= 1),
        healthy_reward=1.0,
        position=lambda body: body["xpos"][:, 1, 0],
        needs=("xpos", "cfrc_ext"),
    ),
    "HalfCheetah-v5": Rules(
        _normal_start, partial(_joints, 1, torch.inf), partial(_speed_reward, 0.1)
    ),
    "Hopper-v5": _on_legs(_hopper_is_healthy),
    "InvertedDoublePendulum-v5": Rules(
        _normal_start,
        _observe_double_pendulum,
        _double_pendulum_reward,
        is_healthy=lambda body: body["site_xpos"][:, 0, 2] > 1,
        healthy_reward=10.0,
        needs=("site_xpos", "qfrc_constraint"),
    ),
    "InvertedPendulum-v5": Rules(
        partial(_uniform_start, 0.01),
        partial(_joints, 0, torch.inf),
        lambda body, speed, action: torch.zeros_like(speed),
        is_healthy=lambda body: body["qpos"][:, 1].abs() <= 0.2,
        healthy_reward=1.0,
    ),
    "Reacher-v5": Rules(_start_reacher, _observe_reacher, _reacher_reward, needs=("xpos",)),
    "Swimmer-v5": Rules(
        partial(_uniform_start, 0.1), partial(_joints, 2, torch.inf), partial(_speed_reward, 1e-4)
    ),
    "Walker2d-v5": _on_legs(_walker_is_healthy),
}


def rules_of(original: Any) -> Rules:
    """The rules that match an instance of Gymnasium's env."""
    name = original.spec.id
    if name == GOAL_REACHER:
        task = original.unwrapped
        return _goal_reacher(task.reward_type == "dense", task.dt)
    base, limit = SPEED_LIMITS.get(name, (name, None))
    return replace(_RULES[base], speed_limit=limit)
