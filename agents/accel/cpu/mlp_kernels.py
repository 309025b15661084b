"""Forward and backward passes of a whole MLP, for every run, in one call each.

Samples go through in blocks that stay in the cache. `sizes` lists the widths from input to
output, and `weights` has the layout that `MLP` describes. Hidden widths are multiples of LANES.
`style` is the activation, and whether layers are standardised before it. With one row of
`weights`, every "run" uses it: they are then the parts of a lone run's samples.
"""

import numpy as np
from numpy import float32, ndarray

from seedbed.agents.accel.cpu.intrinsics import LANES, load, multiply_add, spread, store, total
from seedbed.agents.accel.cpu.jit import kernel

BLOCK = 64
TANH, RELU, SILU = range(3)
_LIST, _ROWS, _SAVED = "i8[::1]", "f4[:, ::1]", "f4[:, :, :, ::1]"
FORWARD = f"void({_LIST}, {_LIST}, {_ROWS}, {_ROWS}, {_SAVED}, {_ROWS})"
BACKWARD = f"void({_LIST}, {_LIST}, {_LIST}, {_ROWS}, {_ROWS}, {_SAVED}, {_ROWS}, {_ROWS}, {_ROWS})"
_ZERO, _ONE = np.zeros(LANES, float32), np.ones(1, float32)

# A minimax fit of tanh(x) = x P(x^2) / Q(x^2) for |x| < 7.9, beyond which float32 saturates.
_P = tuple(map(float32, (1, 1.34528564e-01, 3.58164056e-03, 2.20668953e-05, 1.54895617e-08)))
_Q = tuple(map(float32, (1, 4.67861862e-01, 2.62023284e-02, 3.42797971e-04, 8.62369095e-07)))


@kernel()
def _add_product(
    c: ndarray, a: ndarray, row_stride: int, depth_stride: int, b: ndarray, shape: tuple
) -> None:
    """c[rows, width] += a[rows, depth] @ b[depth, width]. The strides let `a` be transposed."""
    rows, depth, width = shape
    for r0 in range(0, rows, 4):
        # Past the end, a tile repeats the last row and stores the same sums twice.
        r1, r2, r3 = min(r0 + 1, rows - 1), min(r0 + 2, rows - 1), min(r0 + 3, rows - 1)
        for j in range(0, width, LANES):
            c0, c1 = load(c, r0 * width + j), load(c, r1 * width + j)
            c2, c3 = load(c, r2 * width + j), load(c, r3 * width + j)
            for k in range(depth):
                line = load(b, k * width + j)
                c0 = multiply_add(spread(a, r0 * row_stride + k * depth_stride), line, c0)
                c1 = multiply_add(spread(a, r1 * row_stride + k * depth_stride), line, c1)
                c2 = multiply_add(spread(a, r2 * row_stride + k * depth_stride), line, c2)
                c3 = multiply_add(spread(a, r3 * row_stride + k * depth_stride), line, c3)
            store(c, r0 * width + j, c0)
            store(c, r1 * width + j, c1)
            store(c, r2 * width + j, c2)
            store(c, r3 * width + j, c3)


@kernel()
def _tanh(x: float32) -> float32:
    """A rational approximation that, unlike libm's tanh, vectorises. Error below 4e-7."""
    x = float32(7.9) if x > float32(7.9) else x
    x = float32(-7.9) if x < float32(-7.9) else x
    s = x * x
    above = _P[0] + s * (_P[1] + s * (_P[2] + s * (_P[3] + s * _P[4])))
    below = _Q[0] + s * (_Q[1] + s * (_Q[2] + s * (_Q[3] + s * _Q[4])))
    return x * above / below


@kernel()
def _sigmoid(x: float32) -> float32:
    return float32(0.5) + float32(0.5) * _tanh(float32(0.5) * x)


@kernel()
def _standardize(h: ndarray, scales: ndarray, rows: int, width: int) -> None:
    """Layer normalisation, with no learned scale."""
    for row in range(rows):
        line, mean, variance = h[row * width :], float32(0), float32(0)
        for j in range(width):
            mean += line[j]
        mean /= float32(width)
        for j in range(width):
            variance += (line[j] - mean) * (line[j] - mean)
        scales[row] = scale = float32(1) / np.sqrt(variance / float32(width) + float32(1e-5))
        for j in range(width):
            line[j] = (line[j] - mean) * scale


@kernel()
def _through_standardize(grad: ndarray, z: ndarray, scales: ndarray, rows: int, width: int) -> None:
    for row in range(rows):
        g, line, mean, along = grad[row * width :], z[row * width :], float32(0), float32(0)
        for j in range(width):
            mean += g[j]
            along += g[j] * line[j]
        mean, along, scale = mean / float32(width), along / float32(width), scales[row]
        for j in range(width):
            g[j] = (g[j] - mean - line[j] * along) * scale


@kernel()
def _activate(h: ndarray, rows: int, width: int, style: ndarray) -> None:
    """If the backward pass needs the inputs, they follow the results in h, and then the scales."""
    count, inputs = rows * width, h[BLOCK * width :]
    if style[1]:
        _standardize(h, h[2 * BLOCK * width :], rows, width)
    if style[1] or style[0] == SILU:
        for i in range(count):
            inputs[i] = h[i]
    if style[0] == RELU:
        for i in range(count):
            h[i] = float32(0) if h[i] < 0 else h[i]
    elif style[0] == TANH:
        for i in range(count):
            h[i] = _tanh(h[i])
    else:
        for i in range(count):
            h[i] *= _sigmoid(h[i])


@kernel()
def _through_activation(grad: ndarray, h: ndarray, rows: int, width: int, style: ndarray) -> None:
    count, inputs = rows * width, h[BLOCK * width :]
    if style[0] == RELU:
        for i in range(count):
            grad[i] = grad[i] if h[i] > 0 else float32(0)
    elif style[0] == TANH:
        for i in range(count):
            grad[i] *= float32(1) - h[i] * h[i]
    else:
        for i in range(count):
            gate = _sigmoid(inputs[i])
            grad[i] *= gate + h[i] * (float32(1) - gate)
    if style[1]:
        _through_standardize(grad, inputs, h[2 * BLOCK * width :], rows, width)


@kernel()
def _clear(array: ndarray, count: int) -> None:
    for i in range(count):
        array[i] = 0


@kernel(FORWARD)
def forward(
    sizes: ndarray, style: ndarray, weights: ndarray, x: ndarray, hidden: ndarray, y: ndarray
) -> None:
    """x: [run, sample * feature], y: [run, sample * output].

    hidden: [run, block, layer, room] keeps the activations for the backward pass.
    With a length of 1 on its first two axes, it is only scratch space.
    """
    n_samples, last, n_out = x.shape[1] // sizes[0], sizes[-2], sizes[-1]
    for run in range(len(x)):
        for first in range(0, n_samples, BLOCK):
            rows = min(BLOCK, n_samples - first)
            saved = hidden[run % hidden.shape[0], first // BLOCK % hidden.shape[1]]
            below, w = x[run, first * sizes[0] :], weights[run % len(weights)]
            for layer in range(len(sizes) - 2):
                n_in, width, h = sizes[layer], sizes[layer + 1], saved[layer]
                for row in range(rows):
                    for j in range(0, width, LANES):
                        store(h, row * width + j, load(w, n_in * width + j))
                _add_product(h, below, n_in, 1, w, (rows, n_in, width))
                _activate(h, rows, width, style)
                below, w = h, w[(n_in + 1) * width :]
            # The output layer is too narrow to fill the lanes, so it takes dot products.
            for out in range(n_out):
                for row in range(rows):
                    sums = load(_ZERO, 0)
                    for j in range(0, last, LANES):
                        line = load(w, out * last + j)
                        sums = multiply_add(load(below, row * last + j), line, sums)
                    y[run, (first + row) * n_out + out] = total(sums) + w[n_out * last + out]


@kernel()
def _transpose_layers(sizes: ndarray, starts: ndarray, w: ndarray, flipped: ndarray) -> None:
    for layer in range(1, len(sizes) - 2):
        n_in, width = np.uint64(sizes[layer]), np.uint64(sizes[layer + 1])  # no negative indices
        source, target = w[starts[layer] :], flipped[starts[layer] :]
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
    """`starts` is where each layer begins in `weights`; `scratch` has three roomy rows."""
    n_samples, last, n_out = x.shape[1] // sizes[0], sizes[-2], sizes[-1]
    head = len(sizes) - 2
    grad, spare, flipped = scratch[0], scratch[1], scratch[2]
    for run in range(len(x)):
        w, grad_w = weights[run % len(weights)], grad_weights[run]
        _clear(grad_w, len(grad_w))
        _transpose_layers(sizes, starts, w, flipped)
        for first in range(0, n_samples, BLOCK):
            rows = min(BLOCK, n_samples - first)
            saved, above = hidden[run, first // BLOCK], grad_y[run, first * n_out :]
            grad_head = grad_w[starts[head] :]
            _add_product(grad_head, above, 1, n_out, saved[head - 1], (n_out, rows, last))
            for out in range(n_out):
                for row in range(rows):
                    grad_head[n_out * last + out] += above[row * n_out + out]
            _clear(grad, rows * last)
            _add_product(grad, above, n_out, 1, w[starts[head] :], (rows, n_out, last))
            for layer in range(head - 1, -1, -1):
                n_in, width, grad_layer = sizes[layer], sizes[layer + 1], grad_w[starts[layer] :]
                _through_activation(grad, saved[layer], rows, width, style)
                below = saved[layer - 1] if layer else x[run, first * n_in :]
                _add_product(grad_layer, below, 1, n_in, grad, (n_in, rows, width))
                for j in range(0, width, LANES):
                    sums = load(grad_layer, n_in * width + j)
                    for row in range(rows):
                        sums = multiply_add(load(grad, row * width + j), spread(_ONE, 0), sums)
                    store(grad_layer, n_in * width + j, sums)
                if layer:
                    _clear(spare, rows * n_in)
                    shape = (rows, width, n_in)
                    _add_product(spare, grad, width, 1, flipped[starts[layer] :], shape)
                    grad, spare = spare, grad
