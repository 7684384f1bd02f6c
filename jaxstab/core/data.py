"""Samples of rows, and the edits that turn a sample into its neighbour."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxstab.core import sizes
from jaxstab.core.domain import Domain
from jaxstab.core.sizes import Count, Size
from jaxstab.core.source_table import HasOrigin, source_of, tied
from jaxstab.core.trees import as_float
from jaxstab.kernels.fusion import lookup

Features = Any  # PyTree[Shaped[Array, "n ..."]]: one array, or any pytree of them
Labels = Any  # Shaped[Array, "n *label"], or None for rows that have no labels
AnyCount = TypeVar("AnyCount", bound=Count)

NO_ID = -1
_PER_ROW = ("x", "y", "weights", "ids", "intact", "present", "groups")
_WORTH_A_PASS = 64  # how many times a sample's size a table can be, for a run to go through it once


class Sample(eqx.Module, HasOrigin):
    """n rows, however they are stored. `x` and `y` always give them as plain arrays.

    A compact form of storage overrides the methods that it can answer without building `x`.

    Args:
        domain: What is known about the distribution that the rows came from.
        weights: How much each row counts in a mean over rows, or None if all count alike.
        ids: For rows of a table, their positions in it. A row from elsewhere has −1.
        intact: False for a row that breaks its domain, and that has no float to hold a NaN.
        present: False for padding, which fills a sample of random size up to a fixed shape. It may
            stand anywhere, is a copy of a real row, and has weight 0. None if there is none.
        groups: Rows with the same number belong together, as one person's rows or the copies of one
            row do. An inner cross-validation must not part them.

    Attributes:
        x: Features: an array of shape (n, *features), or any pytree of arrays with n rows each.
        y: Labels, of shape (n, *label), or None.

    Examples:
        A learner's `fit` and a measure are given one. To make one, use `Dataset`.

        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> sample = js.replay(experiment, 0).sample
        >>> isinstance(sample, js.Sample), sample.x.shape, sample.y.shape, sample.domain.classes
        (True, (8, 1), (8,), 2)
    """

    if TYPE_CHECKING:  # which would take abstract variables for arguments of the constructor

        @property
        def x(self) -> Features: ...
        @property
        def y(self) -> Labels: ...
    else:
        x: eqx.AbstractVar[Features]
        y: eqx.AbstractVar[Labels]

    domain: Domain = eqx.field(default=Domain(), static=True, kw_only=True, repr=False)
    weights: Float[Array, " n"] | None = eqx.field(default=None, kw_only=True, repr=False)
    ids: Int[Array, " n"] | None = eqx.field(default=None, kw_only=True, repr=False)
    intact: Bool[Array, " n"] | None = eqx.field(default=None, kw_only=True, repr=False)
    present: Bool[Array, " n"] | None = eqx.field(default=None, kw_only=True, repr=False)
    groups: Int[Array, " n"] | None = eqx.field(default=None, kw_only=True, repr=False)
    _size: Size | None = eqx.field(default=None, kw_only=True, repr=False)  # see `size_of`

    def __len__(self) -> int:
        y = self.y
        return row_count(self.x) if y is None else y.shape[0]

    def within(self, domain: Domain) -> Self:
        """The same rows, known to lie in `domain`.

        Args:
            domain: What is known about their distribution.
        """
        return tied(dataclasses.replace(self, domain=domain), source_of(self))

    def dense(self) -> "Dataset":
        """The same rows, held as plain arrays."""
        return Dataset(**_columns(self), domain=self.domain)

    def take(self, rows: Int[Array, " m"]) -> "Dataset":
        """The rows at these positions, which must lie in 0, …, n − 1."""
        return _rearranged(lambda column: lookup(column, rows), self)

    def magnitude(self) -> Float[Array, ""]:
        """The largest absolute feature or label, and at least 1. NaN if any is not finite."""
        if (source := source_of(self)) and len(source) <= _WORTH_A_PASS * len(self):
            return lookup(source.once(_magnitudes), self.ids).max()  # type: ignore[arg-type]
        each = [jnp.abs(as_float(a)).max(initial=1) for a in jax.tree.leaves((self.x, self.y))]
        return jnp.where(_is_intact(self), functools.reduce(jnp.maximum, each), jnp.nan)

    def targets(self) -> Float[Array, "n *output"]:
        """What a prediction aims at: the label, or with many classes its one-hot vector."""
        y = jnp.asarray(self.y)
        if self.domain.multiclass:
            y = y[..., None] == jnp.arange(self.domain.classes or 0)
        return as_float(y)

    def feature_sums(self) -> Shaped[Array, " d"]:
        """Each feature's sum. Bits are counted in integers, which stay exact beyond 2²⁴."""
        x = as_matrix(self.x)
        return (x.astype(jnp.int32) if self.domain.bits else x).sum(0)


class Dataset(Sample):
    """A sample held as plain arrays.

    Args:
        x: Features: an array of shape (n, *features), or any pytree of arrays with n rows each.
        y: Labels, of shape (n, *label), or None.
        domain: What is known about the distribution that the rows came from.
        weights: How much each row counts in a mean over rows, or None if all count alike.
        ids: For rows of a table, their positions in it. A row from elsewhere has −1.
        intact: False for a row that breaks its domain, and that has no float to hold a NaN.
        present: False for padding, as in `Sample`. None if there is none.
        groups: Rows with the same number belong together, as one person's rows do.
        removed: If rows were removed to make this sample, the positions that they had, ascending. A
            randomised learner reads it to treat the remaining rows as it did before.

    Examples:
        >>> rows = js.Dataset(jnp.array([[0.0], [1.0], [2.0]]), jnp.array([5, 6, 7]))
        >>> len(rows), rows.take(jnp.array([2, 0])).y.tolist()
        (3, [7, 5])
    """

    x: Features
    y: Labels = None
    removed: Int[Array, " m"] | None = eqx.field(default=None, kw_only=True, repr=False)

    def dense(self) -> "Dataset":
        return self

    def join(self, other: Sample) -> "Dataset":
        """These rows, followed by the other's."""
        return _rearranged(lambda *both: jnp.concatenate(both), *_alike(self, other.dense()))


class Edits(eqx.Module):
    """How a neighbour S′ differs from S.

    Args:
        rows: Distinct positions in S.
        replacements: The rows that take those positions, or None if they are removed. If they have
            no weights, they keep those of the rows that they replace.

    Examples:
        >>> rows = js.Dataset(jnp.array([[0.0], [1.0], [2.0]]), jnp.array([5, 6, 7]))
        >>> new = js.Dataset(jnp.array([[9.0]]), jnp.array([9]))
        >>> js.Edits(jnp.array([1]), new).apply(rows).y.tolist()
        [5, 9, 7]
        >>> js.Edits(jnp.array([1])).apply(rows).y.tolist()
        [5, 7]
    """

    rows: Int[Array, " m"]
    replacements: Dataset | None = None

    def apply(self, sample: Sample) -> Dataset:
        """S′ as a sample of its own. The rows that stay keep their order."""
        size = self.size_after(size_of(sample))
        if (entering := self.entering(sample)) is None:
            removed = jnp.sort(self.rows)
            kept = sample.take(skip(lax.iota(jnp.int32, len(sample) - len(removed)), removed))
            return _with_size(kept, size, removed=removed)
        both = _alike(sample.dense(), entering)
        edited = _rearranged(lambda old, new: jnp.asarray(old).at[self.rows].set(new), *both)
        return _with_size(edited, size)

    def moved_last(self, sample: Sample) -> tuple[Dataset, "Edits"]:
        """The sample with the edited rows at its end, and these edits of them."""
        order = jnp.argsort(jnp.zeros(len(sample), bool).at[self.rows].set(True), stable=True)
        rows = jnp.argsort(order)[self.rows].astype(jnp.int32)
        return sample.take(order), dataclasses.replace(self, rows=rows)

    def entering(self, sample: Sample) -> Dataset | None:
        """The replacements, with their weights."""
        new = self.replacements
        if new is None or new.weights is not None or sample.weights is None:
            return new
        return dataclasses.replace(new, weights=lookup(sample.weights, self.rows))

    def adjust(self, sample: Sample, total: Callable[[Sample], Array]) -> Array:
        """`total(S′)` for a sum over rows, from `total(sample)` and the edited rows alone."""
        entering = self.entering(sample)
        added = 0 if entering is None else total(entering)
        return total(sample) + (added - total(sample.take(self.rows)))

    def change_nothing(self, sample: Sample) -> Bool[Array, ""]:
        """Whether the rows that come in are those that leave, or none of them has any weight."""
        leaving, entering = sample.take(self.rows), self.entering(sample)
        weights = self.touched(sample).weights
        idle = jnp.bool_(False) if weights is None else (weights == 0).all()
        if entering is None:
            return idle
        parts = [jax.tree.leaves((s.x, s.y, s.weights)) for s in _alike(leaving, entering)]
        return idle | jnp.stack([(a == b).all() for a, b in zip(*parts, strict=True)]).all()

    def size_after(self, n: AnyCount) -> AnyCount:
        return n - len(self.rows) if self.replacements is None else n  # type: ignore[return-value]

    def touched(self, sample: Sample) -> Dataset:
        """The rows that leave, followed by the rows that come in."""
        leaving, entering = sample.take(self.rows), self.entering(sample)
        return leaving if entering is None else leaving.join(entering)


def map_rows(function: Callable[..., Array], *samples: Sample) -> Dataset:
    """`function` of each array that has an entry per row, taken from all the samples in turn."""
    return Dataset(**jax.tree.map(function, *map(_columns, samples)), domain=samples[0].domain)


def average(values: Float[Array, "n *rest"], rows: Sample) -> Float[Array, "*rest"]:
    """The mean of one value for each of the rows, by their weights if they have any."""
    if rows.weights is None:
        return values.mean(0)
    weights = as_float(rows.weights)
    return (along_rows(weights, values) * values).sum(0) / weights.sum()


def stacked(columns: Sequence[Float[Array, " n"]]) -> Float[Array, "columns n"]:
    """Several values for each row, so that one kernel reduces them all."""
    # Unlike `jnp.stack`, this vectorises.
    which, every = np.arange(len(columns))[:, None], columns[0][None]
    for place, column in enumerate(columns[1:], 1):
        every = jnp.where(which == place, column, every)
    return every


def is_finite(rows: Sample) -> Bool[Array, ""] | bool:
    """Whether all features and labels are. A table's were checked when it was read."""
    if source_of(rows) is not None:
        return True
    is_compact = type(rows).magnitude is not Sample.magnitude
    return jnp.isfinite(rows.magnitude()) if is_compact else _is_intact(rows)


def masses(rows: Sample) -> Float[Array, " n"]:
    """Each row's share of a mean over the rows."""
    if rows.weights is None:
        return as_float(jnp.ones(len(rows), bool)) / len(rows)
    return as_float(rows.weights) / as_float(rows.weights).sum()


def only(rows: Sample, present: Bool[Array, " n"]) -> Dataset:
    """The same rows, with the others turned into padding."""
    present = present if rows.present is None else present & rows.present
    weights = as_float(present) if rows.weights is None else jnp.where(present, rows.weights, 0)
    return dataclasses.replace(rows.dense(), weights=weights, present=present, _size=None)


def padded(rows: Sample, size: Count) -> Sample:
    """The first `size` of the rows, which fill its capacity. The others become copies of row 0."""
    if not isinstance(size, Size):
        return rows
    present, rows = sizes.mask(size), rows.dense()
    kept = map_rows(lambda column: jnp.where(along_rows(present, column), column, column[0]), rows)
    return _with_size(tied(only(kept, present), source_of(rows)), size)


def size_of(rows: Sample) -> Count:
    """The number of rows. If that is an argument of the program, `len` gives its capacity."""
    return len(rows) if rows._size is None else rows._size


def divisor(size: Count) -> float | Float[Array, ""]:
    """A number of rows, to divide their sum by."""
    return as_float(size.value) if isinstance(size, Size) else float(size)


def has_own_weights(rows: Sample) -> bool:
    """Whether they have any weights but those by which `padded` leaves rows out."""
    if isinstance(size_of(rows), Size):
        return rows.domain.weights is not None
    return rows.weights is not None


def row_count(x: Features) -> int:
    return jax.tree.leaves(x)[0].shape[0]


def flatten_rows(x: Shaped[Array, "n *features"]) -> Shaped[Array, "n d"]:
    return x.reshape(x.shape[0], -1)


def along_rows(each: Shaped[Array, " n"], rows: Shaped[Array, "n *rest"]) -> Array:
    """One number for each row, in a shape that broadcasts against the rows."""
    return each.reshape(-1, *[1] * (jnp.ndim(rows) - 1))


def as_matrix(x: Features) -> Float[Array, "n d"]:
    """Features as a vector of floats per row: a pytree's arrays side by side, in JAX's order."""
    if hasattr(x, "obstacle"):  # only positions, in rows that stay on the host
        raise ValueError(f"These rows cannot be computed with in JAX. {x.obstacle}")
    parts = [flatten_rows(as_float(leaf)) for leaf in jax.tree.leaves(x)]
    return parts[0] if len(parts) == 1 else jnp.hstack(parts)


def skip(positions: Int[Array, "*shape"], removed: Int[Array, " m"]) -> Int[Array, "*shape"]:
    """Where these positions of a shortened list were before `removed` (ascending) was cut out."""
    gaps = removed - lax.iota(jnp.int32, len(removed))
    return positions + (gaps <= positions[..., None]).sum(-1, dtype=jnp.int32)


def _rearranged(function: Callable[..., Array], *samples: Sample) -> Dataset:
    """`map_rows`, for a function that moves rows and changes none."""
    return tied(map_rows(function, *samples), source_of(*samples))


def _with_size(rows: Dataset, size: Count, **fields: Any) -> Dataset:
    fields |= {"_size": size} if isinstance(size, Size) else {}
    return tied(dataclasses.replace(rows, **fields), source_of(rows)) if fields else rows


def _is_intact(rows: Sample) -> Bool[Array, ""]:
    # A sum, scaled so as not to overflow. On a CPU, XLA's maximum of a long array drops NaN.
    floats = filter(eqx.is_inexact_array, jax.tree.leaves((rows.x, rows.y)))
    finite = jnp.isfinite(sum((as_float(each) * 2.0**-40).sum() for each in floats))
    return finite if rows.intact is None else finite & rows.intact.all()


def _magnitudes(rows: Dataset) -> Float[Array, " n"]:
    return jax.vmap(Sample.magnitude)(map_rows(lambda column: column[:, None], rows))


def _columns(sample: Sample) -> dict[str, Any]:
    return {name: getattr(sample, name) for name in _PER_ROW}


def _alike(*samples: Dataset) -> list[Dataset]:
    """The samples, each with every optional column that any of them has."""
    usual: dict[str, Any] = {"weights": np.float32(1), "ids": np.int32(NO_ID)}
    usual |= {"intact": np.True_, "present": np.True_, "groups": np.int32(NO_ID)}
    held = [name for name in usual if any(getattr(s, name) is not None for s in samples)]

    def completed(sample: Dataset) -> Dataset:
        absent = [name for name in held if getattr(sample, name) is None]
        filled: dict[str, Any] = {name: jnp.full(len(sample), usual[name]) for name in absent}
        return dataclasses.replace(sample, **filled) if filled else sample

    return [completed(sample) for sample in samples]
