"""BandPO and RIPO: clip bounds that are wider for an action that was improbable."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from seedbed.agents.algorithm import PPO
from seedbed.agents.on_policy.batch import Estimate
from seedbed.agents.on_policy.terms import Term
from seedbed.agents.settings.core import Setting
from seedbed.envs.errors import UsageError

_BISECTIONS, _HIGHEST = 30, 100.0  # 100 / 2^30 is below float32's precision
_DELTA = {"band_delta": Setting(0.05, "the divergence that one action may cause", least=0)}


def banded_objective(ratio: Tensor, advantage: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return torch.minimum(ratio * advantage, ratio.clamp(low, high) * advantage)


def ripo_objective(
    ratio: Tensor, advantage: Tensor, old_log_prob: Tensor, band_delta: Tensor
) -> Tensor:
    return banded_objective(ratio, advantage, *ripo_bounds(old_log_prob.exp(), band_delta))


def ripo_bounds(p: Tensor, delta: Tensor) -> tuple[Tensor, Tensor]:
    half_width = (delta / p.clamp(min=1e-30)).sqrt()
    return (1 - half_width).clamp(min=0.5), (1 + half_width).clamp(max=10)


def kl_bounds(p: Tensor, delta: Tensor) -> tuple[Tensor, Tensor]:
    """The ratios at which KL(old || new) is delta, if the other actions rescale in proportion."""
    is_certain, is_rare = p > 1 - 1e-6, p < 1e-6
    p = p.double().clamp(1e-6, 1 - 1e-6)
    # Both roots at once. `inner` always satisfies the limit, and `outer` never.
    inner = p.new_ones(2, *p.shape)
    outer = torch.stack([torch.zeros_like(p), (1 / p).clamp(max=_HIGHEST)])
    for _ in range(_BISECTIONS):
        ratio = (inner + outer) / 2
        holds = -p * ratio.log() - (1 - p) * ((1 - ratio * p) / (1 - p)).log() <= delta
        inner, outer = torch.where(holds, ratio, inner), torch.where(holds, outer, ratio)
    low, high = inner.to(delta.dtype)
    low = torch.where(is_certain, (-delta).exp(), torch.where(is_rare, 0.0, low))
    return low, torch.where(is_certain, 1.0, high)


class KlBand(Term):
    def after_estimate(self, rollout: Any, estimate: Estimate, scalars: Any) -> Estimate:
        p = rollout.dist.log_prob(rollout.action).exp()
        low, high = (x.view_as(p) for x in kl_bounds(p.flatten(1), scalars.band_delta))
        return replace(estimate, notes={**estimate.notes, "low": low, "high": high})


def require_choices(spaces: Any) -> None:
    if spaces.has_real_actions:
        raise UsageError("band-po and ripo need an action's probability, so only discrete actions.")


_BANDED = replace(PPO, settings=_DELTA, requires=require_choices)
BAND_PO = replace(_BANDED, name="band-po", objective=banded_objective, terms=[KlBand])
RIPO = replace(_BANDED, name="ripo", objective=ripo_objective)
