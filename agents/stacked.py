"""An ordinary `torch.nn.Module` for each run, with the parameters stacked along a run axis."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from seedbed.envs.errors import UsageError
from seedbed.envs.streams import Stream

Network = Callable[[int, int], nn.Module]  # from the sizes of its input and its output


class _Vmap:
    works = True


class Stacked(nn.Module):
    """From [run, ..., input] to [run, ..., output]. The module itself sees [sample, input]."""

    def __init__(
        self, make: Callable[[], nn.Module], stream: Stream, n_outputs: int | None = None
    ) -> None:
        super().__init__()
        self.n_outputs, copies = n_outputs, []
        for seed in stream.integers(1).flatten().tolist():
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                copies.append(make())
        if not isinstance(first := copies[0], nn.Module):
            raise UsageError(f"A network must be a torch.nn.Module, not a {type(first).__name__}.")
        _check_attributes(copies)
        self._template = (first.train(),)  # in a tuple, so that it is neither trained nor saved
        self._names: dict[str, str] = {}
        for name, own in (*first.named_parameters(), *first.named_buffers()):
            is_parameter = isinstance(own, nn.Parameter)
            getter = nn.Module.get_parameter if is_parameter else nn.Module.get_buffer
            stacked = torch.stack([getter(copy, name).detach() for copy in copies])
            self._names[name] = flat = "own_" + name.replace(".", "__")
            if is_parameter:
                self.register_parameter(flat, nn.Parameter(stacked, own.requires_grad))
            else:
                self.register_buffer(flat, stacked)
        self._vmap = _Vmap()

    def forward(self, x: Tensor) -> Tensor:
        module, rows = self._template[0].train(self.training), x.flatten(1, -2)
        state = {name: getattr(self, flat) for name, flat in self._names.items()}

        def one_run(own: dict[str, Tensor], samples: Tensor) -> Tensor:
            after = dict(own)
            output = functional_call(module, after, (samples,))
            for name, tensor in own.items():
                if after[name] is not tensor:  # as in `self.mean = 0.9 * self.mean + ...`
                    tensor.copy_(after[name].detach())
            if self.n_outputs and output.numel() != samples.shape[0] * self.n_outputs:
                raise UsageError(
                    f"The network was made for {self.n_outputs} outputs, but gave the shape "
                    f"{list(output.shape)} for {len(samples)} samples."
                )
            return output

        if self._vmap.works and len(x) > 1:
            try:
                return _like(x, vmap(one_run, randomness="different")(state, rows))
            except RuntimeError:
                self._vmap.works = False  # it has no rule for some layers. A real fault comes again
        states = ({name: tensor[run] for name, tensor in state.items()} for run in range(len(x)))
        return _like(x, torch.stack([one_run(*pair) for pair in zip(states, rows, strict=True)]))


def _check_attributes(copies: list[nn.Module]) -> None:
    """All runs share the first copy's plain attributes, so a random one would tie them together."""
    for first, other in zip(copies[0].modules(), copies[-1].modules(), strict=False):
        for name, value in vars(first).items():
            if isinstance(value, Tensor) and not _are_equal(value, vars(other).get(name)):
                raise UsageError(
                    f"The tensor {name} of {type(first).__name__} differs from run to run, but is "
                    "neither a parameter nor a buffer, so it would not be saved or kept apart. "
                    f"Use self.register_buffer({name!r}, ...)."
                )


def _are_equal(first: Tensor, other: object) -> bool:
    return isinstance(other, Tensor) and torch.equal(first.nan_to_num(), other.nan_to_num())


def _like(x: Tensor, y: Tensor) -> Tensor:
    return y.reshape(*x.shape[:-1], -1)
