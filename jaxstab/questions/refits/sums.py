"""Sums over refits, taken of one block on the host or a device, and totalled in float64."""

import dataclasses
import functools
import operator
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxstab.questions.refits.task import Refitted
from jaxstab.stats.summary import Summary, count_of, sums_where

IN_CACHE = 2**16  # cells whose temporary arrays stay in the cache


@dataclasses.dataclass(frozen=True)
class Sides:
    """A number for each row, in the refits that hold the row and in those that lack it.

    Attributes:
        products: For the two halves of a split, the sum of the products of their numbers.
    """

    held: Summary
    lacking: Summary
    products: Summary | None

    def __add__(self, other: "Sides") -> "Sides":
        products = self.products and other.products and self.products + other.products
        return Sides(self.held + other.held, self.lacking + other.lacking, products)


def total(sums: Any) -> Any:
    """What a function below gave for one block, as `Sides` or an array, which add to others."""
    if not isinstance(sums, tuple):
        return sums.sum(1, dtype=float)
    widened = jax.tree.map(lambda each: each.astype(float), sums)
    return Sides(*(each and Summary.of_sums(*each) for each in widened))


def over(blocks: Iterable[Any]) -> Any:
    """The `total` of all these blocks."""
    return functools.reduce(operator.add, map(total, blocks))


def own_scores(block: Refitted, paired: bool) -> tuple:
    scores = block.scores[:, : block.counts.shape[1]]  # type: ignore[index]
    return sides(scores, block.counts, ~block.failed, paired)


def scores_in_pairs(block: Refitted, rows: Any, places: Any, paired: bool) -> tuple:
    """The score at each of these places, by whether a refit holds the row beside it."""
    return sides(block.scores[:, places], block.counts[:, rows], ~block.failed, paired)  # type: ignore[index]


def utilities(block: Refitted) -> tuple:
    usable = ~block.utility.__array_namespace__().isnan(block.utility)
    return sides(block.utility[:, None], block.counts, usable, False)


def movements(
    block: Refitted, whole: Refitted, first_point: int, threshold: float | None
) -> Float[Any, "2 parts points"]:
    """For each point, the sum of its distances from the whole table's fit, and of its flips."""
    said, usual = (each.predictions[:, first_point:] for each in (block, whole))  # type: ignore[index]
    xp, first = said.__array_namespace__(), leading(usual, usual)
    step = min(max(1, IN_CACHE // usual.size), 1024) if xp is np else len(said)

    def of_part(part: slice) -> Any:
        own = leading(said[part], usual)
        distances = xp.fmax(xp.abs(own - first), 0).sum(0)  # which drops a failed refit's NaN
        if threshold is not None:  # it takes the predictions' type, so ⅕ is not above 0.2
            flips = (own > threshold) != (first > threshold)
        elif block.decisions is not None:
            flips = (block.decisions[part] != whole.decisions)[:, first_point:]
        elif said.ndim == 3:
            flips = said[part].argmax(2) != usual.argmax(2)
        else:
            return xp.stack([distances, xp.full_like(distances, xp.nan)])
        return xp.stack([distances, count_of(flips & ~block.failed[part, None])])

    return xp.stack([of_part(slice(at, at + step)) for at in range(0, len(said), step)], 1)


def leading(
    said: Float[Any, "refits points *classes"], whole: Float[Any, "1 points *classes"]
) -> Float[Any, "refits points"]:
    """With many classes, the probability of the one that the whole table's fit names."""
    if said.ndim == 2:
        return said
    xp = said.__array_namespace__()
    return xp.take_along_axis(said, whole.argmax(2)[..., None], 2)[..., 0]


def sides(values: Any, counts: Any, usable: Bool[Any, " refits"], paired: bool) -> tuple:
    """The sums behind `Sides`."""
    holds = counts > 0
    held, lacking = holds & usable[:, None], ~holds & usable[:, None]
    products = None
    if paired:
        split = (held[::2] & lacking[1::2]) | (lacking[::2] & held[1::2])
        products = sums_where(split, values[::2] * values[1::2])
    return sums_where(held, values), sums_where(lacking, values), products
