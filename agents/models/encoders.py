"""From the observation vector to the features that an MLP reads."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from seedbed.agents.accel.kernels import has_kernel
from seedbed.agents.models.mlp import orthogonal
from seedbed.agents.settings.core import Settings
from seedbed.envs.errors import UsageError, unknown
from seedbed.envs.spaces import Field, Observations, has_channels_last, image_sides
from seedbed.envs.streams import Stream


class _Layer(NamedTuple):
    channels: int
    kernel: int
    stride: int


_FOR_SCREENS = (_Layer(32, 8, 4), _Layer(64, 4, 2), _Layer(64, 3, 1))  # Mnih et al. (2015)
_FOR_GRIDS = (_Layer(16, 3, 1),)  # Young and Tian (2019)
_SMALLEST_SCREEN = 36


class ConvNet(nn.Module):
    """One convolutional network per run.

    A stack of frames is one image, with the channels of all its frames.
    """

    def __init__(self, shape: tuple[int, ...], stream: Stream) -> None:
        super().__init__()
        self.shape = (*shape, 1) if len(shape) == 2 else shape
        self.channels_last = has_channels_last(shape)
        sides = list(image_sides(shape))
        depth = math.prod(shape) // math.prod(sides)
        layers = _FOR_SCREENS if min(sides) >= _SMALLEST_SCREEN else _FOR_GRIDS
        self.strides = [layer.stride for layer in layers]
        self.kernels = nn.ParameterList()
        self.biases = nn.ParameterList()
        for channels, kernel, stride in layers:
            matrix = math.sqrt(2) * orthogonal(stream.normal(channels, depth * kernel**2))
            self.kernels.append(
                matrix.float().reshape(-1, channels, depth, kernel, kernel).contiguous()
            )
            self.biases.append(torch.zeros(len(matrix), channels))
            sides = [(side - kernel) // stride + 1 for side in sides]
            depth = channels
        self.size = depth * math.prod(sides)

    def forward(self, pixels: Tensor) -> Tensor:
        """[run, ..., pixel] to [run, ..., feature]."""
        x = pixels.flatten(1, -2).unflatten(-1, self.shape)
        x = x.movedim(-1, -3) if self.channels_last else x
        x = x.flatten(2, -3)  # [run, sample, channel, height, width]
        for kernels, biases, stride in zip(self.kernels, self.biases, self.strides, strict=True):
            x = convolve(x, kernels, biases, stride)
        return x.reshape(*pixels.shape[:-1], self.size)


@has_kernel
def convolve(images: Tensor, kernels: Tensor, biases: Tensor, stride: int) -> Tensor:
    """A convolution and its ReLU. The runs are the groups of a grouped convolution.

    Args:
        images: [run, sample, channel, height, width], as is the result.
        kernels: [run, out channel, in channel, side, side]
        biases: [run, out channel]
    """
    n_runs = images.shape[0]
    x = images.transpose(0, 1).flatten(1, 2)  # [sample, run * channel, height, width]
    x = functional.conv2d(x, kernels.flatten(0, 1), biases.flatten(), stride, groups=n_runs)
    return x.relu().unflatten(1, (n_runs, -1)).transpose(0, 1)


class Features(nn.Module):
    """Convolves or scales images, and leaves out the entries named in `hidden`."""

    def __init__(
        self,
        observations: Observations,
        settings: Settings,
        stream: Stream,
        hidden: tuple[str, ...] = (),
    ) -> None:
        super().__init__()
        self.parts: list[tuple[slice, float]] = []  # each entry's columns, and their divisor
        self.nets = nn.ModuleList()
        self.size = 0
        shown = visible_fields(observations, hidden)
        for field, columns in zip(observations.fields, observations.columns(), strict=True):
            if field in shown:
                convolves = bool(field.white) and settings.cnn
                net = ConvNet(field.shape, stream) if convolves else nn.Identity()
                self.nets.append(net)
                self.parts.append((columns, 1 if settings.normalize_obs else field.white or 1))
                self.size += net.size if isinstance(net, ConvNet) else field.size
        scales = any(white != 1 for _, white in self.parts)
        self.does_nothing = not (hidden or scales or list(self.parameters()))

    def forward(self, obs: Tensor) -> Tensor:
        if self.does_nothing:
            return obs
        # Images are large, so nothing is copied without need.
        features = []
        for net, (columns, white) in zip(self.nets, self.parts, strict=True):
            entry = obs[..., columns]
            features.append(net(entry if white == 1 else entry / white))
        return features[0] if len(features) == 1 else torch.cat(features, -1)


def visible_fields(observations: Observations, hidden: tuple[str, ...]) -> list[Field]:
    """The fields that are left without the Dict entries named in `hidden`."""
    keys = [str(field.path[0]) if field.path else "" for field in observations.fields]
    for name in hidden:
        if keys == [""]:
            raise UsageError("critic_only names entries of a Dict observation, and this has none.")
        if name not in keys:
            raise unknown("observation entry", name, keys)
    shown = [
        field for field, key in zip(observations.fields, keys, strict=True) if key not in hidden
    ]
    if not shown:
        raise UsageError("critic_only leaves the policy nothing to see.")
    return shown
