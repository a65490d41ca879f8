"""Elementary functions that stay in vector registers; the C library's take a lane at a time."""

import math

from gdbench.kernels.jit import helper
from gdbench.kernels.pack import Pack, double, exponent, like, power_of_two, where

_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6
# Adding this rounds to a whole number and leaves a double's exponent for it in the low bits.
_TO_EXPONENT = 1.5 * 2.0**52 + 1023
# Here that exponent is all zeros, and so is the double.
_VANISHING = -1023 * math.log(2)
# The even and the odd terms of exp's Padé approximant of order 6, as series in x².
_PADE = [math.comb(6, k) / math.perm(12, k) for k in range(7)]
_EVEN_TERMS, _ODD_TERMS = tuple(_PADE[6::-2]), tuple(_PADE[5::-2])
_ATANH_SERIES = tuple(2 / n for n in range(21, 0, -2))


@helper
def larger(a: Pack, b: Pack) -> Pack:
    """The maximum in each lane; `b` where either is NaN."""
    return where(a > b, a, b)


@helper
def smaller(a: Pack, b: Pack) -> Pack:
    """The minimum in each lane; `b` where either is NaN."""
    return where(a < b, a, b)


@helper
def polynomial(coefficients: tuple[float, ...], x: Pack) -> Pack:
    """The polynomial with these coefficients, highest power first, in float64."""
    value = double(coefficients[0])
    for index in range(1, len(coefficients)):
        value = value * x + coefficients[index]
    return value


@helper
def exp_as_ratio(x: Pack) -> tuple[Pack, Pack]:
    """exp(x) for x <= 710, and 0 below about 1e-308, as a numerator and a denominator.

    A sigmoid or a tanh has a division of its own to share with this one.
    """
    wide = larger(double(_VANISHING), double(x))
    shifted = wide * (1 / math.log(2)) + _TO_EXPONENT
    twos = shifted - _TO_EXPONENT
    rest = wide - twos * _LN2_HIGH - twos * _LN2_LOW
    square = rest * rest
    even, odd = polynomial(_EVEN_TERMS, square), polynomial(_ODD_TERMS, square)
    return like((even + rest * odd) * power_of_two(shifted), x), like(even - rest * odd, x)


@helper
def log1p(x: Pack) -> Pack:
    """log(1 + x) for finite x > -0.3, in float64."""
    wide = double(x)
    twos = exponent((wide + 1.0) * math.sqrt(2))
    power = power_of_two(twos + _TO_EXPONENT)
    ratio = (wide + (1.0 - power)) / (wide + (1.0 + power))
    return twos * math.log(2) + ratio * polynomial(_ATANH_SERIES, ratio * ratio)


@helper
def logarithm(x: Pack) -> Pack:
    """log(x) for finite float64 x > 0."""
    twos = exponent(x * math.sqrt(2))
    return twos * math.log(2) + log1p(x / power_of_two(twos + _TO_EXPONENT) - 1.0)
