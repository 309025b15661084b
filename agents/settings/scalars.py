"""The per-run settings of a batch as tensors, and their schedules."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from seedbed.agents.settings.core import Settings
from seedbed.agents.settings.declaring import declarations


class Scalars(nn.Module):
    """Each per-run setting is an attribute of shape [run, 1], or None if it is switched off.

    So is `progress`, the share of the rollouts that were done before this one. A setting with a
    schedule is set afresh before each rollout. A part's change to any other one lasts.
    """

    def __init__(self, runs: Sequence[Settings]) -> None:
        super().__init__()
        self._schedules: dict[str, str] = {}  # "constant" or "linear", by the setting's name
        self._lasting: list[str] = []  # those that a checkpoint holds only once they have changed
        for name, declared in declarations(type(runs[0])).items():
            if not declared.is_per_run:
                continue
            values = [[getattr(run, name)] for run in runs]
            column = None if values[0] == [None] else torch.tensor(values, dtype=torch.float32)
            self.register_buffer(name, column, persistent=declared.is_adapted)
            if declared.schedule:
                self._schedules[name] = getattr(runs[0], declared.schedule)
            elif column is not None and not declared.is_adapted:
                self._lasting.append(name)
        self.register_buffer("progress", torch.zeros(len(runs), 1), persistent=False)
        changeable = (*self._schedules, *self._lasting)
        self._given = _Copies({name: getattr(self, name) for name in changeable})

    def __getattr__(self, name: str) -> Tensor:
        return super().__getattr__(name)  # type: ignore[return-value]

    def __getitem__(self, name: str) -> Tensor | None:
        """For a setting that may be none. As an attribute, it would be typed as a tensor."""
        return self._buffers[name]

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
