"""The per-run settings of a batch as tensors, and the ways they change during training."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from seedbed.agents.ops.tensors import weighted_mean
from seedbed.agents.settings.core import Settings, per_run_names

_SCHEDULES = {"learning_rate": "lr_schedule", "clip_range": "clip_schedule"}


class Scalars(nn.Module):
    """Each per-run setting is an attribute of shape [run, 1].

    So is `progress`, the share of the rollouts that were done before this one. The two settings
    with a schedule are set afresh before each rollout. A part's change to any other one lasts.
    """

    def __init__(self, runs: Sequence[Settings]) -> None:
        super().__init__()
        self._lasting: list[str] = []  # those that a checkpoint holds only once they have changed
        for name in per_run_names(runs[0]):
            values = [[getattr(run, name)] for run in runs]
            column = None if values[0] == [None] else torch.tensor(values, dtype=torch.float32)
            is_adapted = name in ("kl_coef", "root_kl_coef")
            self.register_buffer(name, column, persistent=is_adapted)
            if column is not None and not is_adapted and name not in _SCHEDULES:
                self._lasting.append(name)
        self.register_buffer("progress", torch.zeros(len(runs), 1), persistent=False)
        self._schedules = {name: getattr(runs[0], kind) for name, kind in _SCHEDULES.items()}
        self._given = _Copies({name: getattr(self, name) for name in (*_SCHEDULES, *self._lasting)})

    def __getattr__(self, name: str) -> Tensor:
        return super().__getattr__(name)  # type: ignore[return-value]

    def by_name(self) -> dict[str, Tensor | None]:
        return dict(self._buffers)

    def schedule(self, remaining: Tensor) -> None:
        """`remaining` [run, 1] falls from 1 towards 0 over training."""
        self.progress.copy_(1 - remaining)
        for name, schedule in self._schedules.items():
            given = self._given.get_buffer(name)
            getattr(self, name).copy_(given * remaining if schedule == "linear" else given)

    def changed(self) -> dict[str, Tensor]:
        """The settings that a part has changed for good, in any run."""
        changed = filter(self._differs, self._lasting)
        return {name: getattr(self, name).expand_as(self.progress) for name in changed}

    def restore(self, changed: Mapping[str, Tensor]) -> None:
        for name in self._lasting:
            getattr(self, name).copy_(changed.get(name, self._given.get_buffer(name)))

    def notes(self) -> list[str]:
        constant = [name for name, schedule in self._schedules.items() if schedule == "constant"]
        return [
            f"A part changes {name}. Its schedule sets it afresh before each rollout, so each "
            "change lasts for one rollout, and changes do not add up."
            for name in filter(self._differs, constant)
        ]

    def _differs(self, name: str) -> bool:
        return bool((getattr(self, name) != self._given.get_buffer(name)).any())


class _Copies(nn.Module):
    """Tensors that follow their owner to another device or type, and are not saved."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.clone(), persistent=False)


def toward_target(measured: Tensor, target: Tensor) -> Tensor:
    """The factor for a penalty's weight: 2 if `measured` is well above target, 1/2 if below."""
    return torch.where(measured > 1.5 * target, 2.0, torch.where(measured < target / 1.5, 0.5, 1.0))


def adapt_kl_coef(kl: Tensor, valid: Tensor, scalars: Scalars) -> None:
    """Schulman et al. (2017), section 4. `kl` [run, sample] is measured after a whole update."""
    factor = toward_target(weighted_mean(kl, valid), scalars.adaptive_kl_target)
    # The floor is for long calm spells: a weight that underflowed to 0 could never double.
    scalars.kl_coef.copy_((scalars.kl_coef * factor).clamp(min=1e-30))
