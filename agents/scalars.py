"""The per-run settings of a batch as tensors, and the ways they change during training."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from seedbed.agents.settings import Settings, per_run_names
from seedbed.agents.tensors import weighted_mean


class Scalars(nn.Module):
    """Each per-run setting is an attribute of shape [run, 1], changed only in place.

    So is `progress`, the share of the rollouts that were done before this one.
    """

    def __init__(self, runs: Sequence[Settings]) -> None:
        super().__init__()
        for name in per_run_names(runs[0]):
            values = [[getattr(run, name)] for run in runs]
            column = None if values[0] == [None] else torch.tensor(values, dtype=torch.float32)
            # Only the KL weights depend on history; the rest follows from the settings.
            self.register_buffer(name, column, persistent=name in ("kl_coef", "root_kl_coef"))
        self.register_buffer("progress", torch.zeros(len(runs), 1), persistent=False)
        schedules = {"learning_rate": runs[0].lr_schedule, "clip_range": runs[0].clip_schedule}
        self._decaying = [name for name, schedule in schedules.items() if schedule == "linear"]
        for name in self._decaying:
            self.register_buffer(f"first_{name}", getattr(self, name).clone(), persistent=False)

    def __getattr__(self, name: str) -> Tensor:
        return super().__getattr__(name)  # type: ignore[return-value]

    def by_name(self) -> dict[str, Tensor | None]:
        return dict(self._buffers)

    def schedule(self, remaining: Tensor) -> None:
        """`remaining` [run, 1] falls from 1 towards 0 over training."""
        self.progress.copy_(1 - remaining)
        for name in self._decaying:
            getattr(self, name).copy_(getattr(self, f"first_{name}") * remaining)


def toward_target(measured: Tensor, target: Tensor) -> Tensor:
    """The factor for a penalty's weight: 2 if `measured` is well above target, 1/2 if below."""
    return torch.where(measured > 1.5 * target, 2.0, torch.where(measured < target / 1.5, 0.5, 1.0))


def adapt_kl_coef(kl: Tensor, valid: Tensor, scalars: Scalars) -> None:
    """Schulman et al. (2017), section 4. `kl` [run, sample] is measured after a whole update."""
    factor = toward_target(weighted_mean(kl, valid), scalars.adaptive_kl_target)
    # The floor is for long calm spells: a weight that underflowed to 0 could never double.
    scalars.kl_coef.copy_((scalars.kl_coef * factor).clamp(min=1e-30))
