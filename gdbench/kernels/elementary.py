"""Elementary functions that stay in vector registers; the C library's take a lane at a time."""

import math

from gdbench.kernels.jit import helper
from gdbench.kernels.pack import Pack, double, exponent, like, power_of_two, where

_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6
# Adding this rounds to a whole number and leaves a double's exponent for it in the low bits.
_TO_EXPONENT = 1.5 * 2.0**52 + 1023
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / n for n in range(21, 0, -2))


@helper
def larger(a: Pack, b: Pack) -> Pack:
    """`b` where either is NaN."""
    return where(a > b, a, b)


@helper
def smaller(a: Pack, b: Pack) -> Pack:
    """`b` where either is NaN."""
    return where(a < b, a, b)


@helper
def _polynomial(coefficients: tuple[float, ...], x: Pack) -> Pack:
    value = double(coefficients[0])
    for index in range(1, len(coefficients)):
        value = value * x + coefficients[index]
    return value


@helper
def exp_of_negative(x: Pack) -> Pack:
    """exp(x) for x <= 0, and 0 where that would be subnormal."""
    wide = double(x)
    shifted = wide * (1 / math.log(2)) + _TO_EXPONENT
    twos = shifted - _TO_EXPONENT
    rest = wide - twos * _LN2_HIGH - twos * _LN2_LOW
    value = _polynomial(_EXP_SERIES, rest) * power_of_two(shifted)
    return like(where(wide < -708.0, 0.0, value), x)


@helper
def log1p(x: Pack) -> Pack:
    """log(1 + x) for finite x >= 0, in float64."""
    wide = double(x)
    twos = exponent((wide + 1.0) * math.sqrt(2))
    power = power_of_two(twos + _TO_EXPONENT)
    ratio = (wide + (1.0 - power)) / (wide + (1.0 + power))
    return twos * math.log(2) + ratio * _polynomial(_ATANH_SERIES, ratio * ratio)
