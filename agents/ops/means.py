"""Logged means of an update. They stay on the device until a row is read."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn


class MinibatchMeans(nn.Module):
    """Means over the minibatches of one update, each measured before its step.

    Args:
        names: The values that the learner gives.
        own: The algorithm's further columns, of which its parts may give some.
    """

    sums: Tensor  # [run, name]
    own_sums: Tensor
    count: Tensor  # [run, 1]

    def __init__(self, n_runs: int, names: Sequence[str], own: Sequence[str] = ()) -> None:
        super().__init__()
        self.names = names
        self.own = own
        self.register_buffer("sums", torch.zeros(n_runs, len(names)))
        self.register_buffer("own_sums", torch.zeros(n_runs, len(own)), persistent=False)
        self.register_buffer("count", torch.zeros(n_runs, 1))

    def add(self, means: Mapping[str, Tensor], stepped: Tensor) -> None:
        """All are [run, 1]. A run that has not `stepped` adds nothing."""
        for sums, names in ((self.sums, self.names), (self.own_sums, self.own)):
            if names:
                columns = [means[n] if n in means else self.count * torch.nan for n in names]
                sums += torch.where(stepped, torch.cat(columns, dim=1), 0.0)
        self.count += stepped

    def read(self) -> dict[str, Tensor]:
        """The means and `gradient_steps`, each with a value per run. Then it starts again."""
        means = torch.cat([self.sums, self.own_sums], 1) / self.count
        row = dict(zip((*self.names, *self.own), means.unbind(1), strict=True))
        row["gradient_steps"] = self.count.long()
        for buffer in self.buffers():
            buffer.zero_()
        return row
