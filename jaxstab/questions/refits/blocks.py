"""Many refits as one trial, so that only what is read of them leaves the device."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree, UInt32

from jaxstab.kernels import passes
from jaxstab.questions.loops import prepared
from jaxstab.questions.refits.task import Refit, Refitted


class Reader(eqx.Module):
    """`function(block, *arguments)`, which takes the arrays of NumPy and of JAX alike."""

    function: Callable[..., PyTree] = eqx.field(static=True)
    arguments: tuple

    def __init__(self, function: Callable[..., PyTree], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __call__(self, block: Refitted) -> PyTree:
        return self.function(block, *self.arguments)


class Block(Refit):
    """Trial i is what `reader` gives for the `size` refits from number `first + i * size` on.

    The engine must run this one trial at a time. It has a batch of its own.
    """

    reader: Reader = eqx.field(kw_only=True)
    first: np.uint32 = eqx.field(kw_only=True)
    size: int = eqx.field(kw_only=True, static=True)
    batch_size: int = eqx.field(kw_only=True, static=True)

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> PyTree:
        refit = functools.partial(Refit.values, self, seed)
        numbers = self.first + index * np.uint32(self.size) + lax.iota(jnp.uint32, self.size)
        batch_size = min(self.batch_size, self.size) if self.batch_size > 1 else None
        quick = prepared(passes.passed_on(refit), np.uint32(0))
        found, valid = lax.map(quick, numbers, batch_size=batch_size)
        if valid is None:
            return self.reader(found)
        exact = prepared(refit, np.uint32(0))

        # The engine's second pass would compute the whole block again for one doubtful refit.
        def corrected(state: tuple[Refitted, Array]) -> tuple[Refitted, Array]:
            place = state[1].argmin()
            right = exact(numbers[place]), True
            return jax.tree.map(lambda all_, one: all_.at[place].set(one), state, right)

        return self.reader(lax.while_loop(lambda at: ~at[1].all(), corrected, (found, valid))[0])
