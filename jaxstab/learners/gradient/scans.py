"""Training loops: a plain one, one that takes readings on the way, and one of few kernels."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PyTree

from jaxstab.core.learner import Watch
from jaxstab.core.model import Model
from jaxstab.core.sizes import Count, Size, formula, least, most, value
from jaxstab.kernels.fusion import stored
from jaxstab.kernels.loops import repeated

_LARGEST_PACKED = 2**12  # values of one run
_LARGEST_SHORT = 2**7  # arrays of up to this many come first, and are read in one kernel
_STEPS_PER_TURN = 5
_MOST_ARRAYS = 16  # a state with more belongs to a step that is slow to compile


_Step = Callable[[PyTree, Int[Array, ""]], PyTree]


def counted_scan(
    step: _Step, start: PyTree, steps: Count, output: Callable[[PyTree], Any], unroll: int = 1
) -> tuple[PyTree, Any]:
    """The state after `step` at 0, …, steps − 1, and its `output` after each, stacked.

    A `Size` takes only its own steps, and gives None for the outputs.
    """
    if isinstance(steps, Size):
        return repeated(step, start, steps.value, steps.most), None

    def counted(carry: tuple[PyTree, Array], _: None) -> tuple[tuple[PyTree, Array], Any]:
        state = step(*carry)
        return (state, carry[1] + 1), output(state)

    (end, _), outputs = lax.scan(counted, (start, jnp.int32(0)), length=steps, unroll=unroll)
    return end, outputs


def watched_scan(
    step: _Step,
    start: PyTree,
    steps: Count,
    output: Callable[[PyTree], Any],
    models: Callable[[PyTree], list[Model]],
    watches: Sequence[Watch],
) -> tuple[PyTree, Any, list[PyTree]]:
    """`counted_scan`, and each watch's readings of `models(state)`, stacked along a first axis."""
    if not watches:
        return *counted_scan(step, start, steps, output), []
    assert isinstance(steps, int)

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

    def watched_step(carry: tuple, taken: Int[Array, ""]) -> tuple:
        state, logs = step(carry[0], taken), zip(watches, carry[1], strict=True)
        return state, [note(watch, log, state, taken) for watch, log in logs]

    first = start, [*map(blank, watches)]
    (end, logs), outputs = counted_scan(watched_step, first, steps, lambda each: output(each[0]))
    return end, outputs, logs


def packed_scan(
    step: _Step, start: PyTree, steps: Count, output: Callable[[PyTree], Any]
) -> tuple[PyTree, Any]:
    """`counted_scan`, for a state whose arrays all have a first axis of runs, on an accelerator.

    Every array that a loop carries is written by a kernel of its own, and every turn has a few more
    for its counter and its inputs. So small arrays are carried as one, and a turn takes several
    steps.
    """
    leaves, structure = jax.tree.flatten(start)
    small = [i for i, leaf in enumerate(leaves) if _is_small(leaf)]
    small = [i for i in small if leaves[i].dtype == leaves[small[0]].dtype]
    if not small or len(leaves) > _MOST_ARRAYS:
        return counted_scan(step, start, steps, output)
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

    def packed_step(carry: tuple, taken: Int[Array, ""]) -> tuple:
        return pack(step(unpack(*carry), taken))

    end, outputs = counted_scan(
        packed_step, pack(start), steps, lambda carry: output(unpack(*carry)), _STEPS_PER_TURN
    )
    return unpack(*end), outputs


def parts(total: Count, size: Count) -> Count:
    """⌈total/size⌉: the steps that some visits take, or the blocks that some steps fill."""
    ends = -(-least(total) // most(size)), -(-most(total) // max(1, least(size)))
    if ends[0] == ends[1]:
        return ends[0]
    known_as = f"parts({formula(total)}, {formula(size)})"
    return Size(-(-value(total) // value(size)), *ends, known_as)  # type: ignore[arg-type]


def _is_small(leaf: Array) -> bool:
    # A step may change a weak type, and packing would fix it.
    is_float = jnp.issubdtype(leaf.dtype, jnp.floating) and not jax.typeof(leaf).weak_type
    return is_float and 0 < leaf.size <= len(leaf) * _LARGEST_PACKED
