"""Calls the user's `augment` on a batch, and catches one that was written for a single row."""

import contextlib
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray

from jaxstab import tracing
from jaxstab.core.data import Features
from jaxstab.core.memo import cached_if_hashable
from jaxstab.core.user_code import call_traced
from jaxstab.notes import Note

Augment = Callable[[PRNGKeyArray, Features], Features]

_PER_BATCH = (
    "augment(key, x) is given a batch, with its rows along the first axis. For a function f of one "
    "row, give augment=lambda key, x: jax.vmap(f)(jax.random.split(key, len(x)), x)."
)
_PROBE_KEYS = 32


def augmented(augment: Augment, key: PRNGKeyArray, x: Features) -> Features:
    try:
        changed = call_traced("augment", augment, key, x)
    except ValueError as error:
        raise ValueError(f"{error}\n{_PER_BATCH}") from error.__cause__
    before, after = (jax.tree.map(jnp.shape, each) for each in (x, changed))
    if before != after:
        raise ValueError(
            f"augment must return the features alone, in the shapes that it was given: {before}, "
            f"not {after}. {_PER_BATCH}"
        )
    return changed


def check_augment(augment: Augment, x: Features, batch_size: int) -> None:
    """Try it on made-up rows, shaped like those of `x`."""
    leaves, structure = jax.tree.flatten(x)
    shapes = tuple(((max(2, batch_size), *a.shape[1:]), a.dtype) for a in leaves)
    mixes = alike = False
    # No verdict if it holds traced numbers. If it fails on real rows too, the step says why.
    with contextlib.suppress(Exception):
        mixes, alike = _probe(augment, structure, shapes)
    if mixes:
        raise ValueError(
            f"augment lets one row change another, while each keeps its own label. {_PER_BATCH}"
        )
    if alike and batch_size > 1:
        tracing.note(Note(f"augment makes one draw for all the rows. {_PER_BATCH}", UserWarning))


@cached_if_hashable  # a trial has several fits, and each asks
def _probe(
    augment: Augment, structure: jax.tree_util.PyTreeDef, shapes: tuple
) -> tuple[bool, bool]:
    """Whether the first row changes the others, and whether it draws for all rows at once."""

    def batch(first: int) -> Features:
        random, arrays = np.random.default_rng(0), []
        for shape, dtype in shapes:
            pattern = random.integers(8, size=shape[1:])
            rows = np.stack([pattern + first, *[pattern] * (shape[0] - 1)])
            arrays.append((rows % 2 if dtype == np.bool_ else rows).astype(dtype))
        return jax.tree.unflatten(structure, arrays)

    def tried(same: Features, other: Features) -> tuple[Bool[Array, ""], Bool[Array, ""]]:
        keys = jax.random.split(jax.random.key(0, impl="threefry2x32"), _PROBE_KEYS)
        both = jax.tree.map(lambda *each: jnp.stack(each), same, other)
        outputs = jax.lax.map(lambda key: jax.vmap(augment, (None, 0))(key, both), keys)
        arrays = [jnp.nan_to_num(a.astype(jnp.float32)) for a in jax.tree.leaves(outputs)]
        mixes = _differ([(a[:, 0, 1:], a[:, 1, 1:]) for a in arrays])
        draws = _differ([(a[:, 0], a[:1, 0]) for a in arrays])
        return mixes, draws & ~_differ([(a[:, 0], a[:, 0, :1]) for a in arrays])

    # Compiled by hand, so that it runs now and does not join the trace around it.
    given = batch(0), batch(1)
    mixes, alike = jax.jit(tried).lower(*given).compile()(*given)
    return bool(mixes), bool(alike)


def _differ(pairs: list[tuple[Array, Array]]) -> Bool[Array, ""]:
    return jnp.stack([(jnp.abs(a - b) > 1e-5 * (1 + jnp.abs(a))).any() for a, b in pairs]).any()
