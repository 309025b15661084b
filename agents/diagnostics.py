"""What is logged about training. All of it stays on the device until a row is read."""

import torch
from torch import Tensor, nn

from seedbed.agents.batch import Batch
from seedbed.agents.rollout import Rollout
from seedbed.agents.scan import running_sums
from seedbed.agents.tensors import weighted_mean, weighted_variance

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
)


class Episodes(nn.Module):
    """Returns and lengths of training episodes, in the env's own reward units."""

    unfinished: Tensor  # [run, env, agent, (return, length)]
    totals: Tensor  # [run, (returns, lengths, episodes)] since the last read
    idle_steps: Tensor  # [run]: steps in which no agent acted, which do not count as steps

    def __init__(self, shape: torch.Size, fused: bool) -> None:
        super().__init__()
        self.fused = fused
        self.register_buffer("unfinished", torch.zeros(*shape, 2, dtype=torch.float64))
        self.register_buffer("totals", torch.zeros(shape[0], 3, dtype=torch.float64))
        self.register_buffer("idle_steps", torch.zeros(shape[0], dtype=torch.int64))

    def add(self, rollout: Rollout) -> None:
        reward, ended = rollout.reward.double(), rollout.ended
        acted = torch.ones_like(reward)
        if rollout.active is not None:
            reward, acted, ended = (x * rollout.active for x in (reward, acted, ended))
            self.idle_steps += (~rollout.active.any(-1)).flatten(1).sum(1)
        for column, x in enumerate((reward, acted)):
            sums = running_sums(x, ended, x.new_ones(()), self.unfinished[..., column], self.fused)
            self.totals[:, column] += (sums * ended).flatten(1).sum(1)
        self.totals[:, 2] += ended.flatten(1).sum(1)

    def read(self) -> dict[str, Tensor]:
        returns, lengths, count = self.totals.clone().unbind(1)
        self.totals.zero_()
        # No episode gives 0 / 0, which is NaN and is written as an empty cell.
        return {
            "episode_return": returns / count,
            "episode_length": lengths / count,
            "episodes": count.long(),
            "idle_steps": self.idle_steps,
        }


class Updates(nn.Module):
    """Means over the minibatches of one update, each measured before its step."""

    sums: Tensor
    count: Tensor
    max_deviation: Tensor  # over every minibatch since the last read

    def __init__(self, n_runs: int) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(n_runs, len(_PER_MINIBATCH)))
        self.register_buffer("count", torch.zeros(n_runs, 1))
        self.register_buffer("max_deviation", torch.zeros(n_runs, 1))

    def watch(self, ratio: Tensor, share: Tensor, stepped: Tensor) -> None:
        """`share` [run, sample] holds the weights of a mean; `stepped` is [run, 1]."""
        deviation = ((ratio - 1).abs() * share).sum(1, keepdim=True)
        self.max_deviation.copy_(self.max_deviation.maximum(deviation * stepped))

    def add(self, share: Tensor, stepped: Tensor, **per_sample: Tensor) -> None:
        means = [(per_sample[name] * share).sum(1) for name in _PER_MINIBATCH]
        self.sums += torch.where(stepped, torch.stack(means, dim=1), 0.0)
        self.count += stepped

    def read(self) -> dict[str, Tensor]:
        row = dict(zip(_PER_MINIBATCH, (self.sums / self.count).unbind(1), strict=True))
        row["max_ratio_deviation"] = self.max_deviation.clone()
        row["gradient_steps"] = self.count.long()
        for buffer in self.buffers():
            buffer.zero_()
        return row


def approx_kl(ratio: Tensor, log_ratio: Tensor) -> Tensor:
    """An unbiased and never negative estimate of KL(old || new), per sample."""
    return ratio - 1 - log_ratio


def describe_batch(batch: Batch, ratio: Tensor, kept: Tensor) -> dict[str, Tensor]:
    """Statistics of a whole batch after its update. `kept` marks the last epoch's samples."""
    estimate, valid, kept = batch.estimate, batch.valid, kept.to(ratio.dtype)
    surrogate = ratio * estimate.advantage
    error = weighted_variance(estimate.target - estimate.value, valid)
    return {
        "explained_variance": 1 - error / weighted_variance(estimate.target, valid),
        "surrogate_variance": weighted_variance(surrogate, valid),
        "kept_surrogate_variance": weighted_variance(surrogate, kept),
        "kept_fraction": weighted_mean(kept, valid),
    }
