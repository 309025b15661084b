"""Runs a list of elementwise operations and reductions in one call, without Python in between.

An instruction is a row of integers:

    operation, working type, three loop lengths (the innermost last),
    then for the output and up to three inputs: address, type, three strides in bytes

Operands that are strided, broadcast or of another type are first copied into a register, so
each operation is written once, as a plain loop over contiguous numbers.
"""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy import ndarray

from seedbed.agents.accel.cpu.intrinsics import pointer
from seedbed.agents.accel.cpu.jit import kernel

COPY, NEG, ABS, SQRT, SIGN = range(5)
ADD, SUB, MUL, DIV, MAX, MIN, LT, LE, EQ, NE, AND, OR, XOR, SHIFT = range(5, 19)
WHERE = 19
CHECK = 20  # raises unless 0 <= a < b, and writes nothing
FOLD_ADD, FOLD_MAX = 21, 22  # merge the innermost loop into a single output

F32, F64, I64, BOOL = range(4)

OUT, A, B, C, WIDTH = range(5, 30, 5)  # where each operand starts in an instruction
CHUNK = 512


@register_jitable
def n_inputs(op: int) -> int:
    return 1 if op < ADD else 3 if op == WHERE else 2


@kernel()
def _read_as(source_like: Any, address: int, stride: int, register: Any, n: int) -> None:
    if stride == 0:
        value = pointer(address, source_like)[0]
        for i in range(n):
            register[i] = value
    else:
        for i in range(n):
            register[i] = pointer(address + i * stride, source_like)[0]


@kernel()
def _read(kind: int, address: int, stride: int, register: Any, n: int) -> None:
    if kind == F32:
        _read_as(np.float32(0), address, stride, register, n)
    elif kind == F64:
        _read_as(np.float64(0), address, stride, register, n)
    elif kind == I64:
        _read_as(np.int64(0), address, stride, register, n)
    else:
        _read_as(np.uint8(0), address, stride, register, n)


@kernel()
def _write(kind: int, address: int, stride: int, register: Any, n: int) -> None:
    if kind == BOOL:
        for i in range(n):
            pointer(address + i * stride, np.uint8(0))[0] = register[i] != 0
    else:  # any other output already has the working type
        for i in range(n):
            pointer(address + i * stride, register[0])[0] = register[i]


@kernel()
def _compute(op: int, y: Any, a: Any, b: Any, c: Any, n: int) -> None:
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
        for i in range(n): y[i] = np.int64(a[i]) >> min(np.uint64(b[i]), np.uint64(63))
    # fmt: on


@kernel()
def _address(row: Any, operand: int, i: int, j: int, k: int) -> int:
    return row[operand] + i * row[operand + 2] + j * row[operand + 3] + k * row[operand + 4]


@kernel()
def _execute(row: Any, registers: int, like: Any, size: int) -> None:
    op, working, length = row[0], row[1], row[4]

    def is_direct(operand: int) -> bool:
        return row[operand + 1] == working and row[operand + 4] == size

    def place(operand: int, i: int, j: int, k: int) -> Any:
        register = registers + (operand // 5 - 1) * CHUNK * 8
        return pointer(_address(row, operand, i, j, k) if is_direct(operand) else register, like)

    for i in range(row[2]):
        for j in range(row[3]):
            for k in range(0, length, CHUNK):
                n = min(CHUNK, length - k)
                for operand in range(A, A + 5 * n_inputs(op), 5):
                    if not is_direct(operand):
                        source, target = _address(row, operand, i, j, k), place(operand, i, j, k)
                        _read(row[operand + 1], source, row[operand + 4], target, n)
                y = place(OUT, i, j, k)
                _compute(op, y, place(A, i, j, k), place(B, i, j, k), place(C, i, j, k), n)
                if not is_direct(OUT) and op != CHECK:
                    count = 1 if op >= FOLD_ADD else n
                    _write(row[OUT + 1], _address(row, OUT, i, j, k), row[OUT + 4], y, count)


@kernel("void(i8[:, ::1], i8[::1])")
def run(program: ndarray, registers: ndarray) -> None:
    """`registers` is scratch space of 4 * CHUNK numbers."""
    for index in range(len(program)):
        row = pointer(program.ctypes.data + index * WIDTH * 8, np.int64(0))
        if row[1] == F32:
            _execute(row, registers.ctypes.data, np.float32(0), 4)
        elif row[1] == F64:
            _execute(row, registers.ctypes.data, np.float64(0), 8)
        else:
            _execute(row, registers.ctypes.data, np.int64(0), 8)
