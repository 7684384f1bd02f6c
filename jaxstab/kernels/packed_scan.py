"""A loop of small steps, for a device that pays for each kernel that it starts.

Every array that a loop carries is written by a kernel of its own, and every turn has a few more
for its counter and its inputs. So small arrays are carried as one, and a turn takes several steps.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from jaxstab.kernels.fusion import stored

_LARGEST_PACKED = 2**12  # values of one run
_STEPS_PER_TURN = 4
_MOST_ARRAYS = 16  # a state with more belongs to a step that is slow to compile


def packed_scan(
    step: Callable[[PyTree, Any], tuple[PyTree, Any]], start: PyTree, inputs: Any
) -> tuple[PyTree, Any]:
    """`lax.scan`, for a state whose arrays all have a first axis of runs."""
    leaves, structure = jax.tree.flatten(start)
    small = [i for i, leaf in enumerate(leaves) if _is_small(leaf)]
    small = [i for i in small if leaves[i].dtype == leaves[small[0]].dtype]
    if not small or len(leaves) > _MOST_ARRAYS:
        return lax.scan(step, start, inputs)
    edges = np.cumsum([leaves[i][0].size for i in small])[:-1]

    def pack(state: PyTree) -> tuple[Array, dict[int, Array]]:
        arrays = dict(enumerate(jax.tree.leaves(state)))
        parts = [arrays.pop(i).reshape(len(leaves[i]), -1) for i in small]
        return stored(jnp.hstack(parts)), arrays

    def unpack(packed: Array, others: dict[int, Array]) -> PyTree:
        parts = zip(small, jnp.split(packed, edges, axis=1), strict=True)
        arrays = others | {i: part.reshape(leaves[i].shape) for i, part in parts}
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
