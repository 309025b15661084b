"""Envs that already step on torch tensors. docs/custom-envs.md gives the protocol."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from seedbed.envs.adapters.gymnasium_env import env_seeds
from seedbed.envs.adapters.gymnasium_spaces import five_values, mask_of
from seedbed.envs.adapters.signals import UnloggedSignals, as_numbers, final_info, reported
from seedbed.envs.contract import Env, Step
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Continuous, Discrete, Spaces, name_entry

NO_FINAL_OBS = (
    "The env gives no info['final_obs'], so a time limit bootstraps from the observation "
    "before the last step."
)
SHARED_REWARD = "The env gives one reward for all of its envs, so each is paid that same number."


def check_tensor_env(env: Any, spaces: Spaces) -> None:
    for name, value in getattr(env, "state_dict", dict)().items():
        if not isinstance(value, Tensor):
            raise UsageError(f"The env's state_dict() may hold only tensors, unlike {name!r}.")
    if not isinstance(spaces.actions, Discrete | Continuous):
        raise UsageError("A tensor env's actions must be Discrete or a Box of floats.")
    if any(field.classes for field in spaces.observations.fields):
        raise UsageError("A tensor env's observations must be a Box, or a Dict or Tuple of them.")


class TensorEnv(Env):
    """One instance per run, so that runs share no random numbers. Nothing leaves the device."""

    def __init__(
        self,
        factory: Callable[[int, str], Any],
        spaces: Spaces,
        seeds: Sequence[int],
        n_envs: int,
        purpose: str,
        device: str = "cpu",
    ) -> None:
        self.spaces, self._run_seeds = spaces, seeds
        self._envs = [factory(n_envs, device) for _ in seeds]
        self.capturable = bool(getattr(self._envs[0], "capturable", False))
        self._seeds = env_seeds(seeds, 1, purpose)
        self._step = Step.zeros(spaces, len(seeds), n_envs, device)
        self._stuck = torch.zeros(len(seeds), dtype=torch.bool, device=device)
        self.unlogged = UnloggedSignals(spaces.signals)
        self.gave_final_obs = False
        self._shares_reward = False
        self._count = 0

    def reset(self) -> Step:
        for run, env in enumerate(self._envs):
            self._see(run, *env.reset(seed=self._seeds[run]))
        return self._step

    def step(self, action: Tensor) -> Step:
        self._count += 1
        for run, env in enumerate(self._envs):
            try:
                self._advance(run, env, action[run, :, 0])
            except Exception as error:
                seed = self._run_seeds[run]
                error.add_note(f"Raised by the env of seed {seed}, on its step {self._count}.")
                raise
        return self._step

    def state_dict(self) -> dict[str, Tensor]:
        if not all(hasattr(self._envs[0], name) for name in ("state_dict", "load_state_dict")):
            return {}
        states = [env.state_dict() for env in self._envs]
        own = {f"own.{name}": torch.stack([state[name] for state in states]) for name in states[0]}
        return own | self._seen()

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        own = {k.removeprefix("own."): x for k, x in state.items() if k.startswith("own.")}
        for run, env in enumerate(self._envs):
            env.load_state_dict({name: tensor[run].clone() for name, tensor in own.items()})
        for name, tensor in self._seen().items():
            tensor.copy_(state[name])

    def check(self) -> None:
        if self.spaces.mask and self._stuck.any():
            seed = self._run_seeds[int(self._stuck.nonzero()[0])]
            raise UsageError(
                f"An action mask of seed {seed} allowed no action, by step {self._count}."
            )

    def notes(self) -> list[str]:
        return self.unlogged.notes() + ([SHARED_REWARD] if self._shares_reward else [])

    def close(self) -> None:
        for env in self._envs:
            getattr(env, "close", lambda: None)()

    def _advance(self, run: int, env: Any, action: Tensor) -> None:
        actions, step = self.spaces.actions, self._step
        if isinstance(actions, Continuous):
            action = action.to(getattr(torch, actions.dtype), copy=True).view(-1, *actions.shape)
        elif isinstance(actions, Discrete):
            action = action + actions.start
        obs, reward, terminated, truncated, info = five_values(env.step(action))
        n_envs, last = step.reward.shape[1], final_info(info)
        self.unlogged.watch(info, n_envs)
        self.unlogged.watch(last, n_envs)
        self.gave_final_obs |= "final_obs" in info
        if isinstance(reward, Tensor) and reward.numel() not in (1, n_envs):
            raise UsageError(
                f"The reward must be one number for each of {n_envs} envs, but has the shape "
                f"{tuple(reward.shape)}."
            )
        self._shares_reward |= isinstance(reward, Tensor) and reward.numel() < n_envs
        values = {"reward": reward, "terminated": terminated, "truncated": truncated}
        values |= {name: reported(info, name) for name in self.spaces.signals}
        for name, value in values.items():
            flat = value if isinstance(value, float) else torch.as_tensor(value).reshape(-1)
            getattr(step, name)[run, :, 0] = flat
        final = self._flatten(info["final_obs"]) if "final_obs" in info else step.obs[run].clone()
        self._see(run, obs, info)
        ended = (step.terminated | step.truncated)[run].unsqueeze(-1)
        step.final_obs[run] = torch.where(ended, final, step.obs[run])
        for name in self.spaces.signals:
            if (value := reported(last, name, None)) is not None:
                signal = getattr(step, name)[run]
                at_the_end = value if isinstance(value, Tensor) else torch.tensor(as_numbers(value))
                signal.copy_(torch.where(ended[..., 0], at_the_end.to(signal).view(-1, 1), signal))

    def _see(self, run: int, obs: Any, info: dict[str, Any]) -> None:
        self._step.obs[run] = self._flatten(obs)
        mask = mask_of(self._envs[run], obs, info, self.spaces)
        if self._step.action_mask is not None:
            self._step.action_mask[run, :, 0] = mask
            self._stuck[run] |= ~self._step.action_mask[run].any(-1).all()

    def _seen(self) -> dict[str, Tensor]:
        mask = self._step.action_mask
        return {"obs": self._step.obs} | ({} if mask is None else {"mask": mask})

    def _flatten(self, obs: Any) -> Tensor:
        """To [env, 1, feature]."""
        like, parts = self._step.obs, []
        n_envs = like.shape[1]
        for field in self.spaces.observations.fields:
            part = field.find(obs)
            # Axes may be merged or of length 1, but a reshape must not mix up envs or pixels.
            fitting = ((n_envs, *field.shape), (n_envs, field.size))
            is_merged = len(field.shape) == 1 and part.shape[:1] == (n_envs,)
            is_merged = is_merged and part.numel() == n_envs * field.size
            if not is_merged and _long(part.shape) not in map(_long, fitting):
                raise UsageError(
                    f"The {name_entry('observation', field.path)} of {n_envs} envs must have the "
                    f"shape {fitting[0]}, not {tuple(part.shape)}."
                )
            parts.append(part.reshape(n_envs, 1, field.size).to(like))
        return torch.cat(parts, dim=-1)


def _long(shape: Sequence[int]) -> list[int]:
    """The axes that are longer than 1."""
    return [length for length in shape if length != 1]
