"""A table's rows as they were given, so that code on the host gets them back from a sample.

A row is given back only if what JAX holds is that row, rounded. One that a perturbation or a
wrapper has changed reaches the host as it is.
"""

import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Float64, Int, PyTree

from jaxstab.hosted.contents import Contents
from jaxstab.identity.digests import Arrays, Digested, digest

Positions = Int[np.ndarray, " m"]  # in the table, or −1


class Originals(Digested):
    """All of a table that JAX rounds or drops.

    Attributes:
        x: The features as numbers, or None if JAX holds only their positions.
        contents: The features as they were given, if that is no plain array.
        unencoded: The same rows before their text was encoded, if it was.
        labels: The user's own label for each class, if those are not 0, 1, 2, ….
        place: Whether the learner is on the host, or only holds one that is.
        coarse: Whether float32 loses much of the table.
    """

    def __init__(
        self,
        x: PyTree,
        y: np.ndarray | None,
        weights: Float64[np.ndarray, " rows"] | None,
        contents: Contents | None = None,
        unencoded: Contents | None = None,
        labels: tuple[Any, ...] | None = None,
        *,
        place: str = "host",
        coarse: bool = False,
    ) -> None:
        self.x, self.y, self.weights = x, y, weights
        self.contents, self.unencoded, self.labels = contents, unencoded, labels
        self.place, self.coarse = place, coarse
        self._sorted: dict[np.dtype, tuple[np.ndarray, Positions]] = {}

    def __len__(self) -> int:
        return len(self.contents or self.matrix)

    @functools.cached_property
    def digest(self) -> str:
        arrays = [*map(Arrays(), jax.tree.leaves((self.x, self.y, self.weights)))]
        given = [each and each.digest for each in (self.contents, self.unencoded)]
        return digest([arrays, given, repr(self.labels), self.place])

    def settings(self, words: frozenset[str]) -> dict[str, Any]:
        """What a learner that holds these words can see here, and not in the table's numbers."""
        seen: dict[str, Any] = {}
        if self.contents is not None or self.coarse:
            seen["rows as given"] = self.digest
        labels = self.labels or ()
        if self.unsorted or any(e in words or not isinstance(e, str | bytes) for e in labels):
            seen["labels as given"] = repr(labels)
        return seen

    @property
    def unsorted(self) -> bool:
        """Whether the classes have an order of their own, as those of an ordered categorical."""
        return self.labels is not None and [*self.labels] != sorted(self.labels)

    @functools.cached_property
    def matrix(self) -> Float64[np.ndarray, "rows d"]:
        return as_rows(self.x)

    @property
    def width(self) -> int | None:
        return None if self.x is None else self.matrix.shape[1]

    def find(self, x: Float[np.ndarray, "m d"], ids: Positions | None) -> Positions:
        """Where each of these rows is: at its id, or else wherever its numbers are."""
        if x.shape[1] != self.width:
            return np.full(len(x), -1)
        if ids is None:
            found = np.full(len(x), -1)
        else:
            found = self._confirmed(x, np.where(ids < len(self.matrix), ids, -1))
        if (lost := found < 0).any():
            keys, order = self._in_order(x.dtype)
            nearest = np.searchsorted(keys, _keys(x[lost])).clip(max=len(order) - 1)
            found[lost] = self._confirmed(x[lost], order[nearest])
        return found

    def _confirmed(self, x: Float[np.ndarray, "m d"], guesses: Positions) -> Positions:
        same = self.matrix.take(guesses, axis=0).astype(x.dtype) == x
        return guesses if same.all() else np.where(same.all(1), guesses, -1)

    def _in_order(self, dtype: np.dtype) -> tuple[np.ndarray, Positions]:
        if dtype not in self._sorted:
            keys = _keys(self.matrix.astype(dtype))
            order = np.argsort(keys, kind="stable")
            self._sorted[dtype] = keys[order], order
        return self._sorted[dtype]


def as_rows(x: PyTree) -> Float64[np.ndarray, "rows d"]:
    """The numbers of `x`, side by side."""
    parts = [each.reshape(len(each), -1) for each in jax.tree.leaves(x)]
    return np.hstack(parts, dtype=np.float64) if len(parts) > 1 else parts[0]


def restored(values: np.ndarray, exact: np.ndarray | None, at: Positions) -> np.ndarray:
    """`values` in float64, with the table's own digits wherever they are those, rounded."""
    if exact is None or exact.shape[1:] != values.shape[1:] or values.dtype.kind != "f":
        return values.astype(np.float64)
    at = np.where(at < len(exact), at, -1)
    own, known = exact[at], (at >= 0).reshape(-1, *[1] * (values.ndim - 1))
    return np.where(known & (own.astype(values.dtype) == values), own, values).astype(np.float64)


def _keys(x: Float[np.ndarray, "m d"]) -> np.ndarray:
    """A number for each row, which is equal for equal rows and seldom for others."""
    words = np.ascontiguousarray(x).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**63, size=words.shape[1], dtype=np.uint64)
    return np.einsum("ij,j->i", words, 2 * factors + 1, dtype=np.uint64)
