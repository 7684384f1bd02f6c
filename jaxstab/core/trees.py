"""Arithmetic on models, which are pytrees of arrays."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PyTree

from jaxstab.tracing import working_float


def numbers(tree: PyTree) -> list[Array]:
    """The numeric leaves. Functions, text and random keys inside a model are not parameters."""
    return [
        jnp.asarray(leaf)
        for leaf in jax.tree.leaves(tree)
        if eqx.is_array_like(leaf) and not is_key(leaf)
    ]


def is_key(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def as_float(array: ArrayLike) -> Float[Array, "..."]:
    """`array` in floats that are at least as precise as the experiment's."""
    array = jnp.asarray(array)
    return array if array.dtype == jnp.float64 else array.astype(working_float())


def widened(tree: PyTree) -> PyTree:
    """In an experiment in float64, `tree` with all its floats in that. Otherwise as it is."""
    floats = filter(_is_float, jax.tree.leaves(tree))
    if working_float() != jnp.float64 or all(map(_is_wide, floats)):
        return tree
    return jax.tree.map(lambda leaf: as_float(leaf) if _is_float(leaf) else leaf, tree)


def squared_norm(tree: PyTree) -> Float[Array, ""]:
    return sum((jnp.square(as_float(leaf)).sum() for leaf in numbers(tree)), jnp.float32(0))


def distance(first: PyTree, second: PyTree) -> Float[Array, ""]:
    """The Euclidean distance between two models."""
    return jnp.sqrt(squared_norm([_difference(a, b) for a, b in paired(first, second)]))


def agree(first: PyTree, second: PyTree, tolerance: float | Array) -> Bool[Array, ""]:
    """Whether no entry differs by more than `tolerance`, and no random key at all."""
    both = (filter(is_key, jax.tree.leaves(each)) for each in (first, second))
    keys = [a == b for a, b in zip(*both, strict=True)]
    return _all([*keys, *(_within(a, b, tolerance) for a, b in paired(first, second))])


def bounded(tree: PyTree, limit: float | Float[Array, ""]) -> Bool[Array, ""]:
    """Whether every floating-point entry is finite and at most `limit` in size."""
    floats = [leaf for leaf in numbers(tree) if jnp.issubdtype(leaf.dtype, jnp.inexact)]
    return _all([jnp.isfinite(leaf) & (jnp.abs(leaf) <= limit) for leaf in floats])


def choose(condition: Bool[Array, ""], if_true: PyTree, if_false: PyTree) -> PyTree:
    return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)


def _within(a: Array, b: Array, tolerance: float | Array) -> Bool[Array, "..."]:
    """A difference that is the tolerance but for rounding, such as 0.4 − 0.3, is within it."""
    if not jnp.issubdtype(a.dtype, jnp.floating):
        return _difference(a, b) <= tolerance
    rounding = 4 * jnp.finfo(a.dtype).eps * jnp.maximum(jnp.abs(a), jnp.abs(b))
    return _difference(a, b) <= tolerance + jnp.minimum(rounding, tolerance / 100)


def _is_float(leaf: object) -> bool:
    return eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)  # type: ignore[attr-defined]


def _is_wide(leaf: Array) -> bool:
    return isinstance(leaf, jax.Array) and leaf.dtype == jnp.float64


def _all(conditions: list[Array]) -> Bool[Array, ""]:
    return functools.reduce(jnp.logical_and, map(jnp.all, conditions), jnp.bool_(True))


def _difference(a: Array, b: Array) -> Float[Array, "..."]:
    if a.dtype == bool:
        return as_float(a != b)
    if jnp.issubdtype(a.dtype, jnp.integer):  # subtract first: float32 merges large neighbours
        gap = jnp.maximum(a, b) - jnp.minimum(a, b)
        return as_float(gap.astype(f"uint{8 * gap.dtype.itemsize}"))
    return as_float(jnp.abs(a - b))


def paired(first: PyTree, second: PyTree) -> list[tuple[Array, Array]]:
    a, b = numbers(first), numbers(second)
    shapes = [[leaf.shape for leaf in leaves] for leaves in (a, b)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"The two models cannot be compared entry by entry: their arrays have shapes "
            f"{shapes[0]} and {shapes[1]}. Compare their predictions instead, with Stability()."
        )
    return list(zip(a, b, strict=True))
