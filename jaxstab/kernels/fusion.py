"""What XLA must be told to make fast code, and to keep every digit.

Left alone, XLA computes a cheap-looking array again inside every operation that reads it, and
turns a transposition into strided reads.
"""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike

from jaxstab.tracing import on_accelerator

Arrays = TypeVar("Arrays")

_LONGEST_FUSED = 32


def dot(a: ArrayLike, b: ArrayLike) -> Array:
    """`a @ b`. By default an accelerator would first round float32 factors to about 3 digits."""
    return jnp.matmul(a, b, precision="highest")


def lookup(table: ArrayLike, positions: Array | np.ndarray) -> Array:
    """`table[positions]`, for positions that are known to lie in 0, …, len(table) − 1."""
    return (
        jnp.asarray(table).at[positions].get(mode="promise_in_bounds", wrap_negative_indices=False)
    )


def short_sum(array: Array, axis: int) -> Array:
    """`array.sum(axis)`, in a form that XLA compiles. A plain sum goes to a library on the CPU,
    which takes several times as long over a short axis."""
    return lax.reduce(array, jnp.zeros((), array.dtype), lambda a, b: a - (-b), (axis,))


def fused_reduce(array: Array, identity: ArrayLike, combine: Callable[..., Array]) -> Array:
    """A reduction of the first axis. The CPU's own would first store `array`, if that is long."""
    whole = len(array) // _LONGEST_FUSED * _LONGEST_FUSED
    if len(array) <= _LONGEST_FUSED or on_accelerator():
        return lax.reduce(array, identity, combine, (0,))
    parts = array[:whole].reshape(_LONGEST_FUSED, -1, *array.shape[1:])
    first = fused_reduce(stored(fused_reduce(parts, identity, combine)), identity, combine)
    return (
        first
        if whole == len(array)
        else combine(first, fused_reduce(array[whole:], identity, combine))
    )


def fused_sum(array: Array) -> Array:
    return fused_reduce(array, jnp.zeros((), array.dtype), lambda a, b: a - (-b))


def stored(array: Arrays) -> Arrays:
    """`array`, computed once and kept in memory."""
    # XLA has no way to ask for that but a barrier, across which it fuses nothing.
    return lax.optimization_barrier(array)


def transposed(matrix: Array) -> Array:
    """`matrix.T`, with its rows contiguous in memory. Only a flat array leaves XLA no choice."""
    return stored(stored(matrix).T.ravel()).reshape(matrix.shape[::-1])


def stored_pair(first: Array, second: Array) -> tuple[Array, Array]:
    """Two 32-bit arrays that share most of their work, with that work done once."""
    return lax.platform_dependent(first, second, cpu=_as_one_array, default=_as_two_arrays)


def _as_one_array(first: Array, second: Array) -> tuple[Array, Array]:
    """A CPU kernel has one output, but it may be complex. Moving a float leaves its bits alone."""
    parts = (lax.bitcast_convert_type(part, jnp.float32) for part in (first, second))
    both = lax.optimization_barrier(lax.complex(*parts))
    real, imaginary = (lax.bitcast_convert_type(x, first.dtype) for x in (both.real, both.imag))
    return real, imaginary


def _as_two_arrays(first: Array, second: Array) -> tuple[Array, Array]:
    return lax.optimization_barrier((first, second))


def stored_on_cpu(array: Array) -> Array:
    """A barrier that a CPU needs, and that would cost an accelerator a kernel and an array."""
    return array if on_accelerator() else stored(array)


def stored_pair_on_cpu(first: Array, second: Array) -> tuple[Array, Array]:
    return (first, second) if on_accelerator() else stored_pair(first, second)
