"""The per-run settings of a batch as tensors, and the ways they change during training."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from seedbed.agents.settings import PER_RUN, Settings


class Scalars(nn.Module):
    """Each per-run setting is an attribute of shape [run, 1], changed only in place."""

    def __init__(self, runs: Sequence[Settings]) -> None:
        super().__init__()
        for name in PER_RUN:
            values = [[getattr(run, name)] for run in runs]
            column = None if values[0] == [None] else torch.tensor(values, dtype=torch.float32)
            # Only the KL weight depends on history; the rest follows from the settings.
            self.register_buffer(name, column, persistent=name == "kl_coef")
        schedules = {"learning_rate": runs[0].lr_schedule, "clip_range": runs[0].clip_schedule}
        self._decaying = [name for name, schedule in schedules.items() if schedule == "linear"]
        for name in self._decaying:
            self.register_buffer(f"first_{name}", getattr(self, name).clone(), persistent=False)

    def __getattr__(self, name: str) -> Tensor:
        return super().__getattr__(name)  # type: ignore[return-value]

    def schedule(self, remaining: Tensor) -> None:
        """`remaining` [run, 1] falls from 1 towards 0 over training."""
        for name in self._decaying:
            getattr(self, name).copy_(getattr(self, f"first_{name}") * remaining)

    def adapt_kl_coef(self, kl: Tensor) -> None:
        """Schulman et al. (2017), section 4. `kl` [run, 1] is measured after a whole update."""
        target = self.adaptive_kl_target
        factor = torch.where(kl > 1.5 * target, 2.0, torch.where(kl < target / 1.5, 0.5, 1.0))
        # The floor is for long calm spells: a weight that underflowed to 0 could never double.
        self.kl_coef.copy_((self.kl_coef * factor).clamp(min=1e-30))
