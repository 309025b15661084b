"""Score a policy on episodes that training never saw."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from seedbed.agents.experience.episodes import episode_signal
from seedbed.agents.experience.policy_groups import PolicyGroup, joint_action, policy_groups
from seedbed.agents.models.gru import hold
from seedbed.agents.models.policy import Policy
from seedbed.agents.settings.core import Settings
from seedbed.envs.contract import Env, Step
from seedbed.envs.streams import Stream


@dataclass(frozen=True)
class Evaluation:
    # [run, episode, agent] in the env's own reward units; 0 for an agent that took no part
    by_agent: Tensor
    took_part: Tensor
    capped: Tensor  # [run, episode]: true where `eval_max_steps` cut the episode off
    signals: dict[str, Tensor]  # [run, episode]: the cost, and whether it was a success

    @property
    def returns(self) -> Tensor:
        return self.returns_of(slice(None))

    def signal_means(self, run: int) -> dict[str, float]:
        return {f"eval_{name}": float(x[run].mean()) for name, x in self.signals.items()}

    def returns_of(self, agents: slice | list[int]) -> Tensor:
        """[run, episode]: the mean over those of the agents that took part; NaN if none did."""
        return self.by_agent[..., agents].sum(-1) / self.took_part[..., agents].sum(-1)


@torch.no_grad()
def evaluate(
    policies: Sequence[Policy],
    env: Env,
    settings: Settings,
    seeds: Sequence[int],
    should_stop: Callable[[], bool] = lambda: False,
) -> Evaluation | None:
    """Play one episode in each env, with a policy for each squad; or return None if told to stop.

    Taking the first episodes to finish instead would favour the short ones.
    """
    pairs = zip(policy_groups(env.spaces, settings), policies, strict=True)
    seats = [_Seat(squad, policy, squad.seeds(seeds)) for squad, policy in pairs]
    rounds = []
    for _ in range(env.rounds):
        if (played := _play_round(seats, env, settings, should_stop)) is None:
            return None
        rounds.append(played)
    return Evaluation(
        torch.cat([played.by_agent for played in rounds], 1),
        torch.cat([played.took_part for played in rounds], 1),
        torch.cat([played.capped for played in rounds], 1),
        {name: torch.cat([x.signals[name] for x in rounds], 1) for name in env.spaces.signals},
    )


def _play_round(
    seats: Sequence["_Seat"], env: Env, settings: Settings, should_stop: Callable[[], bool]
) -> Evaluation | None:
    step = env.reset()
    squads = [seat.squad for seat in seats]
    for seat in seats:
        seat.begin(step)
    returns = torch.zeros_like(step.reward, dtype=torch.float64)
    sums = {name: torch.zeros_like(returns) for name in env.spaces.signals}
    playing, took_part = torch.ones_like(step.terminated), torch.zeros_like(step.terminated)
    for _ in range(settings.eval_max_steps):
        if should_stop():
            return None
        took_part |= playing if step.active is None or step.over is None else playing & step.active
        env.step(joint_action(squads, [seat.act(settings.eval_deterministic) for seat in seats]))
        # An observation that is not finite spoils the score as surely as a reward would.
        reward = step.score + (step.final_obs * 0).sum(-1)
        returns += torch.where(playing, reward, 0.0)
        for name, total in sums.items():
            total += torch.where(playing, getattr(step, name), 0.0)
        ended = step.terminated | step.truncated
        took_part |= playing & ended
        playing &= ~(ended if step.over is None else step.over)
        if not playing.any():
            break
        for seat in seats:
            seat.forget(ended)
    env.check()
    signals = {name: episode_signal(name, total, took_part) for name, total in sums.items()}
    return Evaluation(returns, took_part, playing.any(-1), signals)


class _Seat:
    """A squad's policy with its memory. It changes no statistics."""

    def __init__(self, squad: PolicyGroup, policy: Policy, seeds: Sequence[int]) -> None:
        self.squad, self.policy = squad, policy
        self.stream = Stream(seeds, "evaluation actions")

    def begin(self, step: Step) -> None:
        self.step = step
        self.shape = step.reward[..., self.squad.agents].shape
        self.memory = self.policy.initial_memory(self.shape)

    def act(self, greedy: bool) -> Tensor:
        squad, policy, step = self.squad, self.policy, self.step
        obs = policy.prepare(squad.observe(step.obs))
        dist, memory = policy(obs, self.memory, squad.mask(step.action_mask))
        active = None if step.active is None else step.active[..., squad.agents]
        self.memory = hold(memory, self.memory, active)
        if greedy:
            return policy.to_env(dist.mode())
        uniform = self.stream.uniform(*self.shape[1:], policy.noise_size)
        return policy.to_env(dist.sample(policy.family.noise(uniform).to(obs.device)))

    def forget(self, ended: Tensor) -> None:
        if self.memory is not None:
            self.memory = self.memory * ~ended[..., self.squad.agents, None]
