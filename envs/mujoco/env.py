"""A MuJoCo task behind the batched contract: Gymnasium's model, a physics backend and the rules."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import torch
from torch import Tensor

from seedbed.envs.contract import Env, Step
from seedbed.envs.errors import UsageError
from seedbed.envs.mujoco.rules import rules_of
from seedbed.envs.spaces import Spaces
from seedbed.envs.streams import Stream

_BLOWN_UP = 1e6  # no joint of these bodies comes near such a speed


class MujocoEnv(Env):
    def __init__(
        self,
        factory: Callable[[], Any],
        spaces: Spaces,
        backend: str,
        seeds: Sequence[int],
        n_envs: int,
        purpose: str,
        device: str = "cpu",
    ) -> None:
        with closing(factory()) as original:
            model, frame_skip = original.unwrapped.model, original.unwrapped.frame_skip
            self._rules, self._limit = rules_of(original), original.spec.max_episode_steps
        self.spaces, self._dt = spaces, model.opt.timestep * frame_skip
        count = len(seeds) * n_envs
        self.physics = _physics(backend, model, frame_skip, count, self._rules.needs, device)
        self._qpos0 = torch.tensor(model.qpos0, device=device)

        self._step = Step.zeros(spaces, len(seeds), n_envs, device)
        self._flat = {k: x.flatten(0, 2) for k, x in vars(self._step).items() if x is not None}
        self._age = torch.zeros(count, dtype=torch.int64, device=device)
        self._position = torch.zeros_like(self.physics.body["qpos"][:, 0])
        self._ended = torch.zeros(count, dtype=torch.bool, device=device)
        self._ended_on_host = self._ended.numpy() if device == "cpu" else None
        # A stream for each env, so that one env's resets do not shift another's numbers.
        self._stream = Stream([0], purpose)
        self._stream.position = Stream(seeds, purpose).integers(n_envs).view(count, 1).to(device)
        self._control = self.physics.control.view(len(seeds), n_envs, 1, -1)
        self._judge_quickly: Callable[[], None] = self._judge

    def reset(self) -> Step:
        self._restart(torch.ones_like(self._ended))
        return self._step

    def step(self, action: Tensor) -> Step:
        self._control.copy_(action)
        self.physics.step()
        self._judge_quickly()
        if self._ended_on_host is None or self._ended_on_host.any():
            self._restart(self._ended)
        return self._step

    def state_dict(self) -> dict[str, Tensor]:
        own = {"age": self._age, "position": self._position, "stream": self._stream.position}
        state = own | self.physics.body | self.physics.saved | {"obs": self._flat["obs"]}
        return {name: x.unflatten(0, self._step.reward.shape[:2]) for name, x in state.items()}

    def check(self) -> None:
        self.physics.check()

    def use_cores(self, count: int) -> None:
        self.physics.use_cores(count)

    def accelerate(self, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
        self._judge_quickly = wrap(self._judge)

    def _judge(self) -> None:
        rules, body, out = self._rules, self.physics.body, self._flat
        position, healthy = rules.position(body), rules.is_healthy(body)
        speed = (position - self._position) / self._dt
        self._position.copy_(position)
        self._age += 1
        # A failed simulation shows as NaN, which freezes its run before it can learn from it.
        failed = self.physics.failed | (~(body["qvel"].abs() < _BLOWN_UP)).any(1)
        out["final_obs"].copy_(torch.where(failed.unsqueeze(1), torch.nan, rules.observe(body)))
        out["obs"].copy_(out["final_obs"])
        reward = rules.pay(body, speed, self.physics.control) + rules.healthy_pay * healthy
        out["reward"].copy_(torch.where(failed, 0.0, reward))
        out["terminated"].copy_(~healthy | failed)
        out["truncated"].copy_(self._age >= self._limit)
        self._ended.copy_(out["terminated"] | out["truncated"])
        if rules.speed_limit is not None:
            out["cost"].copy_(speed > rules.speed_limit)
        if rules.has_goal:
            out["success"].copy_(~healthy & ~failed)

    def _restart(self, which: Tensor) -> None:
        rules, body, rows = self._rules, self.physics.body, which.unsqueeze(1)
        before = self._stream.position.clone()
        qpos, qvel = rules.start(self._stream, self._qpos0, body["qvel"].shape[1])
        self._stream.position.copy_(torch.where(rows, self._stream.position, before))
        body["qpos"].copy_(torch.where(rows, qpos, body["qpos"]))
        body["qvel"].copy_(torch.where(rows, qvel, body["qvel"]))
        self.physics.refresh(which)
        self._age.masked_fill_(which, 0)
        self._position.copy_(rules.position(body))
        self._flat["obs"].copy_(rules.observe(body))


def _physics(
    backend: str, model: Any, frame_skip: int, count: int, needs: Sequence[str], device: str
) -> Any:
    if backend == "mujoco-warp":
        from seedbed.envs.mujoco.warp_physics import WarpPhysics

        return WarpPhysics(model, frame_skip, count, needs, device)
    if device != "cpu":
        raise UsageError("The mujoco backend runs on the CPU. On a GPU, use mujoco-warp.")
    from seedbed.envs.mujoco.cpu_physics import CpuPhysics

    return CpuPhysics(model, frame_skip, count, needs)
