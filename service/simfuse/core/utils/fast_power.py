"""Powers in plain arithmetic, so that a kernel's loop over them is vectorized.

The C library's `pow` is scalar, and about ten times slower.
"""

from math import factorial, log

import numpy as np

from simfuse.core.utils.jit import inlined

MAX_INTEGER_EXPONENT = 15

# Taylor series, to float64 precision, of log2((1 + s) / (1 - s)) / s in s², and of 2^x.
_LOG2_COEFFICIENTS = tuple(2 / log(2) / (2 * n + 1) for n in range(10))
_EXP2_COEFFICIENTS = tuple(log(2) ** n / factorial(n) for n in range(14))
_SQRT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_FRACTION_BITS, _BIAS = 52, 1023


@inlined
def compute_integer_power(base: float, exponent: int) -> float:
    """Return `base ** exponent`, for an `exponent` from 0 to `MAX_INTEGER_EXPONENT`."""
    square = base * base
    fourth = square * square
    low = (base if exponent & 1 else 1.0) * (square if exponent & 2 else 1.0)
    return low * (fourth if exponent & 4 else 1.0) * (fourth * fourth if exponent & 8 else 1.0)


@inlined
def compute_power(base: float, exponent: float) -> float:
    """Return `base ** exponent` with a relative error below 1e-12, for a positive `exponent`.

    A NaN or subnormal `base` is treated as 0.
    """
    bits = np.float64(base).view(np.int64)
    binary_exponent = (bits - _SQRT_HALF_BITS) >> _FRACTION_BITS
    mantissa = np.int64(bits - (binary_exponent << _FRACTION_BITS)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    log2_base = np.int32(binary_exponent) + s * _evaluate_polynomial(_LOG2_COEFFICIENTS, s * s)
    log2_result = min(exponent * log2_base, 1.0 * _BIAS)
    integer_part = np.floor(max(log2_result, 1.0 - _BIAS) + 0.5)
    power_of_two = np.int64(np.int64(np.int32(integer_part) + _BIAS) << _FRACTION_BITS).view(
        np.float64
    )
    result: float = power_of_two * _evaluate_polynomial(
        _EXP2_COEFFICIENTS, log2_result - integer_part
    )
    return result if (base >= 2.0 ** (1 - _BIAS)) & (log2_result >= 1 - _BIAS) else 0.0


@inlined
def _evaluate_polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Apply Horner's rule to the even and odd terms separately, so that the CPU overlaps them."""
    even = odd = 0.0
    for n in range(len(coefficients) - 2, -1, -2):
        even, odd = even * (x * x) + coefficients[n], odd * (x * x) + coefficients[n + 1]
    return even + x * odd
