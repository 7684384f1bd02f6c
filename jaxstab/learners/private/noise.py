"""Gaussian and Laplace noise, with the far tails on which a small δ depends."""

from typing import Literal

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, PRNGKeyArray, PyTree, UInt32

from jaxstab.kernels.fusion import stored
from jaxstab.kernels.prng import counters, threefry
from jaxstab.notes import Note
from jaxstab.tracing import working_float

Noise = Literal["gaussian", "laplace"]

_VECTOR = 16  # floats
FOR_SIMULATION = Note(
    "The noise is for simulation, and not for releasing data: it follows from the seed, and is "
    "drawn in floating point."
)


def added(
    arrays: PyTree, scale: float | Array, noise: Noise, key: PRNGKeyArray, stream: int | Array
) -> PyTree:
    """Arrays of floats, each entry with noise of its own."""
    leaves, structure = jax.tree.flatten(arrays)
    words = threefry(key, counters((in_vectors(sum(leaf.size for leaf in leaves)),)), stream)
    # Stored, so that the two fits of a pair add the very same numbers.
    drawn, start = stored(scale * of_bits(*words, noise)), 0
    for place, leaf in enumerate(leaves):
        own, start = drawn[start : start + leaf.size], start + leaf.size
        leaves[place] = (leaf + own.reshape(leaf.shape)).astype(leaf.dtype)
    return jax.tree.unflatten(structure, leaves)


def in_vectors(length: int) -> int:
    """Filled up to whole vectors, if there is one. A CPU takes the rest a number at a time."""
    return length if length <= _VECTOR // 2 else length + -length % _VECTOR


def of_bits(
    high: UInt32[Array, " m"], low: UInt32[Array, " m"], noise: Noise
) -> Float[Array, " m"]:
    """Noise of scale 1, from one bit for its sign and 63 for the chance of a larger size.

    A float holds a small chance to all its digits, so even float32 is right out to 9.1 deviations,
    or to 44 of Laplace's scales. `jax.random` stops at 5.4 and at 17.
    """
    dtype = working_float()
    beyond = stored((high.astype(dtype) + ((low >> 1).astype(dtype) + 0.5) * 2.0**-31) * 2.0**-32)
    negative = ndtri(beyond / 2) if noise == "gaussian" else jnp.log(beyond)
    return jnp.where(low & 1 == 1, negative, -negative)
