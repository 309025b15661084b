"""Score a policy on episodes that training never saw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from seedbed.agents.policy import Policy
from seedbed.agents.settings import Settings
from seedbed.envs.contract import Env
from seedbed.envs.streams import Stream


@dataclass(frozen=True)
class Evaluation:
    returns: Tensor  # [run, episode] in the env's own reward units, as the mean over agents
    capped: Tensor  # [run, episode]: true where `eval_max_steps` cut the episode off


@torch.no_grad()
def evaluate(
    policy: Policy,
    env: Env,
    settings: Settings,
    seeds: Sequence[int],
    should_stop: Callable[[], bool] = lambda: False,
) -> Evaluation | None:
    """Play one episode in each env, or return None if told to stop.

    Taking the first episodes to finish instead would favour the short ones.
    """
    step, stream = env.reset(), Stream(seeds, "evaluation actions")
    shape = step.reward.shape
    memory = policy.initial_memory(shape)
    returns = torch.zeros_like(step.reward, dtype=torch.float64)
    playing = torch.ones_like(step.terminated)
    for _ in range(settings.eval_max_steps):
        if should_stop():
            return None
        dist, memory = policy(policy.prepare(step.obs), memory, step.action_mask)
        if settings.eval_deterministic:
            action = dist.mode()
        else:
            uniform = stream.uniform(*shape[1:], policy.noise_size)
            action = dist.sample(policy.family.noise(uniform).to(returns.device))
        env.step(policy.to_env(action))
        # An observation that is not finite spoils the score as surely as a reward would.
        reward = step.reward + (step.final_obs * 0).sum(-1)
        returns += torch.where(playing, reward, 0.0)
        playing &= ~(step.terminated | step.truncated)
        if not playing.any():
            break
    env.check()
    return Evaluation(returns.mean(-1), playing.any(-1))
