"""Gymnasium wrappers around a user's env that would falsify its results.

A wrapper such as NormalizeReward is there for the learner, and the sum of its rewards says nothing
about the task. So the policy learns from what the outermost wrapper gives, while returns are summed
from the true reward, which is tapped further in.
"""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorRewardWrapper, VectorWrapper

_REWARD_NORMALIZERS = (wrappers.NormalizeReward, wrappers.vector.NormalizeReward)
_REWARD_WRAPPERS = (*_REWARD_NORMALIZERS, gymnasium.RewardWrapper, VectorRewardWrapper)
_OBSERVATION_NORMALIZERS = (wrappers.NormalizeObservation, wrappers.vector.NormalizeObservation)
_MONITORS = {"RecordEpisodeStatistics", "Monitor"}  # by name: the second is Stable-Baselines3's


def chain_of(env: Any) -> list[Any]:
    """The env's wrappers from the outside in, and then what they wrap."""
    chain = [env]
    while isinstance(chain[-1], gymnasium.Wrapper | VectorWrapper):
        chain.append(chain[-1].env)
    return chain


def layers_of(env: Any) -> list[Any]:
    """Like `chain_of`, but it goes on through a vector env into the first of its envs."""
    layers = chain_of(env)
    if isinstance(layers[-1], SyncVectorEnv):
        return layers + chain_of(layers[-1].envs[0])
    if isinstance(layers[-1], AsyncVectorEnv):  # its own envs are in other processes
        with closing(layers[-1].env_fns[0]()) as sample:
            return layers + chain_of(sample)
    return layers


def true_reward_depth(layers: Sequence[Any]) -> int:
    """The layer whose reward is the true one; 0 if that is the reward which the policy gets.

    It lies beneath every normaliser. If a monitor is down there, the reward is what that sees, as
    in CleanRL and Stable-Baselines3. Any other wrapper may well be part of the task.
    """
    normalizers = [k for k, layer in enumerate(layers) if isinstance(layer, _REWARD_NORMALIZERS)]
    depth = normalizers[-1] + 1 if normalizers else 0
    depth = next((k for k in range(depth, len(layers)) if _is_monitor(layers[k])), depth)
    return depth if any(map(_may_change_reward, layers[:depth])) else 0


def can_be_tapped(layers: Sequence[Any]) -> bool:
    """No tap reaches into an AsyncVectorEnv, but one above it may see the same reward."""
    ends = [k + 1 for k, layer in enumerate(layers) if isinstance(layer, AsyncVectorEnv)]
    reached = true_reward_depth(layers[: ends[0]] if ends else layers)
    beyond = layers[reached : true_reward_depth(layers)]
    return reached > 0 and not any(map(_may_change_reward, beyond))


class TrueReward:
    """Reads the true reward of one env or vector env, into whose wrappers it puts a tap."""

    def __init__(self, env: Any) -> None:
        self._taps: list[_Tap | _VectorTap] = []
        outer = chain_of(env)
        base = outer[-1]
        singles = base.envs if isinstance(base, SyncVectorEnv) else []
        depth = true_reward_depth(outer + (chain_of(singles[0]) if singles else []))
        if depth < len(outer):
            self._tap_beneath(outer[depth - 1])
            return
        for index, single in enumerate(singles):
            # The chains may differ, as where only the first env is filmed.
            inner = chain_of(single)
            depth = true_reward_depth(outer + inner) - len(outer)
            if depth > 0:
                self._tap_beneath(inner[depth - 1])
            else:
                singles[index] = tap = _Tap(single)
                self._taps.append(tap)

    def take(self) -> np.ndarray:
        """[env]: what has been paid since the last call, over however many inner steps."""
        paid = np.array([tap.paid for tap in self._taps]).ravel()
        for tap in self._taps:
            tap.paid = 0.0
        return paid

    def _tap_beneath(self, wrapper: Any) -> None:
        kind = _VectorTap if isinstance(wrapper, VectorWrapper) else _Tap
        wrapper.env = kind(wrapper.env)
        self._taps.append(wrapper.env)


class _Tap(gymnasium.Wrapper):
    paid: Any = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.paid += np.asarray(result[1], float).sum()
        return result


class _VectorTap(VectorWrapper):
    paid: Any = 0.0

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self.paid = self.paid + np.ravel(result[1])  # a copy, as ClipReward works in place
        return result


def wrapper_notes(layers: Sequence[Any], is_tapped: bool) -> list[str]:
    """What the wrappers mean for the returns and for the saved policy."""
    notes = []
    depth = true_reward_depth(layers)
    if is_tapped:
        above = _names([layer for layer in layers[:depth] if _may_change_reward(layer)])
        notes.append(
            f"The policy learns from the reward that comes out of {above}. Logged and evaluated "
            "returns are sums of the reward beneath."
        )
    elif depth:
        changers = _names([layer for layer in layers if _may_change_reward(layer)])
        notes.append(
            f"Logged and evaluated returns are sums of the reward that comes out of {changers}, "
            "which need not be the env's own. A new run on a single env or a SyncVectorEnv would "
            "log the env's own."
        )
    changers = _names([layer for layer in layers[depth:] if isinstance(layer, _REWARD_WRAPPERS)])
    if changers and (is_tapped or not depth):
        notes.append(
            f"Logged and evaluated returns include the change that {changers} makes to the "
            "reward. For the env's own, put RecordEpisodeStatistics beneath it."
        )
    if any(isinstance(layer, _OBSERVATION_NORMALIZERS) for layer in layers):
        notes.append(
            "NormalizeObservation keeps its statistics inside each env, and they are not saved. "
            "Evaluation, films and resumed runs start from blank ones, so the evaluation return "
            "may be far too low, and the saved policy cannot act on raw observations. Remove the "
            "wrapper and set normalize_obs, whose statistics are saved with the policy."
        )
    if any(map(_ends_at_a_lost_life, layers)):
        notes.append(
            "A wrapper ends the episode at each lost life, so returns are those of a life."
        )
    return notes


def _is_monitor(layer: Any) -> bool:
    is_wrapper = isinstance(layer, gymnasium.Wrapper | VectorWrapper)
    return is_wrapper and any(kind.__name__ in _MONITORS for kind in type(layer).__mro__)


def _may_change_reward(layer: Any) -> bool:
    """Gymnasium's reward wrappers do, and so may any wrapper with a `step` from elsewhere."""
    if isinstance(layer, _REWARD_WRAPPERS):
        return True
    is_wrapper = isinstance(layer, gymnasium.Wrapper | VectorWrapper)
    return is_wrapper and not _is_monitor(layer) and not _is_gymnasiums(type(layer).step)


def _is_gymnasiums(function: Any) -> bool:
    return function.__module__.startswith("gymnasium.")


def _ends_at_a_lost_life(layer: Any) -> bool:
    if isinstance(layer, wrappers.AtariPreprocessing):
        return layer.terminal_on_life_loss
    return type(layer).__name__ == "EpisodicLifeEnv"  # Stable-Baselines3's, and CleanRL's copy


def _names(layers: Sequence[Any]) -> str:
    return " and ".join(dict.fromkeys(type(layer).__name__ for layer in layers))
