"""The GRU of models/gru.py through whole chunks, and back through time, in one call each.

A run's samples come chunk after chunk, so one step of all chunks is every `length`-th row. For each
sample the forward pass saves five vectors of the memory's size, in the order named below.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from numpy import float32, ndarray
from torch import Tensor

from seedbed.agents.accel.cpu.functions import quick_sigmoid, quick_tanh
from seedbed.agents.accel.cpu.jit import FLOATS_1D, FLOATS_2D, FLOATS_3D, kernel, takes
from seedbed.agents.accel.cpu.layers.layer import Breaks, run_layer, suit_a_kernel
from seedbed.agents.accel.cpu.matrices import (
    SLAB_SIZE,
    Matrix,
    Rows,
    add_rows,
    add_weight_gradient,
    clear,
    input_gradient,
    multiply,
    transpose,
    transpose_in_slabs,
)
from seedbed.agents.accel.launching import launch

# The memory before the step, the three gates, and what the last gate recalls of that memory.
_BEFORE, _RESET, _KEEP, _NEW, _RECALLED = range(5)
_N_SAVED = 5
_FLAGS = "b1[:, ::1]"
_GIVEN = (*[FLOATS_2D] * 4, FLOATS_3D, _FLAGS, _FLAGS, "i8")  # what either kernel only reads


def fused_states(
    plain: Callable[..., Tensor],
    weights: Sequence[Tensor],
    x: Tensor,
    memory: Tensor,
    breaks: Breaks | None,
    length: int,
) -> Tensor:
    """`plain` of the other arguments, which `gru_states` describes."""
    n_runs, n_samples, n_in = x.shape
    size = memory.shape[-1]
    flags = [] if breaks is None else [f for f in (breaks.ended, breaks.acted) if f is not None]
    shapes = [(n_runs, rows, 3 * size) for rows in (n_in, size, 2)] + [(n_runs, n_samples, size)]
    fits = [tensor.shape for tensor in (*weights, memory)] == shapes and n_samples % length == 0
    fits &= all(f.shape == x.shape[:2] and suit_a_kernel(f, dtype=torch.bool) for f in flags)
    if not fits or memory.requires_grad or not suit_a_kernel(*weights, x, memory):
        return plain(weights, x, memory, breaks, length)

    def definition(x: Tensor, memory: Tensor, *weights: Tensor) -> Tensor:
        return plain(weights, x, memory, breaks, length)

    no_flags = torch.empty(n_runs, 0, dtype=torch.bool)
    if breaks is None:
        layer = _Unrolled(no_flags, no_flags, length=1)
    else:
        acted = no_flags if breaks.acted is None else breaks.acted.contiguous()
        layer = _Unrolled(breaks.ended.contiguous(), acted, length)
    return run_layer(layer, definition, *(t.contiguous() for t in (x, memory, *weights)))


@dataclass(frozen=True)
class _Unrolled:
    """Its inputs are x, the stored memory, and the GRU's three parameters."""

    ended: Tensor  # [run, sample]; it is not read if `length` is 1
    acted: Tensor  # [run, sample], or [run, 0] if every agent acts
    length: int

    def forward(self, inputs: Sequence[Tensor], has_backward: bool) -> Sequence[Tensor]:
        x, memory, *weights = inputs
        n_runs, n_samples, size = memory.shape
        saved = x.new_empty(n_runs if has_backward else 1, n_samples * _N_SAVED * size)
        recalled = x.new_empty(n_samples // self.length * 3 * size)
        states = torch.empty_like(memory)
        given = (*_flat(x, *weights), memory, self.ended, self.acted, self.length)
        launch(_forward, *given, saved, recalled, states, as_numpy=True)
        return states, saved

    def backward(
        self,
        inputs: Sequence[Tensor],
        saved: Sequence[Tensor],
        grad: Tensor,
        wanted: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        x, memory, *weights = inputs
        n_runs, n_samples, size = memory.shape
        grad_x = torch.empty_like(x) if wanted[0] else x.new_empty(n_runs, 0)
        grads = [torch.empty_like(weight) for weight in weights]
        by_sample = x.new_empty(2, n_samples * 3 * size)
        flows = x.new_empty((n_samples // self.length + 1) * size)
        scratch = x.new_empty(max(SLAB_SIZE, *(weight[0].numel() for weight in weights)))
        given = (*_flat(x, *weights[:2]), *saved, grad, self.ended, self.acted, self.length)
        launch(_backward, *given, by_sample, flows, scratch, *_flat(grad_x, *grads), as_numpy=True)
        return grad_x if wanted[0] else None, None, *grads


def _flat(*tensors: Tensor) -> list[Tensor]:
    return [tensor.flatten(1) for tensor in tensors]


@kernel()
def _scale(out: ndarray, x: ndarray, factor: float32, size: int) -> None:
    for j in range(size):
        out[j] = x[j] * factor


@kernel()
def _advance(saved: ndarray, recalled: ndarray, state: ndarray) -> None:
    """One sample's step. Its gates in `saved` come in as the projected input, and are finished."""
    size = len(state)
    before = saved[_BEFORE * size :]
    reset = saved[_RESET * size :]  # with the keep gate right behind it
    keep = saved[_KEEP * size :]
    new = saved[_NEW * size :]
    recalled_new = recalled[2 * size :]
    kept_recall = saved[_RECALLED * size :]
    for j in range(2 * size):
        reset[j] = quick_sigmoid(reset[j] + recalled[j])
    for j in range(size):
        new[j] = quick_tanh(new[j] + reset[j] * recalled_new[j])
    for j in range(size):
        kept_recall[j] = recalled_new[j]
    for j in range(size):
        state[j] = new[j] + keep[j] * (before[j] - new[j])


@kernel()
def _advance_backward(saved: ndarray, grad: ndarray, projected: ndarray, recalled: ndarray) -> None:
    """From the gradient [size] of a sample's state to those [3 * size] of its gates' two terms."""
    size = len(grad)
    before = saved[_BEFORE * size :]
    reset = saved[_RESET * size :]
    keep = saved[_KEEP * size :]
    new = saved[_NEW * size :]
    recalled_new = saved[_RECALLED * size :]
    grad_keep = projected[size:]
    grad_new = projected[2 * size :]
    grad_recalled_new = recalled[2 * size :]
    one = float32(1)
    for j in range(size):
        grad_new[j] = grad[j] * (one - keep[j]) * (one - new[j] * new[j])
    for j in range(size):
        grad_keep[j] = grad[j] * (before[j] - new[j]) * keep[j] * (one - keep[j])
    for j in range(size):
        projected[j] = grad_new[j] * recalled_new[j] * reset[j] * (one - reset[j])
    for j in range(2 * size):
        recalled[j] = projected[j]
    for j in range(size):
        grad_recalled_new[j] = grad_new[j] * reset[j]


@kernel(takes(*_GIVEN, FLOATS_2D, FLOATS_1D, FLOATS_3D))
def _forward(
    x: ndarray,
    from_input: ndarray,
    from_memory: ndarray,
    biases: ndarray,
    memory: ndarray,
    ended: ndarray,
    acted: ndarray,
    length: int,
    all_saved: ndarray,
    recalled: ndarray,
    states: ndarray,
) -> None:
    """Writes `states` [run, sample, size] and `all_saved`, which with one row is only scratch.

    The first four arguments are flat for each run. `recalled` [chunk * 3 * size] is scratch.
    """
    n_runs, n_samples, size = states.shape
    n_in = x.shape[1] // n_samples
    n_chunks = n_samples // length
    width = 3 * size
    stride = _N_SAVED * size  # from one sample to the next
    for run in range(n_runs):
        saved = all_saved[run % len(all_saved)]
        gates = Rows(saved[_RESET * size :], stride)
        inputs = Matrix(x[run], n_in, 1)
        matrix = Rows(from_input[run], width)
        multiply(gates, Rows(biases[run], 0), inputs, matrix, (n_samples, n_in, width))
        for sample in range(0, n_samples, length):
            _scale(saved[sample * stride :], memory[run, sample], float32(1), size)

        bias = Rows(biases[run, width:], 0)
        matrix = Rows(from_memory[run], width)
        for t in range(length):
            before = Matrix(saved[t * stride :], length * stride, 1)
            multiply(Rows(recalled, width), bias, before, matrix, (n_chunks, size, width))
            for chunk in range(n_chunks):
                sample = chunk * length + t
                own = saved[sample * stride :]
                _advance(own, recalled[chunk * width :], states[run, sample])
                if t + 1 < length:
                    has_acted = not acted.shape[1] or acted[run, sample]
                    held = states[run, sample] if has_acted else own
                    _scale(own[stride:], held, float32(not ended[run, sample]), size)


@kernel(takes(*_GIVEN, FLOATS_2D, FLOATS_1D, FLOATS_1D, *[FLOATS_2D] * 4))
def _backward(
    x: ndarray,
    from_input: ndarray,
    from_memory: ndarray,
    all_saved: ndarray,
    grad_states: ndarray,
    ended: ndarray,
    acted: ndarray,
    length: int,
    by_sample: ndarray,
    flows: ndarray,
    scratch: ndarray,
    grad_x: ndarray,
    grad_from_input: ndarray,
    grad_from_memory: ndarray,
    grad_biases: ndarray,
) -> None:
    """Writes the last four arguments. `grad_x` is [run, 0] if x needs no gradient.

    Args:
        by_sample: [2, sample * 3 * size], scratch for the gradients of the gates' two terms.
        flows: [(chunk + 1) * size], scratch for the gradient of the memory that a step hands on.
        scratch: has room for either matrix, and for SLAB_SIZE numbers.
    """
    n_runs, n_samples, size = grad_states.shape
    n_in = x.shape[1] // n_samples
    n_chunks = n_samples // length
    width = 3 * size
    stride = _N_SAVED * size
    projected = by_sample[0]
    recalled = by_sample[1]
    grad = flows[n_chunks * size :]  # of the state at hand
    for run in range(n_runs):
        saved = all_saved[run]
        transposed = Rows(scratch, size)
        transpose(transposed, Rows(from_memory[run], width), size, width)
        clear(flows)
        for t in range(length - 1, -1, -1):
            for chunk in range(n_chunks):
                sample = chunk * length + t
                own = saved[sample * stride :]
                goes_on = float32(t + 1 < length and not ended[run, sample])
                has_acted = not acted.shape[1] or acted[run, sample]
                # The flow reaches the state of an agent that has acted, and else passes it by.
                reaches = goes_on if has_acted else float32(0)
                passes = goes_on - reaches
                flow = flows[chunk * size :]
                given = grad_states[run, sample]
                keep = own[_KEEP * size :]
                for j in range(size):
                    grad[j] = given[j] + reaches * flow[j]
                for j in range(size):
                    flow[j] = passes * flow[j] + keep[j] * grad[j]
                _advance_backward(
                    own, grad, projected[sample * width :], recalled[sample * width :]
                )
            if t:
                step = Matrix(recalled[t * width :], length * width, 1)
                total = Rows(flows, size)
                multiply(total, total, step, transposed, (n_chunks, width, size))

        clear(grad_from_input[run])
        clear(grad_from_memory[run])
        clear(grad_biases[run])
        grads = Rows(projected, width)
        shape = (n_samples, n_in, width)
        add_weight_gradient(grad_from_input[run], Rows(x[run], n_in), grads, shape, scratch)
        add_rows(grad_biases[run], grads, n_samples, width)
        grads = Rows(recalled, width)
        shape = (n_samples, size, width)
        add_weight_gradient(grad_from_memory[run], Rows(saved, stride), grads, shape, scratch)
        add_rows(grad_biases[run, width:], grads, n_samples, width)
        if grad_x.shape[1]:
            transpose_in_slabs(scratch, from_input[run], n_in, width)
            input_gradient(grad_x[run], projected, scratch, (n_samples, n_in, width))
