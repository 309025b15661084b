"""Any PettingZoo env behind the batched contract: one instance per run and env."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from seedbed.envs.adapters.gymnasium_env import env_seeds
from seedbed.envs.adapters.matches import InTurns, Match, Observer, Simultaneous
from seedbed.envs.adapters.pettingzoo_spaces import in_parallel_if_possible
from seedbed.envs.contract import Env, Step
from seedbed.envs.teams import MultiAgentSpaces


class PettingZooEnv(Env):
    """PettingZoo has no interface to an env's state, so it cannot be saved."""

    spaces: MultiAgentSpaces

    def __init__(
        self,
        factory: Callable[[], Any],
        spaces: MultiAgentSpaces,
        seeds: Sequence[int],
        n_envs: int,
        purpose: str,
        device: str = "cpu",
    ) -> None:
        self.spaces, self._device, self._count = spaces, device, 0
        self._envs = [in_parallel_if_possible(factory()) for _ in range(len(seeds) * n_envs)]
        self._labels = [f"env {index} of seed {seed}" for seed in seeds for index in range(n_envs)]
        self._seeds = env_seeds(seeds, n_envs, purpose)
        step = Step.zeros(spaces, len(seeds), n_envs)
        flags = step.terminated
        self._host = replace(step, active=flags.clone(), over=flags[..., :1].clone())
        self._matches: list[Match] = []
        self.watch: Callable[[Any], None] = lambda env: None  # sees each env after each step
        self.on_observation: Observer | None = None

    def track_state(self) -> None:
        if (space := self.spaces.state) is not None:
            state = torch.zeros(*self._host.obs.shape[:2], 1, space.size)
            state = state.to(getattr(torch, space.dtype))
            self._host = replace(self._host, state=state, final_state=state.clone())

    def reset(self) -> Step:
        fields = {name: x for name, x in vars(self._host).items() if x is not None}
        self._step = replace(self._host, **{k: x.to(self._device) for k, x in fields.items()})
        arrays = {name: x.flatten(0, 1).numpy() for name, x in fields.items()}
        kind, self._matches = InTurns if self.spaces.turns else Simultaneous, []
        for index, (env, seed) in enumerate(zip(self._envs, self._seeds, strict=True)):
            row = dict.fromkeys(vars(self._host)) | {k: x[index] for k, x in arrays.items()}
            self._matches.append(match := kind(env, self.spaces, SimpleNamespace(**row)))
            match.observer = self.on_observation
            self._start(match, seed)
            self.watch(env)
        return self._publish()

    def step(self, action: Tensor) -> Step:
        self._count += 1
        actions = action.flatten(0, 1).cpu().numpy()
        for match, own, label in zip(self._matches, actions, self._labels, strict=True):
            try:
                match.step(own)
                self.watch(match.env)
                row = match.row
                # Only a time limit bootstraps from the last state, and after any other end
                # some envs cannot give one.
                has_future = not row.over[0] or (row.truncated & ~row.terminated).any()
                if row.state is not None and has_future:
                    row.final_state[:] = row.state[:] = self._state_of(match)
                if row.over[0]:
                    self._start(match, None)
            except Exception as error:
                error.add_note(f"Raised by {label}, on its step {self._count}.")
                raise
        return self._publish()

    def notes(self) -> list[str]:
        return sorted({note for match in self._matches for note in match.notes})

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def _start(self, match: Match, seed: int | None) -> None:
        match.reset(seed)
        if match.row.state is not None:
            match.row.state[:] = self._state_of(match)

    def _state_of(self, match: Match) -> Any:
        assert self.spaces.state is not None
        try:
            return self.spaces.state.flatten(match.env.state())
        except Exception as error:
            error.add_note("With critic_input=concatenated, the env's state() is not used.")
            raise

    def _publish(self) -> Step:
        for name, tensor in vars(self._step).items():
            if tensor is not getattr(self._host, name):
                tensor.copy_(getattr(self._host, name))
        return self._step
