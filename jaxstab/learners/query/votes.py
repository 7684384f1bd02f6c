"""Rows of bits, and features that vote: what the Query learner reads of a sample, and returns.

A sample that is stored compactly may have a method of a summary's name, which then answers for it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxstab.core.data import Sample, as_matrix, size_of
from jaxstab.core.sizes import Size

Summary = TypeVar("Summary", bound=Callable[..., Array])


class Votes(NamedTuple):
    """The models are masks of features, and predict 1 if `needed(voters)` of those are 1."""

    needed: Callable[[Int[Array, ""]], Int[Array, ""]]


class Band(NamedTuple):
    """The features that equal the label in at least `low` and under `high` of so many rows."""

    rows: int
    low: int
    high: int

    def holds(self, counts: Int[Array, " d"]) -> Bool[Array, " d"]:
        return (counts >= self.low) & (counts < self.high)


def _summary(plain: Summary) -> Summary:
    @functools.wraps(plain)
    def asked(sample: Sample, *arguments: Any) -> Array:
        own = getattr(sample, plain.__name__, None)
        return plain(sample, *arguments) if own is None else own(*arguments)

    return cast(Summary, asked)


@_summary
def agreements(sample: Sample) -> Int[Array, " d"]:
    """For each feature, the number of rows in which it equals the label."""
    agree = as_matrix(sample.x) == sample.y[:, None]
    agree = agree if sample.present is None else agree & sample.present[:, None]
    return agree.sum(0, dtype=jnp.int32)


@_summary
def agreements_among(sample: Sample, band: Band, counts: Int[Array, " d"]) -> Int[Array, " d"]:
    """`agreements` where `counts` lie in the band. The others get any number from 0 to n."""
    return agreements(sample)


@_summary
def promising(sample: Sample) -> Bool[Array, " d"]:
    """Which features equal the label in a share ½ + 1/√n of the rows, or more."""
    if not isinstance(n := size_of(sample), Size):
        return agreements(sample) >= promising_count(n)
    needed = jnp.array([*map(promising_count, range(1, n.most + 1))], jnp.int32)
    return agreements(sample) >= needed[n.value - 1]


@_summary
def votes(sample: Sample, voters: Bool[Array, " d"]) -> Int[Array, " n"]:
    """For each row, how many of the features marked in `voters` are 1."""
    return ((as_matrix(sample.x) == 1) & voters).sum(1, dtype=jnp.int32)


@_summary
def paired_votes(sample: Sample, voters: Bool[Array, "2 d"], edited: int) -> Int[Array, "2 n"]:
    """The `votes` of two models whose samples differ in `edited` rows."""
    return jnp.stack([votes(sample, each) for each in voters])


def promising_count(n: int) -> int:
    """⌈n/2 + √n⌉, in integers: at n = 100 it is exactly a count, and rounding could miss it."""
    twice_root_rounded_up = math.isqrt(4 * n - 1) + 1
    return (n + twice_root_rounded_up + 1) // 2
