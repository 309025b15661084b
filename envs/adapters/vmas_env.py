"""VMAS scenarios, which step on torch tensors, behind the batched contract."""

import importlib
import random
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from seedbed.envs.adapters.gymnasium_env import env_seeds
from seedbed.envs.adapters.gymnasium_spaces import read_spaces
from seedbed.envs.contract import Env, Step
from seedbed.envs.errors import UsageError, unknown
from seedbed.envs.teams import MultiAgentSpaces, multi_agent_spaces, roles_of

SHARED_ON_GPU = "On a GPU, VMAS draws from one random stream for all runs, so they are coupled."


def scenario_factory(name: str) -> Callable[..., Any]:
    import vmas

    files = Path(importlib.import_module("vmas.scenarios").__path__[0]).rglob("[!_]*.py")
    if name not in (known := sorted(file.stem for file in files)):
        raise unknown("VMAS scenario", name, known)
    return partial(_make, vmas.make_env, name)


def _make(
    make_env: Any, name: str, num_envs: int, device: str, max_steps: int = 100, **kwargs: Any
) -> Any:
    """VMAS has no time limit of its own. 100 steps is what BenchMARL gives most scenarios."""
    return make_env(name, num_envs, device, max_steps=max_steps, **kwargs)


def is_vmas(env: Any) -> bool:
    library = sys.modules.get("vmas.simulator.environment")
    return library is not None and isinstance(env, library.Environment)


def read_vmas_team(env: Any) -> MultiAgentSpaces:
    own = {}
    for agent in env.agents:
        obs = env.get_agent_observation_space(agent, env.scenario.observation(agent))
        action = env.get_agent_action_space(agent)
        single = SimpleNamespace(observation_space=_modern(obs), action_space=_modern(action))
        own[agent.name] = read_spaces(single)
    if len(own) < len(env.agents):
        raise UsageError("The scenario's agents must have distinct names.")
    return multi_agent_spaces(own)


def _modern(space: Any) -> gymnasium.Space:
    """VMAS still uses the spaces of the old `gym`."""
    if isinstance(space, Mapping):
        return gymnasium.spaces.Dict({key: _modern(part) for key, part in space.items()})
    if hasattr(space, "low"):
        return gymnasium.spaces.Box(space.low, space.high)
    if hasattr(space, "nvec"):
        return gymnasium.spaces.MultiDiscrete(space.nvec)
    return gymnasium.spaces.Discrete(space.n)


class VmasEnv(Env):
    """One instance per run. A scenario may keep state anywhere, so none is saved."""

    spaces: MultiAgentSpaces

    def __init__(
        self,
        factory: Callable[[int, str], Any],
        spaces: MultiAgentSpaces,
        seeds: Sequence[int],
        n_envs: int,
        purpose: str,
        device: str = "cpu",
    ) -> None:
        self.spaces, self._run_seeds, self._count = spaces, seeds, 0
        self._seeds = env_seeds(seeds, 1, purpose)
        self._streams = [_first_streams(seed) for seed in self._seeds]
        self._envs = []
        for run in range(len(seeds)):
            with self._own_streams(run):
                self._envs.append(env := factory(n_envs, device))
            env.dict_spaces, env.terminated_truncated = True, True
        self._seats = {
            agent: (place.start + member, group.spaces)
            for group, place in roles_of(spaces)
            for member, agent in enumerate(group.agents)
        }
        self._step = Step.zeros(spaces, len(seeds), n_envs, device)
        self.watch: Callable[[Any], None] = lambda env: None  # sees each env after each step

    def reset(self) -> Step:
        for run, env in enumerate(self._envs):
            with self._own_streams(run):
                self._see(run, env.reset(seed=self._seeds[run]))
            self.watch(env)
        return self._step

    def step(self, action: Tensor) -> Step:
        self._count += 1
        for run, env in enumerate(self._envs):
            try:
                with self._own_streams(run):
                    self._advance(run, env, action[run].float())
            except Exception as error:
                seed = self._run_seeds[run]
                error.add_note(f"Raised by the env of seed {seed}, on its step {self._count}.")
                raise
        return self._step

    def _advance(self, run: int, env: Any, action: Tensor) -> None:
        step, seats = self._step, self._seats.items()
        actions = {agent: action[:, seat, : own.action_size] for agent, (seat, own) in seats}
        obs, rewards, terminated, truncated, _ = env.step(actions)
        self.watch(env)
        self._see(run, obs)
        step.final_obs[run] = step.obs[run]
        step.terminated[run], step.truncated[run] = terminated.view(-1, 1), truncated.view(-1, 1)
        for agent, (seat, _) in seats:
            step.reward[run, :, seat] = rewards[agent].view(-1)
        ended = (terminated | truncated).flatten().nonzero().flatten().tolist()
        if len(ended) == env.num_envs:
            self._see(run, env.reset())
        elif ended:
            for index in ended[:-1]:
                env.reset_at(index, return_observations=False)
            self._see(run, env.reset_at(ended[-1]))

    def _see(self, run: int, observations: Mapping[str, Any]) -> None:
        for agent, (seat, own) in self._seats.items():
            for field, columns in zip(
                own.observations.fields, own.observations.columns(), strict=True
            ):
                self._step.obs[run, :, seat, columns] = field.find(observations[agent]).flatten(1)

    @contextmanager
    def _own_streams(self, run: int) -> Iterator[None]:
        """VMAS keeps one set of generators for all its instances. Each run swaps its own in."""
        shared = importlib.import_module("vmas.simulator.environment").Environment.vmas_random_state
        before, shared[:] = shared[:], self._streams[run]
        try:
            yield
        finally:
            self._streams[run], shared[:] = shared[:], before


def _first_streams(seed: int) -> list[Any]:
    torch_state = torch.Generator().manual_seed(seed).get_state()
    return [torch_state, np.random.RandomState(seed).get_state(), random.Random(seed).getstate()]
