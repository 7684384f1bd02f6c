"""The way of rows from a trial to the host: as flat arrays, and then back into their own form."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Float64

from jaxstab.core.data import Features, as_matrix
from jaxstab.core.domain import Domain
from jaxstab.hosted.contents import Contents, Held
from jaxstab.hosted.originals import Originals, Positions, restored


@dataclasses.dataclass(frozen=True)
class RowFormat:
    """All that the host needs, beside the flat array, to rebuild some rows' features.

    Attributes:
        held: What the array holds positions in, if it does not hold the features.
        originals: The table that the rows may be of.
        given: The form in which that table's rows are handed over, if not as arrays.
        structure: With `leaves`, the pytree to rebuild. None for one flat matrix.
        leaves: The shape of one row of each array, and its dtype.
    """

    held: Contents | None
    originals: Originals | None
    given: Contents | None
    structure: Any = None
    leaves: tuple[tuple[tuple[int, ...], str], ...] = ()

    @classmethod
    def of(cls, x: Features, domain: Domain, given: Contents | None, flat: bool) -> "RowFormat":
        if isinstance(x, Held):
            is_tables = domain.originals is not None and x.contents == domain.originals.contents
            return cls(x.contents, domain.originals, given if is_tables else None)
        if flat or given is not None:
            return cls(None, domain.originals, given)
        leaves, structure = jax.tree.flatten(x)
        described = tuple((each.shape[1:], each.dtype.name) for each in leaves)
        return cls(None, domain.originals, None, structure, described)

    @property
    def columns(self) -> tuple[str, ...]:
        """The features' names, if they have any."""
        given = self.given or self.held or (self.originals and self.originals.contents)
        return tuple(map(str, given.value.columns)) if given and given.is_frame else ()

    def positions(self, flat: np.ndarray, ids: Positions | None) -> Positions:
        if self.held is not None:
            return flat
        return np.full(len(flat), -1) if self.originals is None else self.originals.find(flat, ids)

    def keeps_rows(self, at: Positions) -> bool:
        """Whether `features` takes these rows as they were given, by their positions alone."""
        return self.held is not None or (self.given is not None and bool((at >= 0).all()))

    def features(self, flat: np.ndarray, at: Positions) -> Any:
        if self.keeps_rows(at):
            return (self.given or self.held).take(at)  # type: ignore[union-attr]
        table = self.originals
        if table is None or table.width != flat.shape[1]:
            return self._shaped(flat.astype(np.float64))
        if at.min(initial=0) >= 0:
            values = table.matrix.take(at, axis=0).astype(np.float64, copy=False)
        else:
            values = restored(flat, table.matrix, at)
        if self.given is None:
            return self._shaped(values)
        if self.given is table.unencoded:
            raise ValueError(
                "Changed rows have no text columns. Give Table(data.frame, data.y), with any "
                "groups=data.groups."
            )
        if self.given.is_sparse:
            return type(self.given.value)(values)
        return _like_frame(values, self.given.value)

    def _shaped(self, values: Float64[np.ndarray, "m d"]) -> Any:
        if self.structure is None:
            return values
        ends = np.cumsum([math.prod(shape) for shape, _ in self.leaves])
        leaves = [
            part.reshape(len(part), *shape).astype(float if "float" in dtype else dtype)
            for part, (shape, dtype) in zip(
                np.split(values, ends[:-1], 1), self.leaves, strict=True
            )
        ]
        return jax.tree.unflatten(self.structure, leaves)


def flattened(x: Features) -> Float[Array, "n d"] | Array:
    """What travels of `x`."""
    return jax.numpy.asarray(x.positions) if isinstance(x, Held) else as_matrix(x)


def _like_frame(values: Float64[np.ndarray, "m d"], like: Any) -> Any:
    """With the frame's names, and with its dtypes wherever they can hold the values."""
    import pandas as pd

    frame = pd.DataFrame(values, columns=like.columns)
    for place, kind in enumerate(like.dtypes):
        column = frame.iloc[:, place]
        if isinstance(kind, pd.CategoricalDtype):
            fits = column.isin(kind.categories).all()
        else:
            fits = isinstance(kind, np.dtype) and (values[:, place].astype(kind) == column).all()
        if fits:
            frame.isetitem(place, column.astype(kind))
    return frame
