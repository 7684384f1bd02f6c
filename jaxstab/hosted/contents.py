"""Features that JAX cannot hold as they were given: a frame, sparse rows, text, or NaN."""

import contextlib
import functools
import hashlib
import io
import pickle
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import Array, Int

from jaxstab.identity.digests import Digested, contents, digest


class Contents(Digested):
    """A table's features on the host. Nobody may change `value` once it is given.

    Attributes:
        value: A pandas frame, a CSR matrix or a NumPy array.
        obstacle: What keeps it from a JAX learner, and the way around that, if anything does.
        head: The first rows as they were given, if those that follow have widened a column's type.
            An estimator may pick columns by type, and its fit must not depend on the later rows.
    """

    def __init__(
        self, value: Any, obstacle: str | None = None, head: "Contents | None" = None
    ) -> None:
        self.value, self.obstacle, self.head = value, obstacle, head

    def __len__(self) -> int:
        return self.value.shape[0]

    def __repr__(self) -> str:
        return f"{type(self.value).__name__}{list(self.value.shape)}"

    @property
    def is_frame(self) -> bool:
        return hasattr(self.value, "iloc")

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.value)

    @property
    def width(self) -> int:
        return int(np.prod(self.value.shape[1:]))

    @functools.cached_property
    def digest(self) -> str:
        value = self.value
        if self.is_sparse:
            parts = [value.data, value.indices, value.indptr]
        elif self.is_frame:
            columns = (value.iloc[:, place] for place in range(value.shape[1]))
            parts = [value.columns, value.index, *columns]
        else:
            parts = [value]
        head = [] if self.head is None else [self.head.digest]
        return digest([type(value).__name__, value.shape, *map(_hashed, parts), *head])

    def take(self, rows: Int[np.ndarray, " m"]) -> Any:
        if self.head is not None and np.max(rows, initial=0) < len(self.head):
            return self.head.take(rows)
        return self.value.take(rows) if self.is_frame else self.value[rows]

    def followed_by(self, other: "Contents") -> "Contents":
        """These rows and then the other's, which have the same columns, in the form of these."""
        both = [self.value, other.value]
        if other.is_sparse and not self.is_sparse:
            both[1] = other.value.toarray()
        if self.is_sparse:
            from scipy import sparse

            value = type(self.value)(sparse.vstack([*map(type(self.value), both)]))
        else:
            value = _one_frame(*both) if self.is_frame else np.concatenate(both)
        widened = self.is_frame and [*map(str, value.dtypes)] != [*map(str, self.value.dtypes)]
        return Contents(value, self.obstacle or other.obstacle, self if widened else self.head)


class Held(eqx.Module):
    """Stands for `x` inside JAX, where the rows themselves stay on the host."""

    positions: Int[Array | np.ndarray, " n"]
    contents: Contents = eqx.field(static=True)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def obstacle(self) -> str:
        return self.contents.obstacle or "These rows are no array of numbers."

    @classmethod
    def of(cls, rows: Contents) -> "Held":
        return cls(np.arange(len(rows), dtype=np.int32), rows)


def is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")


def _one_frame(first: Any, second: Any) -> Any:
    import pandas as pd

    first, second = first.copy(), pd.DataFrame(second).set_axis(first.columns, axis=1)
    for place, kind in enumerate(first.dtypes):
        if isinstance(kind, pd.CategoricalDtype):  # unlike categories would turn into plain text
            ours, theirs = first.iloc[:, place], second.iloc[:, place].astype(object)
            new = [each for each in theirs.dropna().unique() if each not in kind.categories]
            first.isetitem(place, ours := ours.cat.add_categories(new))
            second.isetitem(place, theirs.astype(ours.dtype))
        elif kind != (theirs := second.iloc[:, place]).dtype:
            with contextlib.suppress(TypeError, ValueError):
                if (cast := theirs.astype(kind)).tolist() == theirs.tolist():
                    second.isetitem(place, cast)
    return pd.concat([first, second])


def _hashed(column: Any) -> list[Any]:
    kind = column.dtype
    if isinstance(kind, np.dtype) and kind.kind not in "OT":
        return [str(kind), contents(np.asarray(column)).hex()]
    file = io.BytesIO()
    pickler = pickle.Pickler(file, 4)
    pickler.fast = True  # equal text gives equal bytes, whether or not it is one object
    pickler.dump([column.tolist(), list(getattr(kind, "categories", ()))])
    return [str(kind), getattr(kind, "ordered", None), hashlib.sha256(file.getvalue()).hexdigest()]
