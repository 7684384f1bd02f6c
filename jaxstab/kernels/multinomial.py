"""Multinomial counts that keep their law at any n, and cost the same at any n.

Each count is binomial, given those before it. A binomial's mean is split into a whole number and a
fraction by integer arithmetic, so float32 holds only distances from it. Its distribution function
is then right to about 10⁻⁶.
"""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from jaxstab.kernels import prng
from jaxstab.kernels.fusion import stored_pair

_LEAST_MEAN = 10  # at which the rejection method is valid
_MOST_OF_FEW = 48  # a count with a smaller mean exceeds this with probability below 10⁻¹⁷
_LONGEST_CHAIN = 64


class Chain(eqx.Module):
    """How several lists of cells share out their rows: each cell's chance, given those before it.

    Attributes:
        chance: That chance, or one less it if that is smaller.
        high: Its first 32 binary digits,
        low: and the next 32.
        flipped: Where it is the other.
    """

    chance: Float[np.ndarray, "cells-1 lists"]
    high: UInt32[np.ndarray, "cells-1 lists"]
    low: UInt32[np.ndarray, "cells-1 lists"]
    flipped: Bool[np.ndarray, "cells-1 lists"]

    @classmethod
    def of(cls, masses: Float[np.ndarray, "cells lists"]) -> "Chain":
        left = np.cumsum(masses[::-1], 0)[::-1]
        own, later = masses[:-1], left[1:]
        chance = np.minimum(own, later) / np.where(left[:-1] > 0, left[:-1], 1)
        fraction, high = np.modf(chance * 2**32)
        words = (each.astype(np.uint32) for each in (high, fraction * 2**32))
        return cls(chance.astype(np.float32), *words, own > later)  # type: ignore[call-arg]

    def sample(self, key: PRNGKeyArray, totals: Int[Array, " lists"]) -> Int[Array, "cells lists"]:
        def deal(left: Array, cell: tuple[Chain, Array]) -> tuple[Array, Array]:
            law, counter = cell
            rarer = _binomial(key, counter, left, law)
            count = jnp.where(law.flipped, left - rarer, rarer)
            return left - count, count

        last, counts = lax.scan(deal, totals, (self, prng.counters(self.chance.shape)))
        return jnp.concatenate([counts, last[None]])


class Multinomial(eqx.Module):
    """The counts of n draws. Many items go in blocks, so that no loop is as long as their list."""

    blocks: Chain | None
    within: Chain
    items: int = eqx.field(static=True)

    @classmethod
    def of(cls, masses: Float[np.ndarray, " items"]) -> "Multinomial":
        items = len(masses)
        if items <= _LONGEST_CHAIN:
            return cls(None, Chain.of(masses[:, None]), items)
        side = math.isqrt(items - 1) + 1
        square = np.pad(masses, (0, -items % side)).reshape(-1, side)
        return cls(Chain.of(square.sum(1)[:, None]), Chain.of(square.T), items)

    def sample(self, key: PRNGKeyArray, n: int | Int[Array, ""]) -> Int[Array, " items"]:
        totals = jnp.full(1, n, jnp.int32)
        if self.blocks is not None:
            totals = self.blocks.sample(prng.fold(key, 0), totals)[:, 0]
        return self.within.sample(key, totals).T.ravel()[: self.items]


@jax.jit
def _binomial(key: PRNGKeyArray, counter: Array, n: Int[Array, " m"], law: Chain) -> Array:
    few = n.astype(jnp.float32) * law.chance < _LEAST_MEAN
    small = _by_inversion(key, counter, jnp.where(few, n, 0), jnp.asarray(law.chance))
    return jnp.where(few, small, _by_rejection(key, counter, n, law, ~few))


def _by_inversion(key: PRNGKeyArray, counter: Array, n: Array, p: Array) -> Array:
    """Add up the masses of 0, 1, 2, … until they pass a uniform number."""
    size, odds = n.astype(jnp.float32), p / (1 - p)
    bits, _ = prng.threefry(key, counter)
    log_none = size * jnp.log1p(-p)
    # Counted from the top, where floats are fine enough for an item of mass 10⁻⁹.
    tail = (bits.astype(jnp.float32) + 0.5) * 2.0**-32

    def goes_on(state: tuple[Array, Array, Array]) -> Array:
        count, mass, above = state
        return (tail < above) & (count < jnp.minimum(n, _MOST_OF_FEW)) & (mass > 2.0**-32)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, mass, above = state
        more, seen = goes_on(state), count.astype(jnp.float32)
        mass = jnp.where(more, mass * odds * (size - seen) / (seen + 1), mass)
        return count + more, mass, jnp.where(more, above - mass, above)

    start = jnp.zeros_like(n), jnp.exp(log_none), -jnp.expm1(log_none)
    return lax.while_loop(lambda state: goes_on(state).any(), step, start)[0]


def _by_rejection(key: PRNGKeyArray, counter: Array, n: Array, law: Chain, wanted: Array) -> Array:
    """Hörmann's BTRS (1993), with every count measured from the whole part of the mean."""
    p, rows = jnp.asarray(law.chance), n.astype(jnp.uint32)
    digits = rows * law.high + lax.mulhi(rows, jnp.asarray(law.low))
    whole = (lax.mulhi(rows, jnp.asarray(law.high)) + (digits < rows * law.high)).astype(jnp.int32)
    fraction = digits.astype(jnp.float32) * 2.0**-32
    spread = jnp.sqrt(n.astype(jnp.float32) * p * (1 - p))
    b = 1.15 + 2.53 * spread
    a, scale = -0.0873 + 0.0248 * b + 0.01 * p, (2.83 + 5.1 / b) * spread

    def mass(offset: Array) -> tuple[Array, Array]:
        """(e, f) such that the count whole + offset has a mass in proportion to exp(e)·√f."""
        ones = whole.astype(jnp.float32) + offset + 1
        zeros = (n - whole).astype(jnp.float32) - offset + 1
        excess = offset + (1 - fraction - 2 * p)
        return -_deviance(ones, excess) - _deviance(zeros, -excess), ones * zeros

    at_mode = mass(jnp.floor(fraction + p))

    def attempt(state: tuple[Array, Array]) -> tuple[Array, Array]:
        number, found = state
        first, second = stored_pair(*prng.threefry(key, counter, number))
        u = ((first >> 8).astype(jnp.float32) - (2**23 - 0.5)) * 2.0**-24
        v, edge = (second.astype(jnp.float32) + 0.5) * 2.0**-32, 0.5 - jnp.abs(u)
        offset = jnp.clip(jnp.floor((2 * a / edge + b) * u + (fraction + 0.5)), -1e9, 1e9)
        count = whole + offset.astype(jnp.int32)
        exponent, factor = mass(offset)
        height = v * scale / (a / edge**2 + b) * jnp.sqrt(at_mode[1] / factor)
        kept = (count >= 0) & (count <= n) & (jnp.log(height) <= exponent - at_mode[0])
        return number + 1, jnp.where((found < 0) & kept, count, found)

    start = jnp.uint32(1), -wanted.astype(jnp.int32)
    return lax.while_loop(lambda state: (state[1] < 0).any(), attempt, start)[1]


def _deviance(z: Array, excess: Array) -> Array:
    """z·ln(z/μ) + μ − z for μ = z − excess, plus what Stirling's formula leaves of ln Γ(z)."""
    v = excess / (2 * z - excess)
    odd = jnp.zeros_like(v)
    for power in (13, 11, 9, 7, 5, 3):  # of the series for artanh, in which nothing cancels
        odd = (odd + 1 / power) * v**2
    near, far = v * (excess + 2 * z * odd), z * jnp.log(z / (z - excess)) - excess
    inverse = 1 / z
    left = inverse * (1 / 12 - inverse**2 * (1 / 360 - inverse**2 / 1260))
    left = jnp.where(z == 1, 0.08106147, jnp.where(z == 2, 0.04134070, left))
    return jnp.where(jnp.abs(v) < 0.3, near, far) + left
