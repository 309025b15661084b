"""Envs that already step on torch tensors. docs/custom-envs.md gives the protocol."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
from gymnasium.vector import AutoresetMode
from torch import Tensor

from seedbed.envs.adapters.gymnasium_spaces import five_values, mask_of
from seedbed.envs.adapters.sample import Description, Sample, make_sized, size_arguments
from seedbed.envs.adapters.signals import as_numbers, final_info, reported
from seedbed.envs.adapters.single_agent import SingleAgentAdapter, run_trial
from seedbed.envs.contract import Step
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import Continuous, Discrete, Field, Spaces, name_entry
from seedbed.envs.streams import env_seeds

_OWN = "own."  # in a checkpoint, starts the name of each tensor of the env's own state
NO_FINAL_OBS = (
    "The env gives no info['final_obs'], so a time limit bootstraps from the observation "
    "before the last step."
)
SHARED_REWARD = "The env gives one reward for all of its envs, so each is paid that same number."


class TensorEnv(SingleAgentAdapter):
    """One instance per run, so that runs share no random numbers. Nothing leaves the device."""

    @staticmethod
    def recognises(sample: Sample) -> bool:
        return hasattr(sample.env, "num_envs")

    @classmethod
    def describe(cls, sample: Sample) -> Description:
        _check_protocol(sample)
        trial = run_trial(cls, sample, may_tap_reward=False)
        make = partial(cls, partial(make_sized, sample.factory), trial.spaces)
        notes = trial.notes if trial.adapter.gave_final_obs else [*trial.notes, NO_FINAL_OBS]
        takes_device = "device" in size_arguments(sample.factory, 1, "cpu")
        suits_gpu = takes_device and "device" not in sample.kwargs
        return Description(trial.spaces, make, notes, trial.reading, suits_gpu=suits_gpu)

    def __init__(
        self,
        factory: Callable[[int, str], object],
        spaces: Spaces,
        seeds: Sequence[int],
        n_envs: int,
        purpose: str,
        device: str = "cpu",
    ) -> None:
        super().__init__(spaces, seeds, n_envs, device)
        self._envs = [factory(n_envs, device) for _ in seeds]
        self._env_seeds = env_seeds(seeds, 1, purpose)
        self.capturable = bool(getattr(self._envs[0], "capturable", False))
        self.gave_final_obs = False
        self._shares_reward = False
        # By run, whether a mask has allowed no action. Reading it stalls a GPU, so `check` does.
        self._was_stuck = torch.zeros(len(seeds), dtype=torch.bool, device=device)

    def reset(self) -> Step:
        for run, env in enumerate(self._envs):
            self._observe(run, *env.reset(seed=self._env_seeds[run]))
        return self._step

    def step(self, action: Tensor) -> Step:
        self._n_steps += 1
        for run, seed in enumerate(self._run_seeds):
            try:
                self._advance(run, action[run, :, 0])
            except Exception as error:
                self._add_origin(error, f"the env of seed {seed}")
                raise
        return self._step

    def state_dict(self) -> dict[str, Tensor]:
        if not all(hasattr(self._envs[0], name) for name in ("state_dict", "load_state_dict")):
            return {}
        states = [env.state_dict() for env in self._envs]
        own = {name: torch.stack([state[name] for state in states]) for name in states[0]}
        return {f"{_OWN}{name}": tensor for name, tensor in own.items()} | self._observed()

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        own = {name.removeprefix(_OWN): x for name, x in state.items() if name.startswith(_OWN)}
        for run, env in enumerate(self._envs):
            env.load_state_dict({name: tensor[run].clone() for name, tensor in own.items()})
        for name, tensor in self._observed().items():
            tensor.copy_(state[name])

    def check(self) -> None:
        if self.spaces.mask and self._was_stuck.any():
            seed = self._run_seeds[int(self._was_stuck.nonzero()[0])]
            raise UsageError(
                f"An action mask of seed {seed} allowed no action, by step {self._n_steps}."
            )

    def notes(self) -> list[str]:
        notes = super().notes()
        if self._shares_reward:
            notes.append(SHARED_REWARD)
        return notes

    def _advance(self, run: int, action: Tensor) -> None:
        step = self._step
        result = self._envs[run].step(self._to_env(action))
        obs, reward, terminated, truncated, info = five_values(result)
        last = final_info(info)
        self.unlogged.watch(info, self._n_envs)
        self.unlogged.watch(last, self._n_envs)
        self.gave_final_obs |= "final_obs" in info
        self._check_reward(reward)
        values = {"reward": reward, "terminated": terminated, "truncated": truncated}
        values |= {name: reported(info, name) for name in self.spaces.signals}
        for name, value in values.items():
            flat = value if isinstance(value, float) else torch.as_tensor(value).reshape(-1)
            getattr(step, name)[run, :, 0] = flat

        final = self._flatten(info["final_obs"]) if "final_obs" in info else step.obs[run].clone()
        self._observe(run, obs, info)
        ended = (step.terminated | step.truncated)[run]
        step.final_obs[run] = torch.where(ended.unsqueeze(-1), final, step.obs[run])
        self._write_final_signals(run, ended, last)

    def _to_env(self, action: Tensor) -> Tensor:
        """Always a new tensor, since the env may write into it."""
        actions = self.spaces.actions
        if isinstance(actions, Discrete):
            return action + actions.start
        assert isinstance(actions, Continuous)
        return action.to(getattr(torch, actions.dtype), copy=True).view(-1, *actions.shape)

    def _check_reward(self, reward: object) -> None:
        if not isinstance(reward, Tensor):
            return
        if reward.numel() not in (1, self._n_envs):
            raise UsageError(
                f"The reward must be one number for each of {self._n_envs} envs, but has the shape "
                f"{tuple(reward.shape)}."
            )
        self._shares_reward |= reward.numel() < self._n_envs

    def _write_final_signals(self, run: int, ended: Tensor, last: Mapping[str, object]) -> None:
        """Where `ended` [env, 1], a signal comes from the old episode's last report."""
        for name in self.spaces.signals:
            value = reported(last, name, None)
            if value is not None:
                signal = getattr(self._step, name)[run]
                at_the_end = value if isinstance(value, Tensor) else torch.tensor(as_numbers(value))
                signal.copy_(torch.where(ended, at_the_end.to(signal).view(-1, 1), signal))

    def _observe(self, run: int, obs: object, info: Mapping[str, object]) -> None:
        self._step.obs[run] = self._flatten(obs)
        mask = mask_of(self._envs[run], obs, info, self.spaces)
        if self._step.action_mask is not None:
            self._step.action_mask[run, :, 0] = mask
            self._was_stuck[run] |= ~self._step.action_mask[run].any(-1).all()

    def _observed(self) -> dict[str, Tensor]:
        """What the next action is chosen from, by its names in a checkpoint."""
        observed = {"obs": self._step.obs}
        if self._step.action_mask is not None:
            observed["mask"] = self._step.action_mask
        return observed

    def _flatten(self, obs: object) -> Tensor:
        """To [env, 1, feature]."""
        parts = []
        for field in self.spaces.observations.fields:
            part = field.find(obs)
            _check_shape(part, field, self._n_envs)
            parts.append(part.reshape(self._n_envs, 1, field.size).to(self._step.obs))
        return torch.cat(parts, dim=-1)


def _check_protocol(sample: Sample) -> None:
    env = sample.env
    first = sample.first_reset
    resets_late = getattr(env, "metadata", {}).get("autoreset_mode") == AutoresetMode.NEXT_STEP
    if not first.is_on_torch or not sample.is_resizable or resets_late:
        raise UsageError(
            f"{sample.name} is neither a Gymnasium vector env on NumPy arrays nor a tensor env, "
            "which takes num_envs, returns torch tensors and resets in the step that ends an "
            "episode."
        )
    state = env.state_dict() if hasattr(env, "state_dict") else {}
    for name, value in state.items():
        if not isinstance(value, Tensor):
            raise UsageError(f"The env's state_dict() may hold only tensors, unlike {name!r}.")
    if not isinstance(first.spaces.actions, Discrete | Continuous):
        raise UsageError("A tensor env's actions must be Discrete or a Box of floats.")
    if any(field.classes for field in first.spaces.observations.fields):
        raise UsageError("A tensor env's observations must be a Box, or a Dict or Tuple of them.")


def _check_shape(part: Tensor, field: Field, n_envs: int) -> None:
    """Axes may be merged or of length 1, but a reshape must not mix up envs or pixels."""
    is_vector_by_env = len(field.shape) == 1 and part.shape[:1] == (n_envs,)
    if is_vector_by_env and part.numel() == n_envs * field.size:
        return
    expected = (n_envs, *field.shape)
    flattened = (n_envs, field.size)
    if _squeezed(part.shape) not in (_squeezed(expected), _squeezed(flattened)):
        raise UsageError(
            f"The {name_entry('observation', field.path)} of {n_envs} envs must have the "
            f"shape {expected}, not {tuple(part.shape)}."
        )


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]
