"""An estimator without a critic, a sampler that skips samples, and a callback."""

from dataclasses import replace

import torch

import seedbed


class ReturnsToGo(seedbed.Estimator):
    """The discounted return, up to the end of the episode or of the rollout."""

    def forward(self, rollout, policy, scalars):
        gamma, later = scalars.gamma.view(-1, 1, 1), 0.0
        returns = torch.empty_like(rollout.reward)  # [run, time, env, agent]
        for t in reversed(range(returns.shape[1])):
            returns[:, t] = later = rollout.reward[:, t] + gamma * later * ~rollout.ended[:, t]
        return seedbed.Estimate(advantage=returns)


class SkipDrifted(seedbed.Sampler):
    """From the second epoch on, leave out the samples whose ratio has left the clip range."""

    def forward(self, batch, first_epoch, ratio, scalars):
        if not first_epoch:
            self.kept &= (ratio() - 1).abs() < scalars.clip_range
        return super().forward(batch, first_epoch, ratio, scalars)


def warn_of_collapse(row):
    if row["entropy"] < 0.01:
        print(f"Seed {row['seed']} has stopped exploring by step {row['step']}.")


NO_CRITIC = replace(
    seedbed.PPO,
    name="no-critic",
    estimator=ReturnsToGo,
    sampler=SkipDrifted,
    callback=warn_of_collapse,
)
