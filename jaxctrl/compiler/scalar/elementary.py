"""exp, log, sin and their kin as plain arithmetic.

A call to libm would take the lanes of a vector one at a time. These have no call and no branch on
their usual path, and are within a few units of the last place.
"""

import math
from collections.abc import Sequence
from decimal import Context, Decimal
from fractions import Fraction
from functools import cache, reduce

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from .code import INDEX, REAL, Code, Entry, is_known

_HALF_PI = Fraction("1.5707963267948966192313216916397514420985846996875529104874723")
_LOG_2 = Fraction(Decimal(2).ln(Context(prec=60)))
# Adding this rounds to a whole number, which then stands in the last bits.
_ROUNDER = 1.5 * 2**52
_MANTISSA, _BIAS = 52, 1023
# Whole multiples of a piece of π/2 are exact up to this angle.
_LARGEST_ANGLE = 2.0**20
# Beyond this, exp(−x) is lost beside 1.
_SATURATED = 40.0


def polynomial(code: Code, x: Entry, coefficients: Sequence[float]) -> Entry:
    """The constant comes first.

    Horner's scheme has the fewest operations, which suits a batch. One case alone would wait for
    each of them, so it gets Estrin's, whose terms the processor can work on at once.
    """
    terms = list(coefficients)
    if code.is_batched:
        return reduce(lambda total, term: total * x + term, terms[::-1])
    while len(terms) > 1:
        pairs = zip(terms[::2], terms[1::2], strict=False)
        terms, x = [low + high * x for low, high in pairs] + terms[len(terms) // 2 * 2 :], x * x
    return terms[0]


@cache
def _economised(series: tuple[float, ...], low: float, high: float, count: int) -> list[float]:
    """A Taylor series cut down to `count` terms, with its error spread from `low` to `high`."""
    terms = np.array(series)
    for degree in range(len(series) - 1, count - 1, -1):
        ripple = Chebyshev.basis(degree, [low, high]).convert(kind=Polynomial).coef
        terms = (terms - terms[-1] / ripple[-1] * ripple)[:-1]
    return terms.tolist()


def _reduced(code: Code, x: Entry, period: Fraction, pieces: int) -> tuple[Entry, Entry]:
    """The n and r of x = n · period + r, by Cody and Waite's method."""
    shifted = x * float(1 / period) + _ROUNDER
    count = shifted - _ROUNDER
    for piece in range(pieces):
        fraction, exponent = math.frexp(period)
        bits = 53 if piece == pieces - 1 else 32
        leading = math.ldexp(round(math.ldexp(fraction, bits)), exponent - bits)
        x, period = x - count * leading, period - Fraction(leading)
    return code.bitcast(shifted, INDEX) - np.float64(_ROUNDER).view(INDEX), x


def _exponential(code: Code, x: Entry) -> tuple[Entry, Entry]:
    """The n and p of exp(x) = 2ⁿ (1 + p)."""
    count, r = _reduced(code, x, _LOG_2, 2)
    series = tuple(1 / math.factorial(n) for n in range(2, 16))
    return count, r + r * r * polynomial(code, r, _economised(series, -0.35, 0.35, 11))


def _power_of_two(code: Code, exponent: Entry) -> Entry:
    return code.bitcast((exponent + _BIAS) << _MANTISSA, REAL)


def exp(code: Code, x: Entry) -> Entry:
    count, excess = _exponential(code, code.clamp(x, -746.0, 710.0))
    half = count >> 1  # In two factors, the power underflows and overflows where it should.
    return (1 + excess) * _power_of_two(code, half) * _power_of_two(code, count - half)


def _saturating_expm1(code: Code, x: Entry) -> Entry:
    count, excess = _exponential(code, code.clamp(x, -_SATURATED, _SATURATED))
    power = _power_of_two(code, count)
    return power * excess + (power - 1)


def expm1(code: Code, x: Entry) -> Entry:
    return code.select(x > _SATURATED, exp(code, x), _saturating_expm1(code, x))


def tanh(code: Code, x: Entry) -> Entry:
    excess = _saturating_expm1(code, x + x)
    return excess / (excess + 2)


def sine_and_cosine(code: Code, x: Entry) -> tuple[Entry, Entry]:
    def series(first: int, square: Entry) -> Entry:
        terms = tuple((-1) ** (n // 2) / math.factorial(n) for n in range(first, 22, 2))
        return polynomial(code, square, _economised(terms, 0, 0.62, 9 - first))

    def written() -> tuple[Entry, Entry]:
        quarters, r = _reduced(code, x, _HALF_PI, 4)
        sine, cosine = r + r * r * r * series(3, r * r), 1 + r * r * series(2, r * r)
        is_even = code.equal(quarters & 1, 0)
        results = []
        for turn, pair in enumerate([(sine, cosine), (cosine, sine)]):
            bits = code.bitcast(code.select(is_even, *pair), INDEX)
            results.append(code.variable(code.bitcast(bits ^ (quarters + turn & 2) << 62, REAL)))
        with code.when(code.apply("fabs", x) > _LARGEST_ANGLE, is_rare=True):
            code.store(results[0], 0, code.apply("sin", x))
            code.store(results[1], 0, code.apply("cos", x))
        return code.load(results[0]), code.load(results[1])

    if is_known(x):
        return np.sin(x), np.cos(x)
    if (x := code.settled(x)).is_early:
        return code.apply("sin", x), code.apply("cos", x)
    return code.once(sine_and_cosine, (x,), written)


def log(code: Code, x: Entry) -> Entry:
    """x = 2ⁿ (1 + f) with 1 + f near 1, and log(1 + f) = 2 atanh(s) with s = f / (2 + f)."""
    bits = code.bitcast(x, INDEX)
    count = (bits - np.sqrt(0.5).view(INDEX)) >> _MANTISSA
    f = code.bitcast(bits - (count << _MANTISSA), REAL) - 1
    s = f / (2 + f)
    series = tuple(2 / n for n in range(3, 28, 2))
    tail = s * s * polynomial(code, s * s, _economised(series, 0, 0.0295, 7))
    result = code.convert(count, REAL) * float(_LOG_2) + (f - s * (f - tail))
    special = code.select(code.equal(x, 0), -np.inf, code.select(x < 0, np.nan, x))
    return code.select((x > 0) & (x < np.inf), result, special)


def log1p(code: Code, x: Entry) -> Entry:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return log(code, rounded) + code.select((rounded > 0) & (rounded < np.inf), lost, 0)


@cache
def _erf_inv_fit(low: float, high: float, power: int) -> list[float]:
    """erfinv(x) / x as a polynomial in v from `low` to `high`, where v^`power` = −log(1 − x²)."""
    from scipy.special import erfcinv, erfinv

    def ratio(place: np.ndarray) -> np.ndarray:
        w = (low + (high - low) * (place + 1) / 2) ** power
        x = np.sqrt(-np.expm1(-w))
        return np.where(x < 0.5, erfinv(x), erfcinv(np.exp(-w) / (1 + x))) / x

    return Chebyshev.interpolate(ratio, 22).convert(kind=Polynomial).coef.tolist()


def erf_inv(code: Code, x: Entry) -> Entry:
    """After M. Giles, "Approximating the erfinv function", 2010, with fits of our own."""

    def fit(v: Entry, low: float, high: float, power: int) -> Entry:
        place = (v - (low + high) / 2) * (2 / (high - low))
        return polynomial(code, place, _erf_inv_fit(low, high, power))

    w = -log(code, (1 - x) * (1 + x))
    ratio = code.variable(fit(w, 0, 6.25, 1))
    with code.when(w > 6.25, is_rare=True):
        root = code.apply("sqrt", w)
        far = code.select(w < np.inf, fit(root, 4, 6.1, 2), np.inf)
        code.store(ratio, 0, code.select(root < 4, fit(root, 2.5, 4, 2), far))
    return code.load(ratio) * x
