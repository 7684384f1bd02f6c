"""Random keys, and the draws that the built-in samplers make from them.

Keys are ordinary `threefry2x32` keys, derived from (seed, trial index, role). Draws use the same
generator through `kernels.prng`, which keeps a seed's draws free of JAX's settings.

Every draw takes a `stream`. The streams of one key are independent of each other and of keys
folded from it, so a sampler has no need to split.
"""

import enum
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32

from jaxstab.checks import whole_number
from jaxstab.core import sizes
from jaxstab.core.sizes import Count, Size
from jaxstab.kernels.fusion import stored, stored_pair
from jaxstab.kernels.prng import Shape, bits, counters, fold, fold_among, normals, threefry
from jaxstab.tracing import on_accelerator, working_float

MOST_TRIALS = 2**32 - 1


class Role(enum.IntEnum):
    """What a trial uses a key for. The numbers fix every seed's results: only ever append."""

    SAMPLE = 0
    REPLICA = 1
    TEST = 2
    PROBES = 3
    REPLACEMENTS = 4
    PERTURBATION = 5
    ALGORITHM = 6
    DEAL = 7
    RESEED = 8
    ANALYSIS = 9


def checked_seed(seed: int) -> int:
    return whole_number("seed", seed, least=0, most=2**64 - 1)


def seed_words(seed: int) -> UInt32[np.ndarray, "2"]:
    """All 64 bits of a seed. `jax.random.key` would drop the upper half."""
    return np.array(divmod(checked_seed(seed), 2**32), np.uint32)


def trial_key(seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> PRNGKeyArray:
    if not on_accelerator():  # or XLA takes six sums of the seed out of the loop, each as a kernel
        seed, index = stored((seed, index))
    return fold(jax.random.wrap_key_data(seed, impl="threefry2x32"), index)


def role_key(key: PRNGKeyArray, role: Role) -> PRNGKeyArray:
    """A trial's key for one purpose. The first roles, which are the usual ones, fill a vector."""
    usual = Role.RESEED.value
    return fold_among(key, role.value, usual) if role < usual else fold(key, role.value)


def uniform(key: PRNGKeyArray, shape: Shape, stream: int = 0) -> Float[Array, "*shape"]:
    """Uniform on [0, 1), in steps of 2⁻²⁴, or in float64 of 2⁻³²."""
    dtype, drawn = working_float(), bits(key, shape, stream)
    if dtype == jnp.float64:
        return drawn.astype(dtype) * 2.0**-32
    return (drawn >> 8).astype(dtype) * 2.0**-24


def coins(key: PRNGKeyArray, shape: Shape, stream: int = 0) -> Float[Array, "*shape"]:
    """Fair draws of 0.0 or 1.0."""
    return (bits(key, shape, stream) >> 31).astype(working_float())


def normal(key: PRNGKeyArray, shape: Shape, stream: int = 0) -> Float[Array, "*shape"]:
    """Standard normal, out to 6.7 deviations. Never 0."""
    return normals(key, shape, stream, working_float())


def integers(
    key: PRNGKeyArray, shape: Shape, n: Count | Int[ArrayLike, "#*shape"], stream: int = 0
) -> Int[Array, "*shape"]:
    """Uniform on 0, …, n − 1: ⌊n·u⌋ for a 64-bit fraction u, so the bias is below n/2⁶⁴."""
    return stored(_scaled(*threefry(key, counters(shape), stream), n))


def _scaled(high: Array, low: Array, n: Count | ArrayLike) -> Int[Array, "*shape"]:
    n = n.value if isinstance(n, Size) else n
    span = np.uint32(n) if isinstance(n, int) else jnp.broadcast_to(n, high.shape)
    span = span.astype(jnp.uint32)
    fraction = high * span
    carry = fraction + lax.mulhi(low, span) < fraction
    return (lax.mulhi(high, span) + carry).astype(jnp.int32)


def shuffled(key: PRNGKeyArray, n: Count, positions: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The entries at `positions` of one random permutation of 0, …, n − 1."""
    return permutation(key, n)(positions)


def permutation(key: PRNGKeyArray, n: Count) -> Callable[[Array], Array]:
    """The same as a function of the positions, to read one permutation in several places.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway 2012). Unlike a sort, it costs
    nothing for the entries that are not asked for: a trial takes 200 rows of a million cheaply.
    """
    # Two entries keep their distance through a round with probability ½, and there are n² pairs.
    rounds = 2 * sizes.most(n).bit_length() + 24
    # The pivots are `integers` of stream 0, and the salts `bits` of stream 1, from one kernel.
    streams, turns = np.divmod(np.arange(2 * rounds, dtype=np.uint32), np.uint32(rounds))
    high, low = stored_pair(*threefry(key, jnp.asarray(turns >> streams), jnp.asarray(streams)))
    pivots = stored(_scaled(high[:rounds], low[:rounds], n))
    salts = stored(jnp.where(turns % 2 == 0, high, low)[rounds:])

    def swap(turn: Array, entries: Array) -> Array:
        pivot, salt = (
            lax.dynamic_index_in_dim(each, turn, keepdims=False, allow_negative_indices=False)
            for each in (pivots, salts)
        )
        moved = _swapped(entries, sizes.value(n), pivot, salt)
        if isinstance(n, Size):  # which takes only the rounds of its own size
            return jnp.where(turn < 2 * (32 - lax.clz(n.value)) + 24, moved, entries)
        return moved

    return lambda at: lax.fori_loop(0, rounds, swap, at.astype(jnp.int32), unroll=on_accelerator())


def shuffled_within(
    key: PRNGKeyArray, spans: Int[np.ndarray, " lists"], lists: Int[Array, " m"], positions: Array
) -> Int[Array, " m"]:
    """`shuffled` for several lists, each with its own permutation. `lists` says which is read."""
    shape, own = (2 * int(spans.max()).bit_length() + 24, len(spans)), jnp.asarray(spans)[lists]

    def swap(entries: Array, round_draws: tuple[Array, Array]) -> tuple[Array, None]:
        return _swapped(entries, own, *(each[lists] for each in round_draws)), None

    draws = integers(key, shape, spans), bits(key, shape, stream=1)
    return lax.scan(swap, positions.astype(jnp.int32), draws, unroll=on_accelerator())[0]


def _swapped(entries: Array, n: int | Array, pivot: Array, salt: Array) -> Array:
    partners = pivot - entries
    partners = jnp.where(partners < 0, partners + n, partners)
    coin = scramble(jnp.maximum(entries, partners).astype(jnp.uint32) ^ salt) >> 31
    return jnp.where(coin == 1, partners, entries)


def scramble(word: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """The multiplications of MurmurHash3's finalizer: each input bit reaches the top bit."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    return (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
