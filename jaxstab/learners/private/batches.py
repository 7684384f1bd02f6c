"""Poisson batches, which take each row with the same chance, at a cost that goes by their size.

The gaps between the rows that are taken are geometric. So a batch is the running sum of some
draws, and whether it holds row i does not depend on how many rows follow.
"""

import bisect
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from jaxstab.core import sizes
from jaxstab.core.sizes import Count
from jaxstab.kernels.fusion import lookup, stored
from jaxstab.kernels.lanes import any_trial
from jaxstab.kernels.prng import counters, threefry
from jaxstab.learners.private.noise import in_vectors
from jaxstab.tracing import on_accelerator

LEAST_SHARE = 1e-6  # below which float32 cannot tell one gap from the next
_NEVER, _SELDOM = 2.0**-64, 2.0**-9  # the chances that a batch outgrows all its parts, and one
_MOST_ON_CPU, _MOST_ON_ACCELERATOR = 128, 4096  # rows in one part


def summed(
    total: Callable[[Int[Array, " m"], Bool[Array, " m"]], PyTree],
    zeros: PyTree,
    key: PRNGKeyArray,
    step: Int[Array, ""],
    n: Count,
    share: float,
) -> PyTree:
    """The sum of `total(rows, taken)` over the parts of one step's batch.

    `rows` are positions below n, and those that are not `taken` only fill up a part.
    """
    end, most = sizes.value(n), _batch_size(sizes.most(n), share, _NEVER)
    wanted = most if on_accelerator() else _batch_size(sizes.most(n), share, _SELDOM)
    usual = -(-wanted // (_MOST_ON_ACCELERATOR if on_accelerator() else _MOST_ON_CPU))
    size = in_vectors(-(-wanted // usual))
    parts = -(-most // size)

    def add(part: Array, state: tuple[PyTree, Array]) -> tuple[PyTree, Array]:
        numbers = jnp.uint32(part * size) + counters((size,))
        if share == 1:
            rows = numbers.astype(jnp.int32)
        else:
            gaps = _gaps(threefry(key, numbers, step)[0], share, sizes.most(n))
            rows = stored(state[1] + _running_sum(gaps + 1, sizes.most(n)))
        found = total(jnp.minimum(rows, end - 1), rows < end)
        return jax.tree.map(jnp.add, state[0], found), rows[-1]

    def add_if_needed(part: Array, state: tuple[PyTree, Array]) -> tuple[PyTree, Array]:
        # A trial that has passed its last row adds zeros.
        return lax.cond(any_trial(state[1] < end - 1), add, lambda _, same: same, part, state)

    start = zeros, jnp.int32(-1)
    if parts == 1:
        return add(jnp.int32(0), start)[0]
    always = on_accelerator() or (share == 1 and isinstance(n, int))
    return lax.fori_loop(0, parts, add if always else add_if_needed, start)[0]


def _batch_size(n: int, share: float, chance: float) -> int:
    """The least size that a batch exceeds with at most this chance."""
    beyond = range(1, n)
    return 1 + bisect.bisect(beyond, -chance, key=lambda k: -scipy.special.bdtrc(k, n, share))


def _gaps(bits: Array, share: float, n: int) -> Int[Array, " m"]:
    """How many rows are passed over before each that is taken, up to n."""
    rate, bits = -math.log1p(-share), bits >> 1
    longest = min(n, math.ceil(32 * math.log(2) / rate))
    # A gap is k or more if its bits lie below limit k. A logarithm finds the nearest k, and
    # integers decide, so that every device draws the same batches.
    limits = np.ceil(2.0**31 * np.exp(-rate * np.arange(longest + 1)) - 0.5).astype(np.uint32)
    fraction = stored((bits.astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-31)
    nearest = stored(jnp.minimum(0.5 - jnp.log(fraction) / rate, longest).astype(jnp.int32))
    return nearest - (stored(bits) >= lookup(limits, nearest))


def _running_sum(steps: Int[Array, " m"], n: int) -> Int[Array, " m"]:
    """Exact up to n. A CPU is twice as quick at a small product as at `cumsum`."""
    if on_accelerator() or n >= 2**23:
        return jnp.cumsum(steps, dtype=jnp.int32)
    ones = np.tri(len(steps), dtype=np.float32).T
    return jnp.matmul(steps.astype(jnp.float32), ones, precision="highest").astype(jnp.int32)
