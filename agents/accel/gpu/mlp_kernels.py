"""One layer of an MLP, for `ROWS` samples of one run: y = activation(norm(x)) @ matrix + bias.

A layer applies the norm and the activation of the layer before it. So only x is kept for the
backward pass, which computes the rest again. Tiles are padded with zeros.
"""

import triton
import triton.language as tl


@triton.jit
def forward(
    y_at,
    x_at,
    matrix_at,
    bias_at,
    n_samples,
    n_weights,
    N_IN: tl.constexpr,
    N_OUT: tl.constexpr,
    IN_TILE: tl.constexpr,
    OUT_TILE: tl.constexpr,
    ROWS: tl.constexpr,
    IS_TRANSPOSED: tl.constexpr,
    ACTIVATION: tl.constexpr,
    LAYER_NORM: tl.constexpr,
    PRECISION: tl.constexpr,
):
    run = tl.program_id(1).to(tl.int64)
    ins = tl.arange(0, IN_TILE)
    outs = tl.arange(0, OUT_TILE)
    x_places, in_x = _samples(n_samples, ins, N_IN, ROWS)
    y_places, in_y = _samples(n_samples, outs, N_OUT, ROWS)
    entries, in_matrix = _entries(ins[:, None], outs[None, :], N_IN, N_OUT, IS_TRANSPOSED)

    x = tl.load(x_at + x_places, in_x, other=0.0)
    if LAYER_NORM:
        x, _ = _normalize(x, in_x, N_IN)
    matrix = tl.load(matrix_at + run * n_weights + entries, in_matrix, other=0.0)
    bias = tl.load(bias_at + run * n_weights + outs, outs < N_OUT, other=0.0)
    y = tl.dot(_activate(x, ACTIVATION), matrix, input_precision=PRECISION) + bias[None, :]
    tl.store(y_at + y_places, y, in_y)


@triton.jit
def backward(
    grad_x_at,  # None if it is not wanted
    grad_matrix_at,  # like the next, in rows of weights: one for each run and block
    grad_bias_at,
    grad_y_at,
    x_at,
    matrix_at,
    n_samples,
    n_weights,
    N_IN: tl.constexpr,
    N_OUT: tl.constexpr,
    IN_TILE: tl.constexpr,
    OUT_TILE: tl.constexpr,
    ROWS: tl.constexpr,
    IS_TRANSPOSED: tl.constexpr,
    ACTIVATION: tl.constexpr,
    LAYER_NORM: tl.constexpr,
    PRECISION: tl.constexpr,
):
    run = tl.program_id(1).to(tl.int64)
    ins = tl.arange(0, IN_TILE)
    outs = tl.arange(0, OUT_TILE)
    x_places, in_x = _samples(n_samples, ins, N_IN, ROWS)
    y_places, in_y = _samples(n_samples, outs, N_OUT, ROWS)

    x = tl.load(x_at + x_places, in_x, other=0.0)
    if LAYER_NORM:
        x, inverse_std = _normalize(x, in_x, N_IN)
    hidden = _activate(x, ACTIVATION)
    grad_y = tl.load(grad_y_at + y_places, in_y, other=0.0)

    if grad_x_at is not None:
        flipped, in_flipped = _entries(ins[None, :], outs[:, None], N_IN, N_OUT, IS_TRANSPOSED)
        transposed = tl.load(matrix_at + run * n_weights + flipped, in_flipped, other=0.0)
        grad = tl.dot(grad_y, transposed, input_precision=PRECISION)
        grad = _through_activation(grad, x, hidden, ACTIVATION)
        if LAYER_NORM:
            mean = tl.sum(grad, 1, keep_dims=True) / N_IN
            along_x = tl.sum(grad * x, 1, keep_dims=True) / N_IN
            grad = (grad - mean - x * along_x) * inverse_std
        tl.store(grad_x_at + x_places, grad, in_x)

    # These come last, since in the other order the compiler runs out of registers.
    own_row = (run * tl.num_programs(0) + tl.program_id(0)) * n_weights
    entries, in_matrix = _entries(ins[:, None], outs[None, :], N_IN, N_OUT, IS_TRANSPOSED)
    grad_matrix = tl.dot(tl.trans(hidden), grad_y, input_precision=PRECISION)
    tl.store(grad_matrix_at + own_row + entries, grad_matrix, in_matrix)
    tl.store(grad_bias_at + own_row + outs, tl.sum(grad_y, 0), outs < N_OUT)


@triton.jit
def _samples(n_samples, columns, WIDTH: tl.constexpr, ROWS: tl.constexpr):
    """This program's places [ROWS, column] in a tensor [run, sample, WIDTH], and which exist."""
    run = tl.program_id(1).to(tl.int64)
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    places = (run * n_samples + rows) * WIDTH + columns[None, :]
    return places, (rows < n_samples) & (columns[None, :] < WIDTH)


@triton.jit
def _entries(ins, outs, N_IN: tl.constexpr, N_OUT: tl.constexpr, IS_TRANSPOSED: tl.constexpr):
    """The places of a matrix's entries, and which exist."""
    places = outs * N_IN + ins if IS_TRANSPOSED else ins * N_OUT + outs
    return places, (ins < N_IN) & (outs < N_OUT)


@triton.jit
def _normalize(x, exists, WIDTH: tl.constexpr):
    """As torch's `layer_norm`. It also gives 1 / std: [ROWS, 1]."""
    centred = tl.where(exists, x - tl.sum(x, 1, keep_dims=True) / WIDTH, 0.0)
    variance = tl.sum(centred * centred, 1, keep_dims=True) / WIDTH
    inverse_std = 1 / tl.sqrt_rn(variance + 1e-5)
    return centred * inverse_std, inverse_std


@triton.jit
def _activate(x, ACTIVATION: tl.constexpr):
    if ACTIVATION == "tanh":
        # Near 0 the formula loses its digits to the subtraction, and Taylor's series does not.
        square = x * x
        series = x * (1 + square * (-1 / 3 + square * (2 / 15 - square * (17 / 315))))
        x = tl.where(square < 0.04, series, 2 * tl.sigmoid(2 * x) - 1)
    elif ACTIVATION == "relu":
        x = tl.where(x < 0, 0.0, x)  # NaN stays NaN
    elif ACTIVATION == "silu":
        x = x * tl.sigmoid(x)
    return x


@triton.jit
def _through_activation(grad, x, hidden, ACTIVATION: tl.constexpr):
    """From the gradient of `hidden`, which is the activation of x, to that of x."""
    if ACTIVATION == "tanh":
        grad = grad * (1 - hidden * hidden)
    elif ACTIVATION == "relu":
        grad = tl.where(x <= 0, 0.0, grad)
    elif ACTIVATION == "silu":
        sigmoid = tl.sigmoid(x)
        grad = grad * sigmoid * (1 + x * (1 - sigmoid))
    return grad
