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
from seedbed.envs.streams import Stream

# MuJoCo's arrays by name: qpos, qvel, and those that a task asks for. As in Gymnasium, the
# derived ones date from the integrator's last evaluation, not from the final qpos.
Body = dict[str, Tensor]

REACH = 0.2  # Reacher's target lies within this distance of the centre
REACHED = 0.1  # as a share of that: about where fingertip and target touch


@dataclass(frozen=True)
class Rules:
    start: Callable[[Stream, Tensor, int], tuple[Tensor, Tensor]]  # given qpos0 and nv
    observe: Callable[[Body], Tensor]
    pay: Callable[[Body, Tensor, Tensor], Tensor]  # given the forward speed and the action
    is_healthy: Callable[[Body], Tensor] = lambda body: torch.ones_like(body["qpos"][:, 0]) > 0
    healthy_pay: float = 0.0
    position: Callable[[Body], Tensor] = lambda body: body["qpos"][:, 0]
    needs: tuple[str, ...] = ()
    speed_limit: float | None = None  # a faster step costs 1
    has_goal: bool = False  # an episode ends only by reaching it


def _within(stream: Stream, size: int, limit: float) -> Tensor:
    return limit * (2 * stream.uniform(size) - 1)


def _uniform_start(scale: float, stream: Stream, qpos: Tensor, nv: int) -> tuple[Tensor, Tensor]:
    return qpos + _within(stream, len(qpos), scale), _within(stream, nv, scale)


def _normal_start(stream: Stream, qpos: Tensor, nv: int) -> tuple[Tensor, Tensor]:
    return qpos + _within(stream, len(qpos), 0.1), 0.1 * stream.normal(nv)


def _joints(hidden: int, top_speed: float, body: Body) -> Tensor:
    """The first coordinates say where on the floor the body is, which must not matter."""
    return torch.cat([body["qpos"][:, hidden:], body["qvel"].clamp(-top_speed, top_speed)], 1)


def _pay_for_speed(effort_cost: float, body: Body, speed: Tensor, action: Tensor) -> Tensor:
    return speed - effort_cost * action.square().sum(1)


def _hopper_is_healthy(body: Body) -> Tensor:
    qpos = body["qpos"]
    is_wild = (torch.cat([qpos[:, 2:], body["qvel"]], 1).abs() >= 100).any(1)
    return (qpos[:, 1] > 0.7) & (qpos[:, 2].abs() < 0.2) & ~is_wild


def _walker_is_healthy(body: Body) -> Tensor:
    height, angle = body["qpos"][:, 1], body["qpos"][:, 2]
    return (height > 0.8) & (height < 2) & (angle.abs() < 1)


def _ant_forces(body: Body) -> Tensor:
    return body["cfrc_ext"].clamp(-1, 1)


def _observe_ant(body: Body) -> Tensor:
    return torch.cat([_joints(2, torch.inf, body), _ant_forces(body)[:, 1:].flatten(1)], 1)


def _pay_ant(body: Body, speed: Tensor, action: Tensor) -> Tensor:
    contact_cost = 5e-4 * _ant_forces(body).square().flatten(1).sum(1)
    return _pay_for_speed(0.5, body, speed, action) - contact_cost


def _start_reacher(stream: Stream, qpos: Tensor, nv: int) -> tuple[Tensor, Tensor]:
    radius, angle = REACH * stream.uniform(1).sqrt(), _within(stream, 1, torch.pi)  # even on a disc
    joints, speeds = qpos[:2] + _within(stream, 2, 0.1), _within(stream, 2, 0.005)
    target = torch.cat([radius * angle.cos(), radius * angle.sin()], 1)
    return torch.cat([joints, target], 1), torch.cat([speeds, 0 * speeds], 1)


def _reacher_miss(body: Body) -> Tensor:
    return body["xpos"][:, 3] - body["xpos"][:, 4]  # from the target to the fingertip


def _observe_reacher(body: Body) -> Tensor:
    joints, target = body["qpos"][:, :2], body["qpos"][:, 2:]
    parts = [joints.cos(), joints.sin(), target, body["qvel"][:, :2], _reacher_miss(body)[:, :2]]
    return torch.cat(parts, 1)


def _pay_reacher(body: Body, speed: Tensor, action: Tensor) -> Tensor:
    return -_reacher_miss(body).square().sum(1).sqrt() - action.square().sum(1)


def _fingertip(body: Body) -> Tensor:
    """From the joint angles, which unlike `xpos` lets all envs step in one call."""
    upper, lower = body["qpos"][:, :1], body["qpos"][:, :1] + body["qpos"][:, 1:2]
    return torch.cat([0.1 * f(upper) + 0.11 * f(lower) for f in (torch.cos, torch.sin)], 1)


def _observe_goals(body: Body) -> Tensor:
    joints, goals = body["qpos"][:, :2], torch.cat([_fingertip(body), body["qpos"][:, 2:]], 1)
    return torch.cat([goals / REACH, joints.cos(), joints.sin(), body["qvel"][:, :2] / 10], 1)


def _goal_miss(body: Body) -> Tensor:
    return (_fingertip(body) - body["qpos"][:, 2:]).square().sum(1).sqrt() / REACH


def _goal_reacher(dense: bool, dt: float) -> Rules:
    """Forward is towards the target."""
    return Rules(
        _start_reacher,
        _observe_goals,
        lambda body, speed, action: (_goal_miss(body) < REACHED) + dense * dt * speed,
        is_healthy=lambda body: _goal_miss(body) >= REACHED,
        position=lambda body: -_goal_miss(body),
        has_goal=True,
    )


def _observe_double_pendulum(body: Body) -> Tensor:
    cart, angles, force = body["qpos"][:, :1], body["qpos"][:, 1:], body["qfrc_constraint"][:, :1]
    limited = torch.cat([body["qvel"], force], 1).clamp(-10, 10)
    return torch.cat([cart, angles.sin(), angles.cos(), limited], 1)


def _pay_double_pendulum(body: Body, speed: Tensor, action: Tensor) -> Tensor:
    tip, spin = body["site_xpos"][:, 0], body["qvel"].square()
    distance = 0.01 * tip[:, 0].square() + (tip[:, 2] - 2).square()
    return -distance - 1e-3 * spin[:, 1] - 5e-3 * spin[:, 2]


def _on_legs(is_healthy: Callable[[Body], Tensor]) -> Rules:
    start, pay = partial(_uniform_start, 5e-3), partial(_pay_for_speed, 1e-3)
    return Rules(start, partial(_joints, 1, 10.0), pay, is_healthy, healthy_pay=1.0)


_RULES = {
    "Ant-v5": Rules(
        _normal_start,
        _observe_ant,
        _pay_ant,
        is_healthy=lambda body: (body["qpos"][:, 2] >= 0.2) & (body["qpos"][:, 2] <= 1),
        healthy_pay=1.0,
        position=lambda body: body["xpos"][:, 1, 0],
        needs=("xpos", "cfrc_ext"),
    ),
    "HalfCheetah-v5": Rules(
        _normal_start, partial(_joints, 1, torch.inf), partial(_pay_for_speed, 0.1)
    ),
    "Hopper-v5": _on_legs(_hopper_is_healthy),
    "InvertedDoublePendulum-v5": Rules(
        _normal_start,
        _observe_double_pendulum,
        _pay_double_pendulum,
        is_healthy=lambda body: body["site_xpos"][:, 0, 2] > 1,
        healthy_pay=10.0,
        needs=("site_xpos", "qfrc_constraint"),
    ),
    "InvertedPendulum-v5": Rules(
        partial(_uniform_start, 0.01),
        partial(_joints, 0, torch.inf),
        lambda body, speed, action: torch.zeros_like(speed),
        is_healthy=lambda body: body["qpos"][:, 1].abs() <= 0.2,
        healthy_pay=1.0,
    ),
    "Reacher-v5": Rules(_start_reacher, _observe_reacher, _pay_reacher, needs=("xpos",)),
    "Swimmer-v5": Rules(
        partial(_uniform_start, 0.1), partial(_joints, 2, torch.inf), partial(_pay_for_speed, 1e-4)
    ),
    "Walker2d-v5": _on_legs(_walker_is_healthy),
}


def rules_of(original: Any) -> Rules:
    name, task = original.spec.id, original.unwrapped
    if name == GOAL_REACHER:
        return _goal_reacher(task.reward_type == "dense", task.dt)
    base, limit = SPEED_LIMITS.get(name, (name, None))
    return replace(_RULES[base], speed_limit=limit)
