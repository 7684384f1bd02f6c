"""Trials side by side on an array's last axis, where each is one lane of a machine vector.

`vmap` puts trials on the first axis. Work on small matrices and short lists then goes along a
vector's length, or leaves most of it empty.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, PyTree

from jaxstab.kernels.fusion import stored, transposed
from jaxstab.tracing import on_accelerator


def in_lanes(kernel: Callable[..., PyTree], shared: PyTree, *own: Array) -> PyTree:
    """`kernel(shared, *own)`, for a kernel whose other arguments and results have an axis of lanes.

    It is called with one lane, and each `vmap` around the call adds more. It has no derivative.
    """
    kernel = jax.jit(kernel, inline=True)  # a loop around the call applies the rule many times
    # Only a batching rule sees the trials' axis, which code written for one trial cannot move.
    widening = jax.custom_batching.custom_vmap(kernel)

    @widening.def_vmap
    def widen(trials: int, batched: list[Any], shared: PyTree, *own: Array) -> tuple[Any, Any]:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda is_batched: 0 if is_batched else None, tuple(batched))
            results = jax.vmap(kernel, axes)(shared, *own)
        else:
            own = tuple(
                _into_lanes(each if is_batched else jnp.broadcast_to(each, (trials, *each.shape)))
                for each, is_batched in zip(own, batched[1:], strict=True)
            )
            results = jax.tree.map(lambda each: _out_of_lanes(each, trials), widening(shared, *own))
        return results, jax.tree.map(lambda _: True, results)

    return jax.tree.map(lambda each: each[..., 0], widening(shared, *(a[..., None] for a in own)))


def one_by_one(kernel: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`kernel` for one trial at a time on a CPU, so that its arrays stay in the cache and its loops
    wait for no other trial."""
    return kernel if on_accelerator() else jax.custom_batching.sequential_vmap(kernel)


@jax.custom_batching.custom_vmap
def any_trial(flag: Bool[Array, ""]) -> Bool[Array, ""]:
    """Whether `flag` holds for some trial of the batch.

    Under `vmap` a branch on it stays a branch, and a loop on it selects nothing from its state. The
    caller must see to it that a trial with a false flag is left as it is.
    """
    return flag


@any_trial.def_vmap
def _any_of_batch(trials: int, batched: list[bool], flags: Array) -> tuple[Array, bool]:
    return any_trial(flags.any()), False


def _into_lanes(array: Array) -> Array:
    trials, *shape, lanes = array.shape
    return transposed(lax.collapse(array, 1)).reshape(*shape, lanes * trials)


def _out_of_lanes(array: Array, trials: int) -> Array:
    moved = stored(array.reshape(-1, trials)).T
    return moved.reshape(trials, *array.shape[:-1], -1)
