"""`convolve` of models/encoders.py, and its backward pass, in one call each.

A convolution is a matrix product of an image's patches with the kernels. The patches are never
copied out: entry `tap` of the patch at a position is image[corners[position] + taps[tap]].
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from seedbed.agents.accel.cpu.functions import relu, relu_backward
from seedbed.agents.accel.cpu.jit import FLOATS_2D, FLOATS_3D, INTEGERS, kernel, takes
from seedbed.agents.accel.cpu.layers.layer import run_layer, suit_a_kernel
from seedbed.agents.accel.cpu.matrices import Matrix, Rows, add_rows, clear, multiply, transpose
from seedbed.agents.accel.launching import launch


def fused_convolution(
    plain: Callable[..., Tensor], images: Tensor, kernels: Tensor, biases: Tensor, stride: int
) -> Tensor:
    """`plain(images, kernels, biases)`"""
    n_runs, _, depth, height, width = images.shape
    n_channels, side = kernels.shape[1], kernels.shape[-1]
    shapes = ((n_runs, n_channels, depth, side, side), (n_runs, n_channels))
    fits = (kernels.shape, biases.shape) == shapes and side <= min(height, width)
    if not fits or not suit_a_kernel(images, kernels, biases):
        return plain(images, kernels, biases)
    if not images.movedim(2, -1).is_contiguous():  # channels may be last, as envs often have them
        images = images.contiguous()
    layer = _Convolution(images, side, stride)
    return run_layer(layer, plain, images, kernels.contiguous(), biases.contiguous())


class _Convolution:
    """Its inputs are the images, the kernels and the biases."""

    def __init__(self, images: Tensor, side: int, stride: int) -> None:
        depth, height, width = images.shape[2:]
        by_channel, by_row, by_column = images.stride()[2:]
        rows, columns = np.mgrid[: height - side + 1 : stride, : width - side + 1 : stride]
        self.sides = rows.shape
        self.corners = (rows * by_row + columns * by_column).ravel()
        channels, rows, columns = np.mgrid[:depth, :side, :side]
        self.taps = (channels * by_channel + rows * by_row + columns * by_column).ravel()

    def forward(self, inputs: Sequence[Tensor], has_backward: bool) -> Sequence[Tensor]:
        images, kernels, biases = inputs
        y = images.new_empty(*images.shape[:2], biases.shape[1], *self.sides)
        given = (self.corners, self.taps, _as_stored(images), kernels.flatten(1), biases)
        launch(_forward, *given, self._scratch(biases), y.flatten(2), as_numpy=True)
        return y, y  # the backward pass reads from the result where the ReLU was open

    def backward(
        self,
        inputs: Sequence[Tensor],
        saved: Sequence[Tensor],
        grad: Tensor,
        wanted: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        images, kernels, biases = inputs
        [y] = saved
        pixels = _as_stored(images)
        grad_pixels = torch.empty_like(pixels if wanted[0] else pixels[..., :0])
        grad_kernels = torch.empty_like(kernels)
        grad_biases = torch.empty_like(biases)
        given = (self.corners, self.taps, pixels, kernels.flatten(1), y.flatten(2), grad.flatten(2))
        written = (grad_pixels, grad_kernels.flatten(1), grad_biases)
        launch(_backward, *given, self._scratch(biases), *written, as_numpy=True)
        grad_images = grad_pixels.as_strided(images.shape, images.stride()) if wanted[0] else None
        return grad_images, grad_kernels, grad_biases

    def _scratch(self, biases: Tensor) -> Tensor:
        """Three rows, each with room for a sample's result or for a run's kernels."""
        return biases.new_empty(3, biases.shape[1] * max(len(self.corners), len(self.taps)))


def _as_stored(images: Tensor) -> Tensor:
    """[run, sample, pixel], with the pixels in the order that they have in memory."""
    return (images if images.is_contiguous() else images.movedim(2, -1)).flatten(2)


@kernel(takes(INTEGERS, INTEGERS, FLOATS_3D, *[FLOATS_2D] * 3, FLOATS_3D))
def _forward(
    corners: ndarray,
    taps: ndarray,
    images: ndarray,
    kernels: ndarray,
    biases: ndarray,
    scratch: ndarray,
    y: ndarray,
) -> None:
    """Writes y [run, sample, channel * position], for kernels [run, channel * tap]."""
    n_positions = len(corners)
    n_taps = len(taps)
    n_channels = biases.shape[1]
    by_tap = Rows(scratch[0], n_channels)
    by_position = Rows(scratch[1], n_channels)
    sums = scratch[2]  # [channel, position]
    shape = (n_positions, n_taps, n_channels)
    for run in range(len(images)):
        transpose(by_tap, Rows(kernels[run], n_taps), n_channels, n_taps)
        bias = Rows(biases[run], 0)
        for sample in range(images.shape[1]):
            multiply(by_position, bias, Matrix(images[run, sample], corners, taps), by_tap, shape)
            transpose(Rows(sums, n_positions), by_position, n_positions, n_channels)
            result = y[run, sample]
            for i in range(len(result)):
                result[i] = relu(sums[i])


@kernel()
def _spread(
    grad_image: ndarray, corners: ndarray, taps: ndarray, grad: Rows, kernels: Rows, spare: ndarray
) -> None:
    """The gradient of an image, from grad [position, channel] and kernels [channel, tap]."""
    n_channels = grad.stride
    n_taps = len(taps)
    clear(grad_image)
    at_once = len(spare) // n_taps
    for first in range(0, len(corners), at_once):
        count = min(at_once, len(corners) - first)
        grads = Matrix(grad.data[first * n_channels :], n_channels, 1)
        multiply(Rows(spare, n_taps), None, grads, kernels, (count, n_channels, n_taps))
        for k in range(count):
            pixels = grad_image[corners[first + k] :]
            patch = spare[k * n_taps :]
            for tap in range(n_taps):
                pixels[np.uint64(taps[tap])] += patch[tap]


_GIVEN = (INTEGERS, INTEGERS, FLOATS_3D, FLOATS_2D, FLOATS_3D, FLOATS_3D)


@kernel(takes(*_GIVEN, FLOATS_2D, FLOATS_3D, FLOATS_2D, FLOATS_2D))
def _backward(
    corners: ndarray,
    taps: ndarray,
    images: ndarray,
    kernels: ndarray,
    y: ndarray,
    grad_y: ndarray,
    scratch: ndarray,
    grad_images: ndarray,
    grad_kernels: ndarray,
    grad_biases: ndarray,
) -> None:
    """Writes the last three arguments. `grad_images` has no pixels if they need no gradient."""
    n_positions = len(corners)
    n_taps = len(taps)
    n_channels = grad_biases.shape[1]
    by_tap = Rows(scratch[0], n_channels)  # the gradient of the kernels
    by_position = Rows(scratch[1], n_channels)  # that of a sample's sums, before the ReLU
    spare = scratch[2]
    for run in range(len(images)):
        clear(by_tap.data)
        clear(grad_biases[run])
        for sample in range(images.shape[1]):
            result = y[run, sample]
            given = grad_y[run, sample]
            for i in range(len(result)):
                spare[i] = relu_backward(given[i], result[i])
            transpose(by_position, Rows(spare, n_positions), n_channels, n_positions)
            patches = Matrix(images[run, sample], taps, corners)
            multiply(by_tap, by_tap, patches, by_position, (n_taps, n_positions, n_channels))
            add_rows(grad_biases[run], by_position, n_positions, n_channels)
            if grad_images.shape[2]:
                matrix = Rows(kernels[run], n_taps)
                _spread(grad_images[run, sample], corners, taps, by_position, matrix, spare)
        transpose(Rows(grad_kernels[run], n_taps), by_tap, n_taps, n_channels)
