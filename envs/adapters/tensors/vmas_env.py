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

from seedbed.envs.adapters.base import Adapter
from seedbed.envs.adapters.gymnasium_spaces import read_spaces
from seedbed.envs.adapters.sample import Description, Sample, make_sized
from seedbed.envs.contract import Step
from seedbed.envs.errors import UsageError, unknown
from seedbed.envs.streams import env_seeds
from seedbed.envs.teams import MultiAgentSpaces, in_adapter_version, multi_agent_spaces, slots_of

SHARED_ON_GPU = "On a GPU, VMAS draws from one random stream for all runs, so they are coupled."


def scenario_factory(name: str) -> Callable[..., object]:
    import vmas

    files = Path(importlib.import_module("vmas.scenarios").__path__[0]).rglob("[!_]*.py")
    known = sorted(file.stem for file in files)
    if name not in known:
        raise unknown("VMAS scenario", name, known)
    return partial(_make, vmas.make_env, name)


def _make(
    make_env: Callable[..., object],
    name: str,
    num_envs: int,
    device: str,
    max_steps: int = 100,
    **kwargs: object,
) -> object:
    """VMAS has no time limit of its own. 100 steps is what BenchMARL gives most scenarios."""
    return make_env(name, num_envs, device, max_steps=max_steps, **kwargs)


def is_vmas(env: object) -> bool:
    library = sys.modules.get("vmas.simulator.environment")
    return library is not None and isinstance(env, library.Environment)


def _read_spaces(env: Any) -> MultiAgentSpaces:
    own = {}
    for agent in env.agents:
        obs = env.get_agent_observation_space(agent, env.scenario.observation(agent))
        action = env.get_agent_action_space(agent)
        single = SimpleNamespace(
            observation_space=_to_gymnasium(obs), action_space=_to_gymnasium(action)
        )
        own[agent.name] = read_spaces(single)
    if len(own) < len(env.agents):
        raise UsageError("The scenario's agents must have distinct names.")
    return multi_agent_spaces(own)


def _to_gymnasium(space: Any) -> gymnasium.Space:
    """VMAS still uses the spaces of the old `gym`."""
    if isinstance(space, Mapping):
        return gymnasium.spaces.Dict({key: _to_gymnasium(part) for key, part in space.items()})
    if hasattr(space, "low"):
        return gymnasium.spaces.Box(space.low, space.high)
    if hasattr(space, "nvec"):
        return gymnasium.spaces.MultiDiscrete(space.nvec)
    return gymnasium.spaces.Discrete(space.n)


class VmasEnv(Adapter):
    """One instance per run. A scenario may keep state anywhere, so none is saved."""

    spaces: MultiAgentSpaces

    @staticmethod
    def recognises(sample: Sample) -> bool:
        return is_vmas(sample.env)

    @classmethod
    def describe(cls, sample: Sample) -> Description:
        if not sample.is_resizable:
            raise UsageError(f"{sample.name} must take num_envs, and pass it on to VMAS.")
        spaces = in_adapter_version(_read_spaces(sample.env), sample.version)
        make = partial(cls, partial(make_sized, sample.factory), spaces)
        return Description(spaces, make, [] if sample.device == "cpu" else [SHARED_ON_GPU])

    def __init__(
        self,
        factory: Callable[[int, str], Any],
        spaces: MultiAgentSpaces,
        seeds: Sequence[int],
        n_envs: int,
        purpose: str,
        device: str = "cpu",
    ) -> None:
        super().__init__(spaces, seeds, n_envs, device)
        self._slots = slots_of(spaces)
        self._env_seeds = env_seeds(seeds, 1, purpose)
        self._random_states = [_seeded_random_state(seed) for seed in self._env_seeds]
        for run in range(len(seeds)):
            with self._own_random_state(run):
                env = factory(n_envs, device)
            env.dict_spaces = True
            env.terminated_truncated = True
            self._envs.append(env)
        self.watch: Callable[[Any], None] = lambda env: None  # sees each env after each step

    def reset(self) -> Step:
        for run, env in enumerate(self._envs):
            with self._own_random_state(run):
                self._observe(run, env.reset(seed=self._env_seeds[run]))
            self.watch(env)
        return self._step

    def step(self, action: Tensor) -> Step:
        self._n_steps += 1
        for run, seed in enumerate(self._run_seeds):
            try:
                with self._own_random_state(run):
                    self._advance(run, action[run].float())
            except Exception as error:
                self._add_origin(error, f"the env of seed {seed}")
                raise
        return self._step

    def _advance(self, run: int, action: Tensor) -> None:
        env = self._envs[run]
        step = self._step
        actions = {
            agent: action[:, slot.position, : slot.spaces.action_size]
            for agent, slot in self._slots.items()
        }
        obs, rewards, terminated, truncated, _ = env.step(actions)
        self.watch(env)
        self._observe(run, obs)
        step.final_obs[run] = step.obs[run]
        step.terminated[run] = terminated.view(-1, 1)
        step.truncated[run] = truncated.view(-1, 1)
        for agent, slot in self._slots.items():
            step.reward[run, :, slot.position] = rewards[agent].view(-1)
        ended = (terminated | truncated).flatten().nonzero().flatten().tolist()
        if len(ended) == env.num_envs:
            self._observe(run, env.reset())
        elif ended:
            for index in ended[:-1]:
                env.reset_at(index, return_observations=False)
            self._observe(run, env.reset_at(ended[-1]))

    def _observe(self, run: int, observations: Mapping[str, object]) -> None:
        for agent, slot in self._slots.items():
            layout = slot.spaces.observations
            for field, columns in zip(layout.fields, layout.columns(), strict=True):
                values = field.find(observations[agent])
                self._step.obs[run, :, slot.position, columns] = values.flatten(1)

    @contextmanager
    def _own_random_state(self, run: int) -> Iterator[None]:
        """VMAS keeps one set of generators for all its instances. Each run swaps its own in."""
        shared = importlib.import_module("vmas.simulator.environment").Environment.vmas_random_state
        before = shared[:]
        shared[:] = self._random_states[run]
        try:
            yield
        finally:
            self._random_states[run] = shared[:]
            shared[:] = before


def _seeded_random_state(seed: int) -> list[object]:
    """The states of torch's, NumPy's and Python's generators, in the order that VMAS has them."""
    torch_state = torch.Generator().manual_seed(seed).get_state()
    return [torch_state, np.random.RandomState(seed).get_state(), random.Random(seed).getstate()]
