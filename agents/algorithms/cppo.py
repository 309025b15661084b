"""Contrastive PPO's estimator (Osman et al., 2026). It never reads the reward.

Q(o, a, g) is minus the distance between an embedding phi of the observation and action and an
embedding psi of the goal. InfoNCE trains both to tell the goals that a step really led to from
those of other steps. The advantage is Q of the real target, less its mean over the policy.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.models.distributions import Categorical
from seedbed.agents.models.encoders import Features
from seedbed.agents.models.mlp import MLP
from seedbed.agents.models.policy import Policy
from seedbed.agents.on_policy.batch import Batch, Estimate
from seedbed.agents.on_policy.estimators import Estimator
from seedbed.agents.on_policy.terms import Setup
from seedbed.agents.ops.hindsight import hindsight_times
from seedbed.agents.ops.info_nce import all_energies, info_nce, paired_energy
from seedbed.agents.ops.scalars import Scalars
from seedbed.agents.ops.tensors import weighted_mean, weighted_variance
from seedbed.envs.errors import UsageError
from seedbed.envs.spaces import ACHIEVED, DESIRED, Spaces
from seedbed.envs.streams import Stream
from seedbed.envs.teams import roles_of

LOGS = ("contrastive_accuracy",)
_ACCURACY_SAMPLES = 256


def require_goals(spaces: Spaces) -> None:
    for group, _ in roles_of(spaces):
        achieved, desired = (group.spaces.observations.entry(k)[0] for k in (ACHIEVED, DESIRED))
        if not achieved.fields or not desired.fields:
            raise UsageError(
                "cppo learns from goals, and this env has none. Make its observation a Dict with "
                f"{ACHIEVED!r} (where the agent is) and {DESIRED!r} (where it should be) beside "
                "'observation', as in Gymnasium-Robotics."
            )
        if achieved != desired:
            raise UsageError(f"For cppo, {ACHIEVED!r} and {DESIRED!r} must have the same space.")
    if getattr(spaces, "turns", False):
        raise UsageError("cppo needs agents that act together, and this env takes turns.")


class ContrastiveEstimator(Estimator):
    owner: Tensor  # for each class of each choice: the choice's place in an action
    option: Tensor  # and the class's own number

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        squad, settings, seeds = setup.squad, setup.settings, setup.seeds
        self.squad, self.settings, stream = squad, settings, Stream(seeds, "critic")
        observations, actions = squad.spaces.observations, squad.spaces.actions
        goal, self.achieved = observations.entry(ACHIEVED)
        self.desired = observations.entry(DESIRED)[1]
        # What an action leads to must not depend on the target, so phi does not see it.
        self.state_features = Features(observations, settings, stream, hidden=(DESIRED,))
        self.goal_features = Features(goal, settings, stream)
        layers = (*settings.value_layers, settings.embedding_size)
        self.phi = MLP((self.state_features.size + actions.size, *layers), 1.0, settings, stream)
        self.psi = MLP((self.goal_features.size, *layers), 1.0, settings, stream)
        self.goal_stream, self.action_stream = Stream(seeds, "hindsight"), Stream(seeds, "values")

        self.n_choices = len(actions.classes)
        pairs = [(k, option) for k, count in enumerate(actions.classes) for option in range(count)]
        for name, column in zip(
            ("owner", "option"), torch.tensor(pairs).view(-1, 2).T, strict=True
        ):
            self.register_buffer(name, column.long().contiguous(), persistent=False)

    def forward(self, rollout: Rollout, policy: Policy, scalars: Scalars) -> Estimate:
        taken = self._encode(rollout.action, policy)
        q = self.q_function(self.squad.observe(rollout.history.obs), rollout.obs, policy)
        if isinstance(rollout.dist, Categorical):
            options = torch.eye(taken.shape[-1], dtype=taken.dtype, device=taken.device)
            values = torch.stack([q(option) for option in options], -1)
            advantage = (values * (taken - rollout.dist.log_probs.exp())).sum(-1)
        else:
            count = self.settings.n_action_samples
            draws = (self._encode(self._sample(rollout, policy), policy) for _ in range(count))
            advantage = q(taken) - sum(map(q, draws)) / count

        notes = {"action": taken, "goal": self._hindsight_goals(rollout, policy, scalars)}
        return Estimate(_standardized(advantage, rollout.active), notes=notes)

    def q_function(self, raw: Tensor, obs: Tensor, policy: Policy) -> Callable[[Tensor], Tensor]:
        """From encoded actions to Q for the real target. `obs` is `raw` as the policy saw it."""
        # Both kinds of goal are scaled as achieved goals are, since psi is one network.
        at_target = raw.clone()
        at_target[..., self.achieved] = raw[..., self.desired]
        target = self._embed_goal(policy.prepare(at_target)[..., self.achieved])
        state = self.state_features(obs)

        def q(action: Tensor) -> Tensor:
            phi = self.phi(torch.cat([state, action.expand(*state.shape[:-1], -1)], -1))
            return paired_energy(phi, target, self.settings.energy)

        return q

    def loss(self, batch: Batch, scalars: Scalars) -> Tensor:
        rule = (scalars.logsumexp_coef, self.settings.energy, self.settings.fused)
        phi, psi = self._embed(batch)
        return info_nce(phi, psi, batch.valid, *rule)

    def describe(self, batch: Batch, scalars: Scalars) -> dict[str, Tensor]:
        """How often a sample's own goal ranks first among 256, or ties for it."""
        n_samples = batch.valid.shape[1]
        count = min(_ACCURACY_SAMPLES, n_samples)
        # Successive samples are of different envs; the drift spreads them over time as well.
        places = torch.arange(count, device=batch.valid.device) * (n_samples // count + 1)
        some = batch.select((places % n_samples).expand(len(batch.valid), -1))
        energies = all_energies(*self._embed(some), some.valid, self.settings.energy)
        is_first = energies.diagonal(dim1=1, dim2=2) >= energies.amax(2) - 1e-5
        return {LOGS[0]: weighted_mean(is_first, some.valid)}

    def _embed(self, batch: Batch) -> tuple[Tensor, Tensor]:
        notes = batch.estimate.notes
        phi = self.phi(torch.cat([self.state_features(batch.obs), notes["action"]], -1))
        return phi, self._embed_goal(notes["goal"])

    def _embed_goal(self, goal: Tensor) -> Tensor:
        return self.psi(self.goal_features(goal))

    def _hindsight_goals(self, rollout: Rollout, policy: Policy, scalars: Scalars) -> Tensor:
        """Goals are those after a step, so that a target that was reached is in the data."""
        uniform = self.goal_stream.uniform(*rollout.reward.shape[1:])
        weights = (scalars.gamma, scalars.own_step_weight)
        times = hindsight_times(rollout.ended, uniform, *weights, self.settings.fused)
        reached = policy.prepare(rollout.final_obs)[..., self.achieved]
        return reached.gather(1, times.unsqueeze(-1).expand_as(reached))

    def _sample(self, rollout: Rollout, policy: Policy) -> Tensor:
        uniform = self.action_stream.uniform(*rollout.reward.shape[1:], policy.noise_size)
        return rollout.dist.sample(policy.family.noise(uniform))

    def _encode(self, action: Tensor, policy: Policy) -> Tensor:
        """Choices one-hot, then real numbers as the env gets them, with bounds at -1 and 1."""
        dtype = self.phi.weights.dtype
        if policy.family is Categorical:
            return (action.unsqueeze(-1) == self.option).to(dtype)
        reals = ((policy.to_env(action) - policy.centre) / policy.reach)[..., self.n_choices :]
        if not self.n_choices:
            return reals
        return torch.cat(
            [(action.index_select(-1, self.owner) == self.option).to(dtype), reals], -1
        )


def _standardized(advantage: Tensor, active: Tensor | None) -> Tensor:
    """Once over the whole rollout, and by the population's std."""
    x = advantage.flatten(1)
    valid = torch.ones_like(x) if active is None else active.flatten(1).to(x.dtype)
    std = weighted_variance(x, valid).sqrt()
    return ((x - weighted_mean(x, valid)) / (std + 1e-8)).view(advantage.shape)
