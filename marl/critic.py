"""The value estimator for teams: a choice of critic input, turns and death masking."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from seedbed.agents.accel.trees import copy_tensors
from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.models.policy import Policy
from seedbed.agents.on_policy.batch import Batch, Estimate
from seedbed.agents.on_policy.estimators import Rule, ValueEstimator, penalty
from seedbed.agents.on_policy.terms import Setup
from seedbed.agents.ops.normalizers import RunningMoments
from seedbed.agents.ops.scalars import Scalars
from seedbed.envs.teams import MultiAgentSpaces
from seedbed.marl.critic_inputs import CriticInput
from seedbed.marl.deaths import outlive_deaths
from seedbed.marl.turns import join_turns


class _Dead:
    """For each agent: its input when dead, the mean target of those steps, and their weight."""

    summary: tuple[Tensor, Tensor, Tensor] | None = None


class TeamEstimator(ValueEstimator):
    def __init__(self, advantages: Rule, setup: Setup) -> None:
        squad, settings = setup.squad, setup.settings
        assert isinstance(squad.whole, MultiAgentSpaces)
        inputs = CriticInput(squad, settings.critic_input)
        super().__init__(advantages, setup, inputs.observations)
        self.inputs, self.reads_state = inputs, inputs.reads_state
        self.agents, self.turns = squad.agents, squad.whole.turns
        self.moments = None
        if settings.normalize_obs and inputs.is_shared:
            self.moments = RunningMoments(setup.n_runs, inputs.observations.size)
        self.dead = _Dead()

    def forward(self, rollout: Rollout, policy: Policy, scalars: Scalars) -> Estimate:
        obs, final_obs = self._see(rollout, policy)
        history, valid, known = rollout.history, rollout.active, None
        masks_deaths = self.settings.death_masking and history.over is not None and not self.turns
        if masks_deaths and valid is not None:
            obs = self.inputs.blank(obs, valid)
            final_obs = self.inputs.blank(final_obs, self.finals(valid & ~rollout.terminated))
            rollout = outlive_deaths(rollout)

        # In a game, rewards also reach those who wait, so their scale counts every step.
        paid = replace(rollout, active=None) if self.turns else rollout
        output, steps = self.appraise(paid, obs, final_obs, scalars)
        if self.turns:
            assert valid is not None and history.next_active is not None
            next_active = history.next_active[..., self.agents]
            steps, known = join_turns(steps, valid, next_active, self.settings.fused)
            valid = valid & known
        estimate = self.conclude(output, steps, valid, scalars)
        if masks_deaths and valid is not None and estimate.target is not None:
            self._note_the_dead(obs, estimate.target, valid)
        return replace(estimate, critic_obs=None if obs is rollout.obs else obs, known=known)

    def loss(self, batch: Batch, scalars: Scalars) -> Tensor:
        loss = super().loss(batch, scalars)
        if self.dead.summary is None:
            return loss
        # Dead steps are no samples, yet returns bootstrap from their value. All of an agent's
        # look the same to the critic, so one term can stand in for them.
        obs, target, weight = self.dead.summary
        memory = obs.new_zeros(*target.shape, self.settings.memory_size or 0)
        error = self.value(obs, memory) - target
        return loss + (weight * penalty(error, scalars)).sum(1, keepdim=True)

    def _see(self, rollout: Rollout, policy: Policy) -> tuple[Tensor, Tensor]:
        if not self.inputs.is_shared:
            return rollout.obs, policy.prepare(self.finals(rollout.final_obs))
        history, limit = rollout.history, self.settings.clip_obs
        finals = map(self.finals, (history.final_obs, history.final_state))
        both = self.inputs(history.obs, history.state), self.inputs(*finals)
        if self.moments is not None:
            self.moments.update(both[0], rollout.active)
            both = self.moments.standardize(both[0]), self.moments.standardize(both[1])
            both = both[0].clamp(-limit, limit), both[1].clamp(-limit, limit)
        return both[0].to(rollout.obs.dtype), both[1].to(rollout.obs.dtype)

    def _note_the_dead(self, obs: Tensor, target: Tensor, alive: Tensor) -> None:
        dead = (~alive).flatten(1, 2).to(target.dtype)  # [run, step, agent]
        count = dead.sum(1)
        mean = (target.flatten(1, 2) * dead).sum(1) / count.clamp(min=1)
        blank = (obs * ~alive.unsqueeze(-1)).flatten(1, 2).sum(1) / count.clamp(min=1)[..., None]
        noted: Any = (blank, mean, count / (1 - dead).sum((1, 2)).clamp(min=1).unsqueeze(1))
        self.dead.summary = self.dead.summary or noted
        copy_tensors(self.dead.summary, noted)  # a replayed loss reads the first ones' memory
