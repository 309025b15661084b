"""Runs a list of elementwise operations and reductions in one call, without Python in between.

An instruction is a row of integers:

    operation, working type, three loop lengths (the innermost last),
    then for the output and up to three inputs: address, type, three strides in bytes

Operands that are strided, broadcast or of another type are first copied into a register, so
each operation is written once, as a plain loop over contiguous numbers. A register holds CHUNK
numbers, so the innermost loop goes through in chunks.
"""

from typing import Protocol, SupportsFloat

import numpy as np
from numba.extending import register_jitable
from numpy import ndarray

from seedbed.agents.accel.cpu import functions
from seedbed.agents.accel.cpu.intrinsics import pointer
from seedbed.agents.accel.cpu.jit import kernel, takes
from seedbed.agents.accel.cpu.matrices import Rows, transpose

# The operations. `n_inputs` and `_execute` rely on their order.
COPY, NEG, ABS, SQRT, SIGN = range(5)
EXP, LOG, TANH, SIGMOID = range(5, 9)  # only in F32
ADD, SUB, MUL, DIV, MAX, MIN, LT, LE, EQ, NE, AND, OR, XOR, SHIFT = range(9, 23)
WHERE = 23
CHECK = 24  # raises unless 0 <= a < b, and writes nothing
FOLD_ADD, FOLD_MAX = 25, 26  # merge b[0] and the innermost loop of `a` into a single output
# These three need no register.
TRANSPOSE = 27  # COPY in F32. The output is contiguous in the inner loop, and `a` in the middle one
TAKE = 28  # out[j, k] = b[a[j], k], where `b` has the stride of its rows in the middle loop
ARGMAX = 29  # out[j] = the first k with the largest a[j, k], in F32. NaN ranks highest, as in torch

# The types of numbers. BOOL is never the working type.
F32, F64, I64, BOOL = range(4)

# The columns of an instruction, and those of an operand counted from its first.
N_LOOPS = 3
_OPERATION, _WORKING_TYPE, _OUTER_LENGTH, _MIDDLE_LENGTH, _INNER_LENGTH = range(5)
_ADDRESS, _TYPE, _OUTER_STRIDE, _MIDDLE_STRIDE, _INNER_STRIDE = range(5)
_OPERAND_WIDTH = 5
OUT, A, B, C = 5, 10, 15, 20  # the first column of each operand
WIDTH = C + _OPERAND_WIDTH

N_REGISTERS = 4  # one for each operand
CHUNK = 512
_WORD = 8  # the bytes of an instruction's entry, and of the widest number in a register
MAX_SHIFT = 63


class _Numbers(Protocol):
    """A pointer to numbers of the working type."""

    def __getitem__(self, index: int) -> float: ...
    def __setitem__(self, index: int, value: SupportsFloat) -> None: ...


class _Instruction(Protocol):
    """A pointer to an instruction's row."""

    def __getitem__(self, column: int) -> int: ...


@register_jitable
def n_inputs(op: int) -> int:
    if op < ADD:
        return 1
    return 3 if op == WHERE else 2


@kernel()
def _read_as(
    like: np.number, size: int, address: int, stride: int, register: _Numbers, n: int
) -> None:
    """The source's numbers have the type of `like`, and `size` bytes."""
    source = pointer(address, like)
    if stride == 0:
        value = source[0]
        for i in range(n):
            register[i] = value
    elif stride == size:  # apart from the next case, so that it vectorises
        for i in range(n):
            register[i] = source[i]
    else:
        for i in range(n):
            register[i] = pointer(address + i * stride, like)[0]


@kernel()
def _read(kind: int, address: int, stride: int, register: _Numbers, n: int) -> None:
    """Fill the register with `n` numbers of the type `kind`, which lie `stride` bytes apart."""
    if kind == F32:
        _read_as(np.float32(0), 4, address, stride, register, n)
    elif kind == F64:
        _read_as(np.float64(0), 8, address, stride, register, n)
    elif kind == I64:
        _read_as(np.int64(0), 8, address, stride, register, n)
    else:
        _read_as(np.uint8(0), 1, address, stride, register, n)


@kernel()
def _write(kind: int, size: int, address: int, stride: int, register: _Numbers, n: int) -> None:
    """The reverse of `_read`. An output is BOOL, or has the working type of `size` bytes."""
    # fmt: off
    if kind == BOOL and stride == 1:
        for i in range(n): pointer(address, np.uint8(0))[i] = register[i] != 0
    elif kind == BOOL:
        for i in range(n): pointer(address + i * stride, np.uint8(0))[0] = register[i] != 0
    elif stride == size:
        for i in range(n): pointer(address, register[0])[i] = register[i]
    else:
        for i in range(n): pointer(address + i * stride, register[0])[0] = register[i]
    # fmt: on


@kernel(in_order=True)
def _apply_function(op: int, y_address: int, a_address: int, n: int) -> None:
    """y = op(a) for `n` contiguous numbers in F32."""
    y = pointer(y_address, np.float32(0))
    a = pointer(a_address, np.float32(0))
    # fmt: off
    if op == EXP:
        for i in range(n): y[i] = functions.exp(a[i])
    elif op == LOG:
        for i in range(n): y[i] = functions.log(a[i])
    elif op == TANH:
        for i in range(n): y[i] = functions.tanh(a[i])
    else:
        for i in range(n): y[i] = functions.sigmoid(a[i])
    # fmt: on


@kernel()
def _compute(op: int, y: _Numbers, a: _Numbers, b: _Numbers, c: _Numbers, n: int) -> None:
    """y = op(a, b, c) for `n` contiguous numbers. An operation ignores the inputs it lacks."""
    # fmt: off
    if op == COPY:
        for i in range(n): y[i] = a[i]
    elif op == MUL:
        for i in range(n): y[i] = a[i] * b[i]
    elif op == ADD:
        for i in range(n): y[i] = a[i] + b[i]
    elif op == SUB:
        for i in range(n): y[i] = a[i] - b[i]
    elif op == DIV:
        for i in range(n): y[i] = a[i] / b[i]
    elif op == WHERE:
        for i in range(n):
            yes, no = b[i], c[i]  # read both, so that the loop has no branch
            y[i] = yes if a[i] != 0 else no
    elif op == MAX:
        for i in range(n): y[i] = np.maximum(a[i], b[i])
    elif op == MIN:
        for i in range(n): y[i] = np.minimum(a[i], b[i])
    elif op == LT:
        for i in range(n): y[i] = a[i] < b[i]
    elif op == LE:
        for i in range(n): y[i] = a[i] <= b[i]
    elif op == EQ:
        for i in range(n): y[i] = a[i] == b[i]
    elif op == NE:
        for i in range(n): y[i] = a[i] != b[i]
    elif op == NEG:
        for i in range(n): y[i] = -a[i]
    elif op == ABS:
        for i in range(n): y[i] = abs(a[i])
    elif op == SQRT:
        for i in range(n): y[i] = np.sqrt(a[i])
    elif op == SIGN:
        for i in range(n): y[i] = np.int32(a[i] > 0) - np.int32(a[i] < 0)
    elif op == FOLD_ADD:
        total = a[0]
        for i in range(n - 1): total += a[i + 1]
        y[0] = b[0] + total
    elif op == FOLD_MAX:
        total = b[0]
        for i in range(n): total = np.maximum(total, a[i])
        y[0] = total
    elif op == CHECK:
        outside = False
        for i in range(n): outside |= (a[i] < 0) | (a[i] >= b[i])
        if outside: raise IndexError("index out of range")
    elif op == AND:
        for i in range(n): y[i] = np.int64(a[i]) & np.int64(b[i])
    elif op == OR:
        for i in range(n): y[i] = np.int64(a[i]) | np.int64(b[i])
    elif op == XOR:
        for i in range(n): y[i] = np.int64(a[i]) ^ np.int64(b[i])
    elif op == SHIFT:
        for i in range(n): y[i] = np.int64(a[i]) >> min(np.uint64(b[i]), np.uint64(MAX_SHIFT))
    # fmt: on


@kernel()
def _address(row: _Instruction, operand: int, i: int, j: int, k: int) -> int:
    """Of the operand's element at these indices of the three loops."""
    return (
        row[operand + _ADDRESS]
        + i * row[operand + _OUTER_STRIDE]
        + j * row[operand + _MIDDLE_STRIDE]
        + k * row[operand + _INNER_STRIDE]
    )


@kernel()
def _execute(row: _Instruction, registers: int, like: np.number, size: int) -> None:
    """Run one instruction. `like` is a number of its working type, which has `size` bytes."""
    op = row[_OPERATION]
    length = row[_INNER_LENGTH]
    # A loop that writes where it reads does not vectorise, so its results go through a register.
    is_in_place = row[OUT + _ADDRESS] in (row[A + _ADDRESS], row[B + _ADDRESS], row[C + _ADDRESS])

    def is_direct(operand: int) -> bool:
        """Whether the operand can be used where it lies, without a register."""
        return row[operand + _TYPE] == row[_WORKING_TYPE] and row[operand + _INNER_STRIDE] == size

    writes_directly = is_direct(OUT) and not is_in_place
    for i in range(row[_OUTER_LENGTH]):
        for j in range(row[_MIDDLE_LENGTH]):
            for k in range(0, length, CHUNK):
                n = min(CHUNK, length - k)
                a = b = c = 0  # the inputs' addresses, which are pushed in from the last one on
                for number in range(n_inputs(op), 0, -1):
                    operand = OUT + number * _OPERAND_WIDTH
                    source = _address(row, operand, i, j, k)
                    if not is_direct(operand):
                        register = registers + number * CHUNK * _WORD
                        stride = row[operand + _INNER_STRIDE]
                        _read(row[operand + _TYPE], source, stride, pointer(register, like), n)
                        source = register
                    a, b, c = source, a, b

                out = _address(row, OUT, i, j, k)
                y = out if writes_directly else registers
                results = pointer(y, like)
                if EXP <= op <= SIGMOID:
                    _apply_function(op, y, a, n)
                else:
                    _compute(op, results, pointer(a, like), pointer(b, like), pointer(c, like), n)
                if not writes_directly and op != CHECK:
                    count = 1 if op >= FOLD_ADD else n
                    _write(row[OUT + _TYPE], size, out, row[OUT + _INNER_STRIDE], results, count)


@kernel()
def _transpose(row: _Instruction) -> None:
    def rows_of(operand: int, i: int, stride: int) -> Rows:
        first = pointer(_address(row, operand, i, 0, 0), np.float32(0))
        return Rows(first, row[operand + stride] // 4)

    for i in range(row[_OUTER_LENGTH]):
        out = rows_of(OUT, i, _MIDDLE_STRIDE)
        a = rows_of(A, i, _INNER_STRIDE)
        transpose(out, a, row[_INNER_LENGTH], row[_MIDDLE_LENGTH])


@kernel()
def _take(row: _Instruction, like: np.number) -> None:
    """The rows are contiguous, and their numbers have the size of `like`."""
    length = row[_INNER_LENGTH]
    for j in range(row[_MIDDLE_LENGTH]):
        index = pointer(_address(row, A, 0, j, 0), np.int64(0))[0]
        out = pointer(_address(row, OUT, 0, j, 0), like)
        source = pointer(_address(row, B, 0, index, 0), like)
        for k in range(length):
            out[k] = source[k]


@kernel()
def _argmax(row: _Instruction) -> None:
    for j in range(row[_MIDDLE_LENGTH]):
        numbers = pointer(_address(row, A, 0, j, 0), np.float32(0))  # contiguous
        best = numbers[0]
        index = 0
        for k in range(1, row[_INNER_LENGTH]):
            is_better = (best == best) & ~(numbers[k] <= best)
            best = numbers[k] if is_better else best
            index = k if is_better else index
        pointer(_address(row, OUT, 0, j, 0), np.int64(0))[0] = index


@kernel(takes("i8[:, ::1]", "i8[::1]"))
def run(program: ndarray, registers: ndarray) -> None:
    """Run program [instruction, WIDTH] in order. registers [N_REGISTERS * CHUNK] is scratch."""
    for index in range(len(program)):
        row = pointer(program.ctypes.data + index * WIDTH * _WORD, np.int64(0))
        if row[_OPERATION] == TRANSPOSE:
            _transpose(row)
        elif row[_OPERATION] == ARGMAX:
            _argmax(row)
        elif row[_OPERATION] == TAKE and row[_WORKING_TYPE] == F32:
            _take(row, np.int32(0))
        elif row[_OPERATION] == TAKE:
            _take(row, np.int64(0))
        elif row[_WORKING_TYPE] == F32:
            _execute(row, registers.ctypes.data, np.float32(0), size=4)
        elif row[_WORKING_TYPE] == F64:
            _execute(row, registers.ctypes.data, np.float64(0), size=8)
        else:
            _execute(row, registers.ctypes.data, np.int64(0), size=8)
