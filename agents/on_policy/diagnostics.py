"""What is logged about training. All of it stays on the device until a row is read."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from seedbed.agents.experience.rollout import Rollout
from seedbed.agents.on_policy.batch import Batch, Estimate
from seedbed.agents.ops.tensors import total, weighted_mean, weighted_variance
from seedbed.agents.settings.core import Settings
from seedbed.envs.spaces import Spaces
from seedbed.envs.teams import sides_of

_PER_MINIBATCH = (
    "policy_loss",
    "value_loss",
    "entropy",
    "approx_kl",
    "clip_fraction",
    "ratio_deviation",
    "grad_norm",
)
COLUMNS = (
    *("episode_return", "episode_length", "episodes"),
    *_PER_MINIBATCH,
    *("max_ratio_deviation", "gradient_steps", "explained_variance"),
    *("surrogate_variance", "kept_surrogate_variance", "kept_fraction"),
    *("learning_rate", "clip_range", "kl_coef", "clipped_actions", "nan_resets"),
    *("update_kl", "data_to_divergence"),
)


def columns_of(spaces: Spaces, own: Sequence[str] = ()) -> tuple[str, ...]:
    """`own` are those that the algorithm adds."""
    by_side = [f"episode_return_{side}" for side in sides_of(spaces)]
    signals = [f"episode_{name}" for name in spaces.signals]
    return (*COLUMNS, *by_side, *getattr(spaces, "measures", ()), *signals, *own)


class Updates(nn.Module):
    """Means over the minibatches of one update, each measured before its step."""

    sums: Tensor
    own_sums: Tensor
    count: Tensor
    max_deviation: Tensor  # over every minibatch since the last read

    def __init__(self, n_runs: int, own: Sequence[str]) -> None:
        super().__init__()
        self.own = own  # the algorithm's columns, of which its terms may give some
        self.register_buffer("sums", torch.zeros(n_runs, len(_PER_MINIBATCH)))
        self.register_buffer("own_sums", torch.zeros(n_runs, len(own)), persistent=False)
        self.register_buffer("count", torch.zeros(n_runs, 1))
        self.register_buffer("max_deviation", torch.zeros(n_runs, 1))

    def watch(self, deviation: Tensor, stepped: Tensor) -> None:
        self.max_deviation.copy_(self.max_deviation.maximum(deviation * stepped))

    def add(self, means: Mapping[str, Tensor], stepped: Tensor) -> None:
        """All are [run, 1]."""
        for sums, names in ((self.sums, _PER_MINIBATCH), (self.own_sums, self.own)):
            if names:
                columns = [means[n] if n in means else self.count * torch.nan for n in names]
                sums += torch.where(stepped, torch.cat(columns, dim=1), 0.0)
        self.count += stepped

    def read(self) -> dict[str, Tensor]:
        means = torch.cat([self.sums, self.own_sums], 1) / self.count
        row = dict(zip((*_PER_MINIBATCH, *self.own), means.unbind(1), strict=True))
        row["max_ratio_deviation"] = self.max_deviation.clone()
        row["gradient_steps"] = self.count.long()
        for buffer in self.buffers():
            buffer.zero_()
        return row


class ObservationClipping(nn.Module):
    """Notices a standardised observation that has met `clip_obs`."""

    happened: Tensor  # [run]

    def __init__(self, n_runs: int, settings: Settings) -> None:
        super().__init__()
        self.limit = settings.clip_obs if settings.normalize_obs else None
        self.register_buffer("happened", torch.zeros(n_runs, dtype=torch.bool), persistent=False)

    def watch(self, rollout: Rollout, estimate: Estimate) -> None:
        for obs in (rollout.obs, estimate.critic_obs):
            if self.limit is not None and obs is not None:
                clipped = obs.abs() >= self.limit
                if rollout.active is not None:
                    clipped &= rollout.active.unsqueeze(-1)
                self.happened |= clipped.flatten(1).any(1)

    def notes(self) -> list[str]:
        if not self.happened.any():
            return []
        return [
            f"Some observations lay over {self.limit:g} standard deviations from their mean, and "
            "were clipped. If such rare values matter, raise --clip-obs."
        ]


def pool(rows: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """The diagnostics of several learners as one row: the largest of a maximum, else the mean."""
    stacks = {name: torch.stack([row[name] for row in rows]).double() for name in rows[0]}
    return {k: x.amax(0) if k.startswith("max_") else x.nanmean(0) for k, x in stacks.items()}


def approx_kl(ratio: Tensor, log_ratio: Tensor) -> Tensor:
    """An unbiased and never negative estimate of KL(old || new), per sample."""
    return ratio - 1 - log_ratio


def describe_batch(batch: Batch, ratio: Tensor, kl: Tensor, kept: Tensor) -> dict[str, Tensor]:
    """Statistics of a whole batch after its update. `kept` marks the last epoch's samples."""
    estimate, valid, kept = batch.estimate, batch.valid, kept.to(ratio.dtype)
    surrogate = ratio * estimate.advantage
    explained = torch.full_like(valid[:, :1], torch.nan)
    if estimate.value is not None and estimate.target is not None:
        error = weighted_variance(estimate.target - estimate.value, valid)
        explained = 1 - error / weighted_variance(estimate.target, valid)
    update_kl = weighted_mean(kl, valid)
    return {
        "update_kl": update_kl,
        "data_to_divergence": total(valid) / update_kl,
        "explained_variance": explained,
        "surrogate_variance": weighted_variance(surrogate, valid),
        "kept_surrogate_variance": weighted_variance(surrogate, kept),
        "kept_fraction": weighted_mean(kept, valid),
    }
