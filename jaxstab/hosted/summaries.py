"""A fit's summary as arrays of fixed shapes: found from one fit, and then demanded of each."""

import dataclasses
import functools
import hashlib
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Float64, Int, PyTree

from jaxstab.core.model import Fitted
from jaxstab.hosted.plain import Labelled, Members

_FEWEST_PLACES = 1024
_OTHER_NAMES = 2**30  # the codes of names that are no column's start here
_HALF = 2**16  # a code travels as two floats
_UNLIKE = (
    "The summary has other parts in one fit than in another, or names in place of numbers. Give "
    "every fit's the same entries, or return a list of names or indices, or one text, such as "
    "str(fitted.best_params_)."
)


class UnlikeSummariesError(ValueError):
    """A mistake in the summary and no failure of a fit, so the run is refused."""


class Listed(eqx.Module):
    """Names or indices, of which each fit may have another number.

    Attributes:
        items: An index as it is, a column's name as its position, any other name as a hash; and
            then −1 in all the places left.
        named: Whether they are names.
        ordered: False for a set, whose items are sorted.
        columns: The table's names. Without any, the columns are x0, x1, ….
    """

    items: Int[Array, " places"]
    named: bool = eqx.field(static=True)
    ordered: bool = eqx.field(static=True)
    columns: tuple[str, ...] = eqx.field(static=True)

    def mask(self, width: int) -> Bool[Array, " width"]:
        """Which of the first `width` columns it lists."""
        places = jnp.where(self.items < 0, width, self.items)
        return jnp.zeros(width, bool).at[places].set(True, mode="drop")

    def as_given(self) -> Any:
        """On the host: the names, the indices, or a set of those."""
        items = np.asarray(self.items)[np.asarray(self.items) >= 0]
        found: Any = items
        if self.named:
            found = [self.columns[at] if at < len(self.columns) else f"x{at}" for at in items]
        return found if self.ordered else set(found if self.named else items.tolist())


@dataclasses.dataclass(frozen=True)
class _Numbers:
    shape: tuple[int, ...]
    kind: str
    axes: tuple[tuple[str, ...], ...] | None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def encoded(self, part: Any) -> Float64[np.ndarray, " size"]:
        if self.axes is not None and isinstance(part, np.ndarray) and part.shape == self.shape:
            part = Labelled(part, _numbered(self.shape))
        if isinstance(part, Labelled):
            part = self._aligned(part)
        if isinstance(part, Members) and not _is_named(part):
            part = np.array(part.items, int)
        if not isinstance(part, np.ndarray):
            raise UnlikeSummariesError(_UNLIKE)
        if part.shape != self.shape:
            raise ValueError(f"has shape {part.shape} in one fit and shape {self.shape} in another")
        if not np.isfinite(part).all():
            raise ValueError("holds NaN or infinity")
        if self.kind == "b" and not np.isin(part, (0, 1)).all():
            raise ValueError("is a mask in one fit and numbers in another")
        return part.astype(np.float64).ravel()

    def decoded(self, flat: Float[Array, " size"]) -> Array:
        return flat.reshape(self.shape) == 1 if self.kind == "b" else flat.reshape(self.shape)

    def _aligned(self, part: Labelled) -> np.ndarray:
        axes = self.axes or _numbered(self.shape)
        if part.axes == axes:
            return part.values
        if [sorted(each) for each in part.axes] != [sorted(each) for each in axes]:
            raise ValueError("has other labels in one fit than in another")
        places = [{name: at for at, name in enumerate(each)} for each in part.axes]
        order = [[at[name] for name in own] for at, own in zip(places, axes, strict=True)]
        return part.values[np.ix_(*order)]


@dataclasses.dataclass(frozen=True)
class _List:
    places: int
    named: bool | None
    ordered: bool
    columns: tuple[str, ...]

    @property
    def size(self) -> int:
        return 2 * self.places

    def encoded(self, part: Any) -> Float64[np.ndarray, " size"]:
        if _is_whole(part):
            part = Members(tuple(part.tolist()))
        if not isinstance(part, Members):
            raise UnlikeSummariesError(_UNLIKE)
        codes = [self._code(each) if isinstance(each, str) else each for each in part.items]
        if len(codes) > self.places:
            raise ValueError(f"lists {len(codes):,} items, and has room for {self.places:,}")
        if not 0 <= min(codes, default=0) <= max(codes, default=0) < 2**31:
            raise ValueError("holds integers that are no indices: give them as floats")
        padded = np.full(self.places, -1)
        padded[: len(codes)] = codes
        return np.concatenate(np.divmod(padded, _HALF), dtype=np.float64)

    def decoded(self, flat: Float[Array, " size"]) -> Listed:
        high, low = jnp.nan_to_num(flat).astype(jnp.int32).reshape(2, -1)
        return Listed(high * _HALF + low, bool(self.named), self.ordered, self.columns)

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.columns)}

    def _code(self, name: str) -> int:
        if name in self._positions:
            return self._positions[name]
        if not self.columns and name[:1] == "x" and name[1:].isdecimal() and len(name) < 10:
            return int(name[1:])
        return _OTHER_NAMES + int(hashlib.sha256(name.encode()).hexdigest(), 16) % _OTHER_NAMES


@dataclasses.dataclass(frozen=True)
class Layout:
    """Where each part of a summary lies in one vector. Its first entry is 0, or NaN on failure."""

    structure: Any
    parts: tuple[_Numbers | _List, ...]
    paths: tuple[str, ...]

    @classmethod
    def of(cls, summary: PyTree, columns: tuple[str, ...], longest: int) -> "Layout":
        """From one fit's summary. A list of names or indices may grow to `longest`, at least."""
        found, structure = jax.tree.flatten_with_path(summary)
        if not found:
            raise ValueError(
                "The summary is empty, or holds only None. Let it return numbers, names, a dict of "
                "those, or one text, such as str(fitted.best_params_)."
            )
        parts = tuple(_described(part, columns, longest) for _, part in found)
        return cls(structure, parts, tuple(jax.tree_util.keystr(path) for path, _ in found))

    @property
    def size(self) -> int:
        return 1 + sum(part.size for part in self.parts)

    @property
    def has_empty_list(self) -> bool:
        """Whether the fit that it is from left it unknown what a list holds."""
        return any(isinstance(part, _List) and part.named is None for part in self.parts)

    def encoded(self, summary: PyTree) -> Float64[np.ndarray, " size"]:
        """Raises `ValueError` if this summary cannot be set beside the first."""
        leaves, structure = jax.tree.flatten(summary)
        advice = "Give every fit's the same entries, or return a list of names or indices."
        if structure != self.structure:
            raise UnlikeSummariesError(_UNLIKE)
        flat = [np.zeros(1)]
        for path, part, leaf in zip(self.paths, self.parts, leaves, strict=True):
            try:
                flat.append(part.encoded(leaf))
            except UnlikeSummariesError:
                raise
            except ValueError as error:
                hint = ", as when a sample lacks a class or a category" * ("shape" in str(error))
                raise ValueError(f"The summary{path} {error}{hint}. {advice}") from None
        return np.concatenate(flat)

    def decoded(self, flat: Float[Array, " size"]) -> Fitted:
        """The summary as the parameters, and as the state 0, or NaN if the fit has failed."""
        ends = np.cumsum([1, *(part.size for part in self.parts)])
        leaves = [
            part.decoded(flat[start:end])
            for part, start, end in zip(self.parts, ends, ends[1:], strict=False)
        ]
        return Fitted(jax.tree.unflatten(self.structure, leaves), flat[0])


def _described(part: Any, columns: tuple[str, ...], longest: int) -> _Numbers | _List:
    if _is_whole(part) and part.min() >= 0 and len(np.unique(part)) == len(part):
        part = Members(tuple(part.tolist()))
    if isinstance(part, Members):
        places = max(longest, 4 * len(part.items), _FEWEST_PLACES)
        return _List(places, _is_named(part) if part.items else None, part.ordered, columns)
    values, axes = (part.values, part.axes) if isinstance(part, Labelled) else (part, None)
    return _Numbers(values.shape, values.dtype.kind, axes)


def _numbered(shape: tuple[int, ...]) -> tuple[tuple[str, ...], ...]:
    """The labels of a Series or a frame that has been given none."""
    return tuple(tuple(map(str, range(size))) for size in shape)


def _is_whole(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.ndim == 1 and part.dtype.kind in "iu"


def _is_named(part: Members) -> bool:
    return any(isinstance(each, str) for each in part.items)
