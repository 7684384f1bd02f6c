"""Training loops: one that takes readings along the way, and one that starts few kernels."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PyTree

from jaxstab.core.learner import Watch
from jaxstab.core.model import Model
from jaxstab.kernels.fusion import stored

_LARGEST_PACKED = 2**12  # values of one run
_LARGEST_SHORT = 2**7  # arrays of up to this many come first, and are read in one kernel
_STEPS_PER_TURN = 5
_MOST_ARRAYS = 16  # a state with more belongs to a step that is slow to compile


def watched_scan(
    step: Callable[[PyTree, Any], tuple[PyTree, Any]],
    start: PyTree,
    inputs: Any,
    models: Callable[[PyTree], list[Model]],
    watches: Sequence[Watch],
) -> tuple[PyTree, Any, list[PyTree]]:
    """`lax.scan`, and each watch's readings of `models(state)`, stacked along a first axis."""
    if not watches:
        return *lax.scan(step, start, inputs), []
    steps = len(jax.tree.leaves(inputs)[0])

    def blank(watch: Watch) -> PyTree:
        shapes = jax.eval_shape(lambda state: watch.read(*models(state)), start)
        return jax.tree.map(
            lambda a: jnp.zeros((-(-steps // watch.every), *a.shape), a.dtype), shapes
        )

    def note(watch: Watch, log: PyTree, state: PyTree, taken: Int[Array, ""]) -> PyTree:
        """Each entry is last written at the step that it stands for."""
        every = min(watch.every, steps)
        due = ((taken + 1) % every == 0) | (taken + 1 == steps)
        # All trials are at the same step, so this stays a true branch under vmap.
        reading = lax.cond(
            due,
            lambda: watch.read(*models(state)),
            lambda: jax.tree.map(lambda a: jnp.zeros(a.shape[1:], a.dtype), log),
        )
        return jax.tree.map(
            lambda a, entry: lax.dynamic_update_index_in_dim(a, entry, taken // every, 0),
            log,
            reading,
        )

    def watched_step(carry: tuple, each: tuple) -> tuple[tuple, Any]:
        (state, logs), (taken, given) = carry, each
        state, output = step(state, given)
        logs = [note(watch, log, state, taken) for watch, log in zip(watches, logs, strict=True)]
        return (state, logs), output

    numbered = lax.iota(jnp.int32, steps), inputs
    (end, logs), outputs = lax.scan(watched_step, (start, [*map(blank, watches)]), numbered)
    return end, outputs, logs


def packed_scan(
    step: Callable[[PyTree, Any], tuple[PyTree, Any]], start: PyTree, inputs: Any
) -> tuple[PyTree, Any]:
    """`lax.scan`, for a state whose arrays all have a first axis of runs, on an accelerator.

    Every array that a loop carries is written by a kernel of its own, and every turn has a few more
    for its counter and its inputs. So small arrays are carried as one, and a turn takes several
    steps.
    """
    leaves, structure = jax.tree.flatten(start)
    small = [i for i, leaf in enumerate(leaves) if _is_small(leaf)]
    small = [i for i in small if leaves[i].dtype == leaves[small[0]].dtype]
    if not small or len(leaves) > _MOST_ARRAYS:
        return lax.scan(step, start, inputs)
    sizes = {i: leaves[i].size // len(leaves[i]) for i in small}
    small.sort(key=sizes.__getitem__)
    ends = dict(zip(small, itertools.accumulate(sizes[i] for i in small), strict=True))
    short = sum(size for size in sizes.values() if size <= _LARGEST_SHORT)

    def pack(state: PyTree) -> tuple[Array, dict[int, Array]]:
        arrays = dict(enumerate(jax.tree.leaves(state)))
        parts = [arrays.pop(i).reshape(len(leaves[i]), -1) for i in small]
        return stored(jnp.hstack(parts)), arrays

    def unpack(packed: Array, others: dict[int, Array]) -> PyTree:
        # XLA would cut each short array out of a long one in a kernel of its own.
        head, arrays = stored(packed[:, :short]) if short < packed.shape[1] else packed, {**others}
        for i, end in ends.items():
            source = head if end <= short else packed
            arrays[i] = source[:, end - sizes[i] : end].reshape(leaves[i].shape)
        return jax.tree.unflatten(structure, [arrays[i] for i in range(len(leaves))])

    def packed_step(carry: tuple, each: Any) -> tuple[tuple, Any]:
        state, output = step(unpack(*carry), each)
        return pack(state), output

    end, outputs = lax.scan(packed_step, pack(start), inputs, unroll=_STEPS_PER_TURN)
    return unpack(*end), outputs


def _is_small(leaf: Array) -> bool:
    # A step may change a weak type, and packing would fix it.
    is_float = jnp.issubdtype(leaf.dtype, jnp.floating) and not jax.typeof(leaf).weak_type
    return is_float and 0 < leaf.size <= len(leaf) * _LARGEST_PACKED
