"""What is logged about training. All of it stays on the device until a row is read."""

import torch
from torch import Tensor, nn

from seedbed.agents.batch import Batch
from seedbed.agents.rollout import History
from seedbed.agents.scan import running_sums
from seedbed.agents.tensors import weighted_mean, weighted_variance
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
)


def columns_of(spaces: Spaces) -> tuple[str, ...]:
    by_side = [f"episode_return_{side}" for side in sides_of(spaces)]
    return (*COLUMNS, *by_side, *getattr(spaces, "measures", ()))


class Episodes(nn.Module):
    """Returns and lengths of training episodes, in the env's own reward units.

    A team's are the means over the agents that took part.
    """

    unfinished: Tensor  # [run, env, agent, (return, length, lives)]
    totals: Tensor  # [run, side, (returns, lengths, episodes)] since the last read
    idle_steps: Tensor  # [run]: steps in which no agent acted, which do not count as steps

    def __init__(self, spaces: Spaces, shape: torch.Size, fused: bool) -> None:
        super().__init__()
        self.fused, self.turns = fused, getattr(spaces, "turns", False)
        self.sides = {"": slice(None)} | {f"_{k}": place for k, place in sides_of(spaces).items()}
        self.register_buffer("unfinished", torch.zeros(*shape, 3, dtype=torch.float64))
        self.register_buffer("totals", torch.zeros(shape[0], len(self.sides), 3).double())
        self.register_buffer("idle_steps", torch.zeros(shape[0], dtype=torch.int64))

    def add(self, history: History) -> None:
        reward, ended, active = history.reward.double(), history.ended, history.active
        acted = torch.ones_like(reward) if active is None else active.double()
        if active is not None:
            self.idle_steps += (~active.any(-1)).flatten(1).sum(1)
            if not self.turns:
                reward, ended = reward * active, ended & active
        over = ended if history.over is None else history.over.expand_as(ended)

        def so_far(column: int, x: Tensor) -> Tensor:
            return running_sums(x, over, x.new_ones(()), self.unfinished[..., column], self.fused)

        sums = so_far(0, reward), so_far(1, acted)
        counted = over if history.over is None else over & (so_far(2, ended.double()) > 0)
        for side, agents in enumerate(self.sides.values()):
            count = counted[..., agents].sum(-1)
            for column, x in enumerate(sums):
                means = (x * counted)[..., agents].sum(-1) / count.clamp(min=1)
                self.totals[:, side, column] += means.flatten(1).sum(1)
            self.totals[:, side, 2] += (count > 0).flatten(1).sum(1)

    def read(self) -> dict[str, Tensor]:
        returns, lengths, count = self.totals.clone().unbind(2)
        self.totals.zero_()
        # No episode gives 0 / 0, which is NaN and is written as an empty cell.
        means = zip(self.sides, (returns / count).unbind(1), strict=True)
        return {f"episode_return{side}": mean for side, mean in means} | {
            "episode_length": (lengths / count)[:, 0],
            "episodes": count[:, 0].long(),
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


def pool(rows: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """The diagnostics of several learners as one row: the largest of a maximum, else the mean."""
    stacks = {name: torch.stack([row[name] for row in rows]).double() for name in rows[0]}
    return {k: x.amax(0) if k.startswith("max_") else x.nanmean(0) for k, x in stacks.items()}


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
