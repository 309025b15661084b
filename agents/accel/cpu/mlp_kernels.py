"""Forward and backward passes of a whole MLP, for every run, in one call each.

Samples go through in blocks of BLOCK, which stay in the cache. Matrices are flat arrays, row after
row, and the shapes in these docstrings say how to read them. Both passes take:

    sizes    the widths from input to output. Hidden widths are multiples of LANES.
    style    the activation (TANH, RELU or SILU), and whether a layer norm comes before it.
    weights  [run, weight], in the layout that `MLP` describes. If it has one row, every "run" uses
             that: the "runs" are then the parts of a single run's samples.
    hidden   [run, block, hidden layer, saved], what the forward pass keeps for the backward pass.

What a layer saves for a block has up to three sections:

    from 0                  [row, width], the activation's results
    from BLOCK * width      [row, width], its inputs, for SILU or a layer norm
    from 2 * BLOCK * width  [row], the layer norm's 1 / standard deviation
"""

import numpy as np
from numpy import float32, ndarray

from seedbed.agents.accel.cpu.intrinsics import (
    LANES,
    broadcast,
    load,
    multiply_add,
    store,
    sum_lanes,
)
from seedbed.agents.accel.cpu.jit import FLOATS_2D, kernel, takes

BLOCK = 64
SCRATCH_ROWS = 3  # that `backward` needs
TANH, RELU, SILU = range(3)
_ACTIVATION, _LAYER_NORM = range(2)  # the entries of `style`

_INTEGERS = "i8[::1]"
_HIDDEN = "f4[:, :, :, ::1]"
FORWARD = takes(*[_INTEGERS] * 2, FLOATS_2D, FLOATS_2D, _HIDDEN, FLOATS_2D)
BACKWARD = takes(*[_INTEGERS] * 3, FLOATS_2D, FLOATS_2D, _HIDDEN, *[FLOATS_2D] * 3)

_ZERO = np.zeros(LANES, float32)
_ONE = np.ones(1, float32)
_LAYER_NORM_EPS = 1e-5  # as in torch

# A minimax fit of tanh(x) = x P(x^2) / Q(x^2), up to the |x| at which float32 saturates.
_TANH_LIMIT = 7.9
_P = tuple(map(float32, (1, 1.34528564e-01, 3.58164056e-03, 2.20668953e-05, 1.54895617e-08)))
_Q = tuple(map(float32, (1, 4.67861862e-01, 2.62023284e-02, 3.42797971e-04, 8.62369095e-07)))


@kernel()
def _add_product(
    c: ndarray,
    a: ndarray,
    row_stride: int,
    depth_stride: int,
    b: ndarray,
    shape: tuple[int, int, int],
) -> None:
    """c[rows, width] += a[rows, depth] @ b[depth, width]. The strides let `a` be transposed.

    A tile of four rows and LANES columns of `c` stays in registers while its sums are formed.
    """
    rows, depth, width = shape
    for r0 in range(0, rows, 4):
        # Past the end, a tile repeats the last row and stores the same sums twice.
        r1 = min(r0 + 1, rows - 1)
        r2 = min(r0 + 2, rows - 1)
        r3 = min(r0 + 3, rows - 1)
        for j in range(0, width, LANES):
            c0 = load(c, r0 * width + j)
            c1 = load(c, r1 * width + j)
            c2 = load(c, r2 * width + j)
            c3 = load(c, r3 * width + j)
            for k in range(depth):
                line = load(b, k * width + j)
                c0 = multiply_add(broadcast(a, r0 * row_stride + k * depth_stride), line, c0)
                c1 = multiply_add(broadcast(a, r1 * row_stride + k * depth_stride), line, c1)
                c2 = multiply_add(broadcast(a, r2 * row_stride + k * depth_stride), line, c2)
                c3 = multiply_add(broadcast(a, r3 * row_stride + k * depth_stride), line, c3)
            store(c, r0 * width + j, c0)
            store(c, r1 * width + j, c1)
            store(c, r2 * width + j, c2)
            store(c, r3 * width + j, c3)


@kernel()
def _tanh(x: float32) -> float32:
    """A rational approximation that, unlike libm's tanh, vectorises. Error below 4e-7."""
    x = float32(_TANH_LIMIT) if x > float32(_TANH_LIMIT) else x
    x = float32(-_TANH_LIMIT) if x < float32(-_TANH_LIMIT) else x
    s = x * x
    numerator = _P[0] + s * (_P[1] + s * (_P[2] + s * (_P[3] + s * _P[4])))
    denominator = _Q[0] + s * (_Q[1] + s * (_Q[2] + s * (_Q[3] + s * _Q[4])))
    return x * numerator / denominator


@kernel()
def _sigmoid(x: float32) -> float32:
    return float32(0.5) + float32(0.5) * _tanh(float32(0.5) * x)


@kernel()
def _layer_norm(h: ndarray, scales: ndarray, rows: int, width: int) -> None:
    """h = (h - mean(h)) * scale along each row, with scale = 1 / sqrt(variance(h) + eps).

    h is [rows, width], and `scales` [rows] receives the scales. Nothing is learned.
    """
    for row in range(rows):
        line = h[row * width :]
        mean = float32(0)
        squares = float32(0)
        for j in range(width):
            mean += line[j]
        mean /= float32(width)
        for j in range(width):
            squares += (line[j] - mean) * (line[j] - mean)
        scale = float32(1) / np.sqrt(squares / float32(width) + float32(_LAYER_NORM_EPS))
        scales[row] = scale
        for j in range(width):
            line[j] = (line[j] - mean) * scale


@kernel()
def _layer_norm_backward(grad: ndarray, z: ndarray, scales: ndarray, rows: int, width: int) -> None:
    """grad = (grad - mean(grad) - z * mean(grad * z)) * scale along each row.

    grad is [rows, width]. `z` [rows, width] and `scales` [rows] are the results of `_layer_norm`.
    """
    for row in range(rows):
        g = grad[row * width :]
        line = z[row * width :]
        mean = float32(0)
        along_z = float32(0)
        for j in range(width):
            mean += g[j]
            along_z += g[j] * line[j]
        mean = mean / float32(width)
        along_z = along_z / float32(width)
        scale = scales[row]
        for j in range(width):
            g[j] = (g[j] - mean - line[j] * along_z) * scale


@kernel()
def _activate(h: ndarray, rows: int, width: int, style: ndarray) -> None:
    """The layer norm, if any, then the activation, in place. `h` is what the layer saves."""
    count = rows * width
    inputs = h[BLOCK * width :]
    if style[_LAYER_NORM]:
        _layer_norm(h, h[2 * BLOCK * width :], rows, width)
    if style[_LAYER_NORM] or style[_ACTIVATION] == SILU:
        for i in range(count):
            inputs[i] = h[i]
    if style[_ACTIVATION] == RELU:
        for i in range(count):
            h[i] = float32(0) if h[i] < 0 else h[i]
    elif style[_ACTIVATION] == TANH:
        for i in range(count):
            h[i] = _tanh(h[i])
    else:
        for i in range(count):
            h[i] *= _sigmoid(h[i])


@kernel()
def _activate_backward(grad: ndarray, h: ndarray, rows: int, width: int, style: ndarray) -> None:
    """Turn grad [rows, width] from the gradient of `_activate`'s result into that of its input."""
    count = rows * width
    inputs = h[BLOCK * width :]
    if style[_ACTIVATION] == RELU:
        for i in range(count):
            grad[i] = grad[i] if h[i] > 0 else float32(0)
    elif style[_ACTIVATION] == TANH:
        for i in range(count):
            grad[i] *= float32(1) - h[i] * h[i]
    else:
        for i in range(count):
            gate = _sigmoid(inputs[i])
            grad[i] *= gate + h[i] * (float32(1) - gate)
    if style[_LAYER_NORM]:
        _layer_norm_backward(grad, inputs, h[2 * BLOCK * width :], rows, width)


@kernel()
def _clear(array: ndarray, count: int) -> None:
    for i in range(count):
        array[i] = 0


@kernel(FORWARD)
def forward(
    sizes: ndarray, style: ndarray, weights: ndarray, x: ndarray, hidden: ndarray, y: ndarray
) -> None:
    """y = MLP(x).

    Args:
        x: [run, sample * input].
        hidden: is written. With a length of 1 on its first two axes, it is only scratch space.
        y: [run, sample * output], which is written.
    """
    n_samples = x.shape[1] // sizes[0]
    n_last = sizes[-2]  # the width of the last hidden layer
    n_out = sizes[-1]
    for run in range(len(x)):
        for first in range(0, n_samples, BLOCK):
            rows = min(BLOCK, n_samples - first)
            saved = hidden[run % hidden.shape[0], first // BLOCK % hidden.shape[1]]
            inputs = x[run, first * sizes[0] :]
            w = weights[run % len(weights)]  # always begins at the layer that comes next
            for layer in range(len(sizes) - 2):
                n_in = sizes[layer]
                width = sizes[layer + 1]
                h = saved[layer]
                # h = bias + inputs @ matrix
                for row in range(rows):
                    for j in range(0, width, LANES):
                        store(h, row * width + j, load(w, n_in * width + j))
                _add_product(h, inputs, n_in, 1, w, (rows, n_in, width))
                _activate(h, rows, width, style)
                inputs = h
                w = w[(n_in + 1) * width :]
            # The output layer is too narrow to fill the lanes, so it takes dot products.
            for out in range(n_out):
                for row in range(rows):
                    sums = load(_ZERO, 0)
                    for j in range(0, n_last, LANES):
                        line = load(w, out * n_last + j)
                        sums = multiply_add(load(inputs, row * n_last + j), line, sums)
                    y[run, (first + row) * n_out + out] = sum_lanes(sums) + w[n_out * n_last + out]


@kernel()
def _transpose_layers(sizes: ndarray, starts: ndarray, w: ndarray, transposed: ndarray) -> None:
    """Each hidden layer's matrix as [out, in], at the same place as in `w`.

    The first layer is left out, since the network's input needs no gradient.
    """
    for layer in range(1, len(sizes) - 2):
        # Unsigned, so that numba emits no test for a negative index.
        n_in = np.uint64(sizes[layer])
        width = np.uint64(sizes[layer + 1])
        source = w[starts[layer] :]
        target = transposed[starts[layer] :]
        for j in range(width):
            for i in range(n_in):
                target[j * n_in + i] = source[i * width + j]


@kernel(BACKWARD)
def backward(
    sizes: ndarray,
    style: ndarray,
    starts: ndarray,
    weights: ndarray,
    x: ndarray,
    hidden: ndarray,
    grad_y: ndarray,
    scratch: ndarray,
    grad_weights: ndarray,
) -> None:
    """The gradient of the weights, from that of y = MLP(x).

    Args:
        starts: [layer], where each layer begins in a row of `weights`.
        x: [run, sample * input].
        hidden: as `forward` has left it.
        grad_y: [run, sample * output].
        scratch: SCRATCH_ROWS rows, each with room for a run's weights or for what a layer saves.
        grad_weights: [run, weight], which is written.
    """
    n_samples = x.shape[1] // sizes[0]
    n_last = sizes[-2]
    n_out = sizes[-1]
    head = len(sizes) - 2  # the output layer
    grad = scratch[0]  # [row, width], of the result of the layer at hand
    grad_inputs = scratch[1]
    transposed = scratch[2]
    for run in range(len(x)):
        w = weights[run % len(weights)]
        grad_w = grad_weights[run]
        _clear(grad_w, len(grad_w))
        _transpose_layers(sizes, starts, w, transposed)
        for first in range(0, n_samples, BLOCK):
            rows = min(BLOCK, n_samples - first)
            saved = hidden[run, first // BLOCK]
            grad_out = grad_y[run, first * n_out :]

            # The output layer: the gradients of its matrix, its bias and its inputs.
            grad_head = grad_w[starts[head] :]
            _add_product(grad_head, grad_out, 1, n_out, saved[head - 1], (n_out, rows, n_last))
            for out in range(n_out):
                for row in range(rows):
                    grad_head[n_out * n_last + out] += grad_out[row * n_out + out]
            _clear(grad, rows * n_last)
            _add_product(grad, grad_out, n_out, 1, w[starts[head] :], (rows, n_out, n_last))

            # The hidden layers, last to first: the same three, after the activation's.
            for layer in range(head - 1, -1, -1):
                n_in = sizes[layer]
                width = sizes[layer + 1]
                grad_layer = grad_w[starts[layer] :]
                _activate_backward(grad, saved[layer], rows, width, style)
                inputs = saved[layer - 1] if layer else x[run, first * n_in :]
                _add_product(grad_layer, inputs, 1, n_in, grad, (n_in, rows, width))
                for j in range(0, width, LANES):
                    sums = load(grad_layer, n_in * width + j)
                    for row in range(rows):
                        sums = multiply_add(load(grad, row * width + j), broadcast(_ONE, 0), sums)
                    store(grad_layer, n_in * width + j, sums)
                if layer:
                    _clear(grad_inputs, rows * n_in)
                    shape = (rows, width, n_in)
                    _add_product(grad_inputs, grad, width, 1, transposed[starts[layer] :], shape)
                    grad, grad_inputs = grad_inputs, grad
