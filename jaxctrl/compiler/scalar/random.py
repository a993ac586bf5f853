"""JAX's default random numbers, bit for bit.

JAX's own functions for seeding, splitting and drawing are traced, so only the hash is here:
Threefry-2x32 of Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3", 2011.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend.random import threefry_prng_impl

from ..program import Operation
from .arrays import Array, Index, Lazy, Workspace, offset
from .code import Entry
from .elementwise import mapped
from .moves import row

_WORD, _KEY = np.dtype(np.uint32), np.dtype(np.uint64)
_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _hashed(first_key: Entry, second_key: Entry, left: Entry, right: Entry) -> tuple[Entry, Entry]:
    keys = first_key, second_key, first_key ^ second_key ^ _PARITY
    left, right = left + keys[0], right + keys[1]
    for stage in range(1, 6):
        for rotation in _ROTATIONS[(stage - 1) % 2]:
            left = left + right
            right = (right << rotation | right >> 32 - rotation) ^ left
        left, right = left + keys[stage % 3], right + (keys[(stage + 1) % 3] + stage)
    return left, right


def _threefry(space: Workspace, operation: Operation, *arrays: Array) -> list[Array]:
    shape = operation.outputs[0].aval.shape
    pairs = mapped(space, shape, _WORD, _hashed, *arrays)
    halves = [space.table(shape, _WORD) for _ in range(2)]
    for index in space.each(halves[0], shape):
        for half, word in zip(halves, pairs.at(index), strict=True):
            half.put(index, word)
    return list(halves)


def _wrap(space: Workspace, operation: Operation, words: Array) -> list[Array]:
    def key(low: Entry, high: Entry) -> Entry:
        return space.code.convert(low, _KEY) | space.code.convert(high, _KEY) << 32

    *shape, _ = words.shape
    words = space.computed(words)
    return [mapped(space, tuple(shape), _KEY, key, *(row(words, i, len(shape)) for i in (0, 1)))]


def _word(space: Workspace, number: Entry, position: Entry) -> Entry:
    return space.code.convert(number >> 32 * space.code.convert(position, _KEY), _WORD)


def _unwrap(space: Workspace, operation: Operation, keys: Array) -> list[Array]:
    def word(index: Index) -> Entry:
        return _word(space, keys.at(index[:-1]), index[-1])

    return [Lazy.of([keys], (*keys.shape, 2), _WORD, word, 1)]


def _counters(space: Workspace, operation: Operation) -> list[Array]:
    shape = operation.outputs[0].aval.shape

    def words(position: int) -> Callable[[Index], Entry]:
        return lambda i: _word(space, space.code.convert(offset(i, shape), _KEY), position)

    return [Lazy(shape, _WORD, words(1)), Lazy(shape, _WORD, words(0))]


def is_threefry(dtype: Any) -> bool:
    return dtype == jax.random.key_dtype("threefry2x32")


def in_words(operation: Operation) -> Callable[..., Any]:
    """An operation on keys, as JAX's own function of their words."""
    params, method = operation.params, threefry_prng_impl

    def wrapped(words: Any) -> Any:
        return jax.random.wrap_key_data(words, impl="threefry2x32")

    def for_each(function: Callable[..., Any], keys: Any) -> Any:
        for _ in keys.shape:
            function = jax.vmap(function)
        return function(jax.random.key_data(keys))

    match operation.name:
        case "random_seed":
            return lambda seed: wrapped(jax.numpy.vectorize(method.seed, signature="()->(n)")(seed))
        case "random_fold_in":
            fold_in = jax.numpy.vectorize(method.fold_in, signature="(n),()->(n)")
            return lambda keys, data: wrapped(fold_in(jax.random.key_data(keys), data))
        case "random_split":
            return lambda keys: wrapped(for_each(lambda k: method.split(k, params["shape"]), keys))
    width, shape = params["bit_width"], params["shape"]
    return lambda keys: for_each(lambda key: method.random_bits(key, width, shape), keys)


ON_KEYS = frozenset(("random_bits", "random_fold_in", "random_seed", "random_split"))
RULES = {
    "iota_2x32_shape": _counters,
    "random_unwrap": _unwrap,
    "random_wrap": _wrap,
    "threefry2x32": _threefry,
}
