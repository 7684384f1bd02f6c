"""Squared Euclidean distances between probes and rows, in bounded memory."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxstab.kernels.fusion import stored, transposed
from jaxstab.tracing import on_accelerator

_DISTANCES_AT_ONCE = 2**17  # per trial: bounds the memory of a search, whatever n is
_FEWEST_PROBES = 8  # in a block, so that the rows are not read from memory for each probe
_FEATURES_AT_ONCE = 16
LANES = 64  # probes side by side
METRICS = "euclidean", "cosine"
_FAR = 2.0**60  # so far that all distances from it round alike, and still have a square in float32


def as_points(x: Float[Array, "n d"], metric: str, probing: bool = False) -> Float[Array, "n _"]:
    """Rows, or probes, as points whose Euclidean distances are in the metric's order.

    Between unit vectors the squared distance is 2 − 2·cosine. Zeros have the cosine 0 with
    everything, so they go on a further axis: a row at 1, and a probe where all rows tie.
    """
    if metric == "euclidean":
        return x
    # A row and its multiples must give one point, whatever rows stand beside them. So the length is
    # summed in a fixed order, and barriers keep the compiler from dividing by way of a reciprocal.
    largest = jnp.abs(x).max(1, keepdims=True)
    scaled = stored(x / stored(jnp.where(largest == 0, jnp.ones_like(x), largest)))
    squares = squared_distances(by_feature(scaled), jnp.zeros_like(x[:1].T))
    unit = scaled * stored(1 / stored(jnp.sqrt(jnp.maximum(squares, 1))))
    return stored(jnp.hstack([unit, (largest == 0).astype(x.dtype) * (_FAR if probing else 1)]))


def by_feature(x: Float[Array, "n d"]) -> Float[Array, "d n"]:
    """The layout in which a distance to many rows is one vector operation per feature."""
    return transposed(x)


def squared_distances(
    probes: Float[Array, "d m"], rows: Float[Array, "d n"]
) -> Float[Array, "m n"]:
    """From differences: ‖a‖² + ‖b‖² − 2a·b cancels, and then picks the wrong neighbours."""
    return summed(jnp.square, probes, rows)


def summed(
    term: Callable[[Array], Array], probes: Float[Array, "d m"], rows: Float[Array, "d n"]
) -> Float[Array, "m n"]:
    """The sum of `term` of each feature's difference."""

    def add_features(total: Array, of_probes: Array, of_rows: Array) -> Array:
        for probe, row in zip(of_probes, of_rows, strict=True):
            total += term(probe[:, None] - row)
        return total

    def add_group(group: Array, total: Array) -> Array:
        start = first + group * _FEATURES_AT_ONCE
        parts = (lax.dynamic_slice_in_dim(x, start, _FEATURES_AT_ONCE) for x in (probes, rows))
        return add_features(total, *map(stored, parts))

    groups, rest = divmod(len(rows) - 1, _FEATURES_AT_ONCE)
    first, total = rest + 1, jnp.zeros((probes.shape[1], rows.shape[1]), rows.dtype)
    total = add_features(total, probes[:first], rows[:first])
    return lax.fori_loop(0, groups, add_group, total) if groups else total


def on_demand(
    probes: Float[Array, "d m"], rows: Float[Array, "d n"]
) -> Callable[[], Float[Array, "m n"]]:
    """`squared_distances`, as a function for a loop to call. With few features they are one
    expression, which XLA fuses into what reads it, and that is quicker than reading memory."""
    if is_wide(len(rows)):
        known = squared_distances(probes, rows)
        return lambda: known
    features = stored([*zip(probes, rows, strict=True)])
    return lambda: functools.reduce(jnp.add, (jnp.square(a[:, None] - b) for a, b in features))


def pair_time(d: int) -> float:
    """The nanoseconds that a core takes to set one probe against one row, in a search."""
    return 0.8 + d / 28


def is_wide(d: int) -> bool:
    """Whether a distance is summed in several passes over an array, which should stay in cache."""
    return d > _FEATURES_AT_ONCE


def block_size(n: int) -> int:
    """How many probes to set against n rows at a time."""
    at_once = _DISTANCES_AT_ONCE * (8 if on_accelerator() else 1)
    return max(_FEWEST_PROBES, at_once // n)


def in_blocks(function: Callable[[Array], Any], probes: Array, n: int, multiple: int = 1) -> Any:
    """`function(by_feature(probes))`, on a block of probes at a time, of a size with `multiple`."""
    blocks = -(-len(probes) // max(multiple, block_size(n) // multiple * multiple))
    size = -(-len(probes) // (blocks * multiple)) * multiple
    padded = jnp.pad(probes, [(0, blocks * size - len(probes)), (0, 0)], mode="edge")
    if blocks == 1:
        return jax.tree.map(lambda each: each[: len(probes)], function(by_feature(padded)))
    results = lax.map(lambda block: function(by_feature(block)), padded.reshape(blocks, size, -1))
    return jax.tree.map(lambda each: lax.collapse(each, 0, 2)[: len(probes)], results)
