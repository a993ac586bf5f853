"""JAX's operations on single entries, with XLA's results where C leaves them undefined.

float32 is computed in 64 bits, but whatever *decides* rounds its arguments to 32 first. So
`t >= 0.3` turns true in the same sample as it does in `lax.scan`.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from jax import lax

from ..program import Operation
from ..rounding import NATIVE_EPSILON, epsilon_p
from . import elementary
from .arrays import Array, Index, Lazy, Workspace, working_type
from .code import FLAG, REAL, Code, Entry, is_known

Rule = Callable[..., Entry]

_DECIDING = frozenset(
    """bitcast_convert_type ceil convert_element_type eq eq_to floor ge gt is_finite le le_to lt
    lt_to ne nextafter round sign""".split()
)


def maximum(code: Code, a: Entry, b: Entry) -> Entry:
    return _extreme(code, a, b, is_largest=True)


def minimum(code: Code, a: Entry, b: Entry) -> Entry:
    return _extreme(code, a, b, is_largest=False)


def _extreme(code: Code, a: Entry, b: Entry, is_largest: bool) -> Entry:
    if a.dtype == FLAG:
        return a | b if is_largest else a & b
    a, b = (b, a) if is_known(b) else (a, b)
    wins = a > b if is_largest else a < b
    return code.select(wins | is_nan(code, a), a, b)


def is_nan(code: Code, x: Entry) -> Entry:
    return code.apply("ne", x, x) if x.dtype.kind == "f" else np.False_


def less(code: Code, a: Entry, b: Entry) -> Entry:
    return ~a & b if a.dtype == FLAG else a < b


def sorts_before(code: Code, a: Entry, b: Entry) -> Entry:
    """Less, with NaN after everything else."""
    return less(code, a, b) | (is_nan(code, b) & ~is_nan(code, a))


def _at_most(code: Code, a: Entry, b: Entry) -> Entry:
    return ~a | b if a.dtype == FLAG else a <= b


def _total_order(compare: Rule) -> Rule:
    def rank(code: Code, x: Entry) -> Entry:
        if x.dtype.kind != "f":
            return x
        bits = code.bitcast(x, f"i{x.dtype.itemsize}")
        return code.select(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)

    return lambda code, a, b: compare(code, rank(code, a), rank(code, b))


def _divided(operation: str) -> Rule:
    def rule(code: Code, a: Entry, b: Entry) -> Entry:
        if a.dtype.kind == "f":
            return a / b if operation == "div" else code.apply("fmod", a, b)
        is_zero = code.equal(b, 0)
        overflows = np.False_
        if a.dtype.kind == "i":
            overflows = code.equal(a, np.iinfo(a.dtype).min) & code.equal(b, -1)
        result = code.apply(operation, a, code.select(is_zero | overflows, 1, b))
        return code.select(is_zero, ~a.dtype.type(0) if operation == "div" else a, result)

    return rule


def _shift(operation: str, kind: str) -> Rule:
    def rule(code: Code, x: Entry, places: Entry) -> Entry:
        size, last = x.dtype.itemsize, 8 * x.dtype.itemsize - 1
        places = code.convert(places, f"u{size}")
        limited = code.convert(code.select(places > last, last, places), f"{kind}{size}")
        result = code.apply(operation, code.convert(x, limited.dtype), limited)
        return code.convert(
            code.select(places > last, 0, result) if kind == "u" else result, x.dtype
        )

    return rule


def converted(code: Code, x: Entry, dtype: np.dtype) -> Entry:
    """XLA's conversion, in which a float saturates an integer and NaN gives zero."""
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return code.convert(x, dtype)
    x, limits = code.convert(x, REAL), np.iinfo(dtype)
    largest = np.floor(np.nextafter(float(limits.max + 1), 0))
    inside = code.select(is_nan(code, x), 0, code.clamp(x, float(limits.min), largest))
    whole = code.convert(inside, dtype)
    return whole if int(largest) == limits.max else code.select(x > largest, limits.max, whole)


def _integer_power(code: Code, x: Entry, *, y: int) -> Entry:
    if y < 0:
        return 1 / _integer_power(code, x, y=-y)
    if y < 2:
        return x if y else x.dtype.type(1)
    half = _integer_power(code, x, y=y // 2)
    return half * half * x if y % 2 else half * half


def _power(code: Code, x: Entry, y: Entry) -> Entry:
    if is_known(y) and y in range(-4, 5):
        return _integer_power(code, x, y=int(y))
    return code.apply("pow", x, code.convert(y, REAL))


def _select(code: Code, which: Entry, *options: Entry) -> Entry:
    if which.dtype == FLAG:
        return code.select(which, options[-1], options[0])
    chosen = options[0]
    for number, option in enumerate(options[1:], 1):
        chosen = code.select(which >= number, option, chosen)
    return chosen


def _absolute(code: Code, x: Entry) -> Entry:
    return code.apply("fabs", x) if x.dtype.kind == "f" else code.select(x < 0, -x, x)


def _sign(code: Code, x: Entry) -> Entry:
    one = x.dtype.type(1)
    return code.select(x > 0, one, code.select(x < 0, -one, x))


def _round(code: Code, x: Entry, *, rounding_method: Any) -> Entry:
    is_even = rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN
    return code.apply("rint" if is_even else "round", x)


def _calling(name: str) -> Rule:
    return lambda code, *entries: code.apply(name, *entries)


def _swapped(rule: Rule) -> Rule:
    return lambda code, a, b: rule(code, b, a)


_SAME_IN_C = """and or xor not sub neg eq ne sqrt floor ceil acos acosh asin asinh atan atan2 atanh
    cbrt cosh erf erfc exp2 log2 nextafter sinh tan"""
ON_ENTRIES: dict[str, Rule] = {name: _calling(name) for name in _SAME_IN_C.split()} | {
    "add": lambda code, a, b: a | b if a.dtype == FLAG else a + b,
    "add_any": _calling("add"),
    "mul": lambda code, a, b: a & b if a.dtype == FLAG else a * b,
    "div": _divided("div"),
    "rem": _divided("rem"),
    "max": maximum,
    "min": minimum,
    "clamp": lambda code, low, x, high: minimum(code, maximum(code, low, x), high),
    "abs": _absolute,
    "sign": _sign,
    "round": _round,
    "lt": less,
    "gt": _swapped(less),
    "le": _at_most,
    "ge": _swapped(_at_most),
    "lt_to": _total_order(less),
    "eq_to": _total_order(Code.equal),
    "le_to": _total_order(_at_most),
    "is_finite": lambda code, x: code.apply("fabs", x) < math.inf,
    "select_n": _select,
    "shift_left": _shift("shl", "u"),
    "shift_right_logical": _shift("shr", "u"),
    "shift_right_arithmetic": _shift("shr", "i"),
    "convert_element_type": lambda code, x, *, new_dtype: converted(code, x, new_dtype),
    "bitcast_convert_type": lambda code, x, *, new_dtype: code.bitcast(x, new_dtype),
    "fma": lambda code, a, b, c: code.apply("fma", a, b, c),
    "fmuladd": lambda code, a, b, c: a * b + c,
    "polynomial": lambda code, x, *terms: reduce(lambda total, term: total * x + term, terms[::-1]),
    epsilon_p.name: lambda code, x: REAL.type(NATIVE_EPSILON),
    "square": lambda code, x: x * x,
    "one_minus_square": lambda code, x: (1 - x) * (1 + x),
    "integer_pow": _integer_power,
    "pow": _power,
    "rsqrt": lambda code, x: 1 / code.apply("sqrt", x),
    "exp": elementary.exp,
    "expm1": elementary.expm1,
    "log": elementary.log,
    "log1p": elementary.log1p,
    "logistic": lambda code, x: 1 / (1 + elementary.exp(code, -x)),
    "tanh": elementary.tanh,
    "sin": lambda code, x: elementary.sine_and_cosine(code, x)[0],
    "cos": lambda code, x: elementary.sine_and_cosine(code, x)[1],
    "erf_inv": elementary.erf_inv,
}
_ARGUMENTS = ("y", "new_dtype", "rounding_method")


def mapped(space: Workspace, shape: Any, dtype: np.dtype, function: Rule, *arrays: Array) -> Lazy:
    """`function` of the entries at each index. An array may be a scalar, or have axes of one."""
    arrays = tuple(x if x.shape == shape else space.computed(x) for x in arrays)

    def read(array: Array, index: Index) -> Entry:
        if array.shape != shape:
            index = tuple(i if size > 1 else 0 for i, size in zip(index, array.shape, strict=False))
        return array.at(index)

    result = Lazy.of(arrays, shape, dtype, lambda i: function(*[read(x, i) for x in arrays]), 1)
    for memory in result.reads:
        readers = [array for array in arrays if memory in array.reads]
        result.reads[memory] = all(x.reads[memory] and x.shape == shape for x in readers)
    return result


def _elementwise(space: Workspace, operation: Operation, *arrays: Array) -> list[Array]:
    code, rule, result = space.code, ON_ENTRIES[operation.name], operation.outputs[0].aval
    params = {name: operation.params[name] for name in _ARGUMENTS if name in operation.params}
    source, dtype = operation.inputs[0].aval.dtype, working_type(result.dtype)
    if operation.name == "convert_element_type" and source == result.dtype:
        return [arrays[0]]
    is_narrowed = operation.name in _DECIDING and source == np.float32

    def function(*entries: Entry) -> Entry:
        if is_narrowed:
            entries = tuple(code.convert(entry, np.float32) for entry in entries)
        return code.convert(rule(code, *entries, **params), dtype)

    if operation.name == "convert_element_type" and source.kind != "f" and dtype == REAL:
        params = {"new_dtype": REAL}  # A sample's number keeps all its digits.
    return [mapped(space, result.shape, dtype, function, *arrays)]


RULES = dict.fromkeys(ON_ENTRIES, _elementwise)
