"""Random bits from the Threefry generator, with its rounds written out for XLA to vectorise."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, DTypeLike, Float, Int, PRNGKeyArray, UInt32

from jaxstab.kernels.fusion import stored, stored_pair
from jaxstab.tracing import on_accelerator

Shape = tuple[int, ...]
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = np.uint32(0x1BD11BDA)
_FIRST = np.array([True, False])  # a constant, where an iota would cost a kernel


def fold(key: PRNGKeyArray, number: int | Int[Array, ""]) -> PRNGKeyArray:
    """`jax.random.fold_in`, without its loop over Threefry's rounds."""
    return _as_key(*_folded(key, jnp.asarray(number, jnp.uint32)))


def fold_among(key: PRNGKeyArray, number: int, count: int) -> PRNGKeyArray:
    """`fold`, for a key that is folded with several numbers below `count`.

    It folds in all of them. XLA then merges the calls, and compiles Threefry's rounds once.
    """
    if on_accelerator():
        return fold(key, number)
    return _as_key(*(each[number] for each in _folded(key, counters((count,)))))


def threefry(
    key: PRNGKeyArray, counter: UInt32[Array, "*shape"], stream: int | UInt32[Array, "..."] = 0
) -> tuple[UInt32[Array, "*shape"], UInt32[Array, "*shape"]]:
    """Twice 32 independent random bits for each counter. Store them, or what you make of them."""
    # `fold_in` and `split` encrypt blocks that start with 0, so streams start at 1.
    return _encrypt(_key_words(key), jnp.asarray(stream, jnp.uint32) + np.uint32(1), counter)


def bits(
    key: PRNGKeyArray, shape: Shape, stream: int | UInt32[Array, ""] = 0
) -> UInt32[Array, "*shape"]:
    """32 random bits in each entry."""
    return _interleaved(stored_pair(*threefry(key, _pair_counters(shape), stream)), shape)


def bits_at(
    key: PRNGKeyArray, positions: UInt32[Array, "*shape"], stream: int | UInt32[Array, ""] = 0
) -> UInt32[Array, "*shape"]:
    """What `bits` has at these positions, if it is read flat."""
    even, odd = threefry(key, positions >> 1, stream)
    return stored(jnp.where(positions & 1 == 0, even, odd))


def normals(
    key: PRNGKeyArray, shape: Shape, stream: int, dtype: DTypeLike
) -> Float[Array, "*shape"]:
    """By Box and Muller's method. Both types give the same draws, to float32's rounding."""
    words = stored_pair(*threefry(key, _pair_counters(shape), stream))
    pair = _double_normal_pair if dtype == jnp.float64 else _normal_pair
    return _interleaved(pair(*words), shape)


@jax.jit
def _encrypt(key: UInt32[Array, "2 *keys"], a: Array, b: Array) -> tuple[Array, Array]:
    """Threefry-2x32-20 (Salmon et al. 2011) of the block (a, b)."""
    schedule = (key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY)
    a, b = jnp.broadcast_arrays(a + schedule[0], b + schedule[1])
    for group in range(5):  # in `lax`, which traces several times faster than the operators do
        for turn in _ROTATIONS[group % 2]:
            left = lax.shift_left(b, np.uint32(turn))
            right = lax.shift_right_logical(b, np.uint32(32 - turn))
            a = lax.add(a, b)
            b = lax.bitwise_xor(a, lax.bitwise_or(left, right))
        a = lax.add(a, schedule[(group + 1) % 3])
        b = lax.add(b, schedule[(group + 2) % 3] + np.uint32(group + 1))
    return a, b


@jax.jit
def _normal_pair(for_radius: Array, for_angle: Array) -> tuple[Array, Array]:
    tail = jnp.minimum((for_radius.astype(jnp.float32) + 0.5) * 2.0**-32, 1 - 2.0**-24)
    radius = jnp.sqrt(-2 * jnp.log(tail))
    # A quarter of the circle, and two bits that reflect it. There the Taylor series are exact in
    # float32, and they vectorise, which XLA's sine and cosine do not.
    angle = ((for_angle >> 9).astype(jnp.float32) + (0.5 - 2**22)) * (math.pi / 2**24)
    sine = cosine = jnp.ones_like(angle)
    for power in (8, 6, 4, 2):
        sine = 1 - sine * angle**2 * (1 / (power * (power + 1)))
        cosine = 1 - cosine * angle**2 * (1 / (power * (power - 1)))
    x, y = _around_the_circle(sine * angle, cosine, for_angle)
    return stored_pair(radius * x, radius * y)


def _double_normal_pair(for_radius: Array, for_angle: Array) -> tuple[Array, Array]:
    radius = jnp.sqrt(-2 * jnp.log((for_radius.astype(jnp.float64) + 0.5) * 2.0**-32))
    angle = ((for_angle >> 9).astype(jnp.float64) + (0.5 - 2**22)) * (math.pi / 2**24)
    x, y = _around_the_circle(jnp.sin(angle), jnp.cos(angle), for_angle)
    return radius * x, radius * y


def _around_the_circle(sine: Array, cosine: Array, word: Array) -> tuple[Array, Array]:
    cosine, swap = jnp.where(word & 1 == 1, -cosine, cosine), word & 2 == 2
    return jnp.where(swap, sine, cosine), jnp.where(swap, cosine, sine)


def _interleaved(pair: tuple[Array, Array], shape: Shape) -> Array:
    # Unlike `jnp.stack`, this vectorises.
    both = jnp.where(_FIRST, pair[0][:, None], pair[1][:, None])
    return stored(both).ravel()[: math.prod(shape)].reshape(shape)


def _folded(key: PRNGKeyArray, numbers: UInt32[Array, "*shape"]) -> tuple[Array, Array]:
    return stored_pair(*_encrypt(_key_words(key), np.uint32(0), numbers))


def _as_key(first: UInt32[Array, ""], second: UInt32[Array, ""]) -> PRNGKeyArray:
    # Unlike `jnp.stack`, this fuses into what reads the key.
    words = jnp.where(_FIRST, first, second)
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _key_words(key: PRNGKeyArray) -> UInt32[Array, "2 *keys"]:
    """An array of keys is broadcast against the counters."""
    words = jax.random.key_data(key)
    return words[:2] if words.ndim == 1 else stored(jnp.moveaxis(words, -1, 0)[:2])


def _pair_counters(shape: Shape) -> UInt32[Array, " pairs"]:
    return counters((-(-_checked_size(shape) // 2),))


def counters(shape: Shape) -> UInt32[Array, "*shape"]:
    return lax.iota(jnp.uint32, _checked_size(shape)).reshape(shape)


def _checked_size(shape: Shape) -> int:
    size = math.prod(shape)
    if size >= 2**32:
        raise ValueError(
            f"One trial is too large for memory: it would draw {size:,} numbers "
            f"({4 * size / 1e9:,.0f} GB) in one array. Lower n, d or the number of steps."
        )
    return size
