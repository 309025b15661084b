"""Where an update leaves the ratios."""

from dataclasses import replace

from torch import Tensor

from seedbed.agents.algorithms.ppo import PPO as PLAIN_PPO
from seedbed.agents.algorithms.variants import bounded_po
from seedbed.agents.models.distributions import Distribution
from seedbed.agents.on_policy.batch import Batch
from seedbed.agents.on_policy.terms import Term
from seedbed.agents.ops.tensors import weighted_mean
from seedbed.agents.settings.scalars import Scalars

_LOGS = ("ratio_above", "ratio_below", "band_excess")


class Ratios(Term):
    def describe(self, batch: Batch, dist: Distribution, scalars: Scalars) -> dict[str, Tensor]:
        ratio = (dist.log_prob(batch.action) - batch.old_log_prob).exp()
        excess = ((ratio - 1).abs() - scalars.clip_range).clamp(min=0)
        return {
            "ratio_above": weighted_mean(ratio, batch.valid * (ratio > 1)),
            "ratio_below": weighted_mean(ratio, batch.valid * (ratio < 1)),
            "band_excess": weighted_mean(excess, batch.valid),
        }


PPO, BOUNDED_PO = (
    replace(x, terms=[*x.terms, Ratios], logs=_LOGS) for x in (PLAIN_PPO, bounded_po.BOUNDED_PO)
)
