"""exp, log and the activations of one float32. Unlike libm's, a loop over these vectorises.

Each is within a few units in the last place, and treats infinities and NaN as torch does. The quick
ones serve the networks' kernels. Their error is below 4e-7, which is small only beside 1.
"""

import math

import numpy as np
from numpy import float32, int32

from seedbed.agents.accel.cpu.jit import kernel

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
# log(2) in two parts. The first has so few bits that its product with an exponent is exact.
_LOG_2_HIGH = float32(355 / 512)
_LOG_2_LOW = float32(math.log(2) - 355 / 512)
_LOG2_E = float32(1 / math.log(2))

_EXP_LOWEST = float32(-105)  # exp gives 0 from here down
_EXP_HIGHEST = float32(89)  # and infinity from here up
_E = tuple(float32(1 / math.factorial(n)) for n in range(2, 8))  # its Taylor series

_LEAST_NORMAL = np.finfo(float32).smallest_normal
_SQRT_HALF_BITS = float32(math.sqrt(0.5)).view(int32)
_L = tuple(float32(2 / n) for n in (3, 5, 7, 9))  # the series of 2 atanh

# A minimax fit of tanh(x) = x P(x^2) / Q(x^2), up to the |x| at which float32 saturates.
_TANH_LIMIT = float32(7.9)
_P = tuple(map(float32, (1, 1.34528564e-01, 3.58164056e-03, 2.20668953e-05, 1.54895617e-08)))
_Q = tuple(map(float32, (1, 4.67861862e-01, 2.62023284e-02, 3.42797971e-04, 8.62369095e-07)))


@kernel(inline=True)
def _clamp(x: float32, low: float32, high: float32) -> float32:
    """NaN passes through."""
    x = high if x > high else x
    return low if x < low else x


@kernel(inline=True)
def _power_of_two(n: int32) -> float32:
    return int32(int32(n + int32(_EXPONENT_BIAS)) << int32(_MANTISSA_BITS)).view(float32)


@kernel(inline=True, in_order=True)
def exp(x: float32) -> float32:
    """2^n * exp(r), for the whole number n that leaves the smallest rest r = x - n log(2)."""
    x = _clamp(x, _EXP_LOWEST, _EXP_HIGHEST)
    n = np.rint(x * _LOG2_E)
    r = x - n * _LOG_2_HIGH - n * _LOG_2_LOW
    series = _E[0] + r * (_E[1] + r * (_E[2] + r * (_E[3] + r * (_E[4] + r * _E[5]))))
    y = float32(1) + (r + r * r * series)
    # 2^n itself may be out of range while the result is not, so it is applied in two halves.
    whole = int32(n if n == n else float32(0))
    half = int32(whole >> int32(1))
    return y * _power_of_two(half) * _power_of_two(int32(whole - half))


@kernel(inline=True, in_order=True)
def log(x: float32) -> float32:
    """n log(2) + log(m), for x = 2^n * m with m near 1. log(m) = 2 atanh((m - 1) / (m + 1))."""
    is_subnormal = x < _LEAST_NORMAL
    bits = float32(x * float32(2**_MANTISSA_BITS) if is_subnormal else x).view(int32)
    exponent = int32(int32(bits - _SQRT_HALF_BITS) >> int32(_MANTISSA_BITS))
    m = int32(bits - int32(exponent << int32(_MANTISSA_BITS))).view(float32)
    n = float32(exponent) - float32(_MANTISSA_BITS if is_subnormal else 0)
    f = m - float32(1)
    s = f / (m + float32(1))
    z = s * s
    log_m = f - s * (f - z * (_L[0] + z * (_L[1] + z * (_L[2] + z * _L[3]))))
    y = n * _LOG_2_HIGH + (log_m + n * _LOG_2_LOW)
    y = y if x < float32(np.inf) else x
    y = float32(-np.inf) if x == float32(0) else y
    return float32(np.nan) if x < float32(0) else y


@kernel(inline=True, in_order=True)
def quick_tanh(x: float32) -> float32:
    x = _clamp(x, -_TANH_LIMIT, _TANH_LIMIT)
    s = x * x
    numerator = _P[0] + s * (_P[1] + s * (_P[2] + s * (_P[3] + s * _P[4])))
    denominator = _Q[0] + s * (_Q[1] + s * (_Q[2] + s * (_Q[3] + s * _Q[4])))
    return x * numerator / denominator


@kernel(inline=True, in_order=True)
def quick_sigmoid(x: float32) -> float32:
    return float32(0.5) + float32(0.5) * quick_tanh(float32(0.5) * x)


@kernel(inline=True, in_order=True)
def tanh(x: float32) -> float32:
    """Near 0 the formula with exp would cancel, and there the quick one is as good."""
    near = quick_tanh(x)
    far = np.copysign(float32(1) - float32(2) / (exp(float32(2) * abs(x)) + float32(1)), x)
    return near if abs(x) < float32(0.75) else far


@kernel(inline=True, in_order=True)
def sigmoid(x: float32) -> float32:
    return float32(1) / (float32(1) + exp(-x))


@kernel(inline=True, in_order=True)
def relu(x: float32) -> float32:
    return relu_backward(x, x)


@kernel(inline=True, in_order=True)
def relu_backward(grad: float32, y: float32) -> float32:
    # Without the + 0, a loop in place stores only the zeros, under a mask, which is slow on AMD.
    return float32(0) if y <= float32(0) else grad + float32(0)
