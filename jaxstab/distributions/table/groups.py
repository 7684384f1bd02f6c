"""The rows of whole groups, in arrays of a fixed shape."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from jaxstab.kernels.fusion import lookup

_SURPRISE = math.log(1e18)  # room is left for all but one sample in so many


class Groups(eqx.Module):
    """Which rows of a table each group has. A row by itself is a group of one.

    Attributes:
        order: The table's rows, group after group.
        starts: Where each group starts in `order`, and then where the last one ends.
        census: Each size that a group has, ascending, with the number of such groups.
    """

    order: Int[np.ndarray, " rows"]
    starts: Int[np.ndarray, " groups+1"]
    census: tuple[tuple[int, int], ...] = eqx.field(static=True)

    def __init__(self, numbers: Int[np.ndarray, " rows"]) -> None:
        sizes = np.bincount(numbers)
        self.order = np.argsort(numbers, kind="stable").astype(np.int32)
        self.starts = np.append(0, sizes.cumsum()).astype(np.int32)
        kinds, counts = np.unique(sizes, return_counts=True)
        self.census = tuple(zip(kinds.tolist(), counts.tolist(), strict=True))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def largest(self) -> int:
        return self.census[-1][0]

    @property
    def uneven(self) -> bool:
        return len(self.census) > 1

    def fewest_rows(self, n: int, replace: bool) -> int:
        return n * self.census[0][0] if replace else int(self._sizes[:n].sum())

    def most_rows(self, n: int, replace: bool, uniform: bool) -> int:
        """In n groups. If they are drawn uniformly, Bernstein's inequality gives less."""
        sizes = self._sizes
        certain = n * self.largest if replace else int(sizes[::-1][:n].sum())
        excess = math.sqrt(2 * n * sizes.var() * _SURPRISE) + 2 / 3 * self.largest * _SURPRISE
        return min(certain, math.ceil(n * sizes.mean() + excess)) if uniform else certain

    def sizes_of(self, groups: Int[Array, " n"]) -> Int[Array, " n"]:
        return lookup(self.starts, groups + 1) - lookup(self.starts, groups)

    def owners(self) -> Int[Array, " rows"]:
        """The group of each of the table's rows."""
        empty = jnp.zeros(len(self.order), jnp.int32)
        return empty.at[self.order].set(empty.at[self.starts[1:-1]].add(1).cumsum(dtype=jnp.int32))

    def packed(self, groups: Int[Array, " n"], room: int) -> tuple[Int[Array, " room"], Any]:
        """Their rows, group after group, and then padding. Which are present, if not all."""
        if not self.uneven:
            return self.blocks(groups)[0].ravel(), None
        sizes, slots = self.sizes_of(groups), lax.iota(jnp.int32, room)
        ends = sizes.cumsum(dtype=jnp.int32)
        owner = jnp.zeros(room, jnp.int32).at[ends[:-1]].add(1, mode="drop").cumsum(dtype=jnp.int32)
        places, present = (
            (lookup(self.starts, groups) - ends + sizes)[owner] + slots,
            slots < ends[-1],
        )
        return lookup(self.order, jnp.where(present, places, places[0])), present

    def blocks(
        self, groups: Int[Array, " n"]
    ) -> tuple[Int[Array, "n largest"], Bool[Array, "n largest"] | None]:
        """The same with a line for each group, padded to the size of the largest."""
        slots = lax.iota(jnp.int32, self.largest)
        present = slots < self.sizes_of(groups)[:, None]
        places = lookup(self.starts, groups)[:, None] + jnp.where(present, slots, 0)
        return jnp.asarray(self.order)[places], present if self.uneven else None

    def slots(
        self, groups: Int[Array, " n"], chosen: Int[Array, " m"], room: int
    ) -> Int[Array, " m*largest"]:
        """Where the chosen lines of `blocks` lie in `packed`. Padding takes the last slots."""
        sizes, slots = self.sizes_of(groups), lax.iota(jnp.int32, self.largest)
        own = ((sizes.cumsum(dtype=jnp.int32) - sizes)[chosen][:, None] + slots).ravel()
        absent = (slots >= sizes[chosen][:, None]).ravel()
        return jnp.where(absent, room - absent.cumsum(dtype=jnp.int32), own)

    @property
    def _sizes(self) -> Int[np.ndarray, " groups"]:
        return np.repeat(*np.array(self.census).T)


def group_codes(given: Any, rows: int) -> Int[np.ndarray, " rows"]:
    """Each row's group as 0, 1, 2, …, in sorted order."""
    import pandas as pd

    values = np.asarray(given, dtype=object if isinstance(given, list | tuple) else None)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (rows,):
        named = " Give the column itself, not its name." if isinstance(given, str) else ""
        raise ValueError(
            f"groups has shape {values.shape}. Give one for each of the {rows:,} rows.{named}"
        )
    codes, _ = pd.factorize(values, sort=True)
    if codes.min() < 0:
        raise ValueError(
            f"groups has no value at row {codes.argmin()}, counting from 0. Drop that row, or give "
            "it a group of its own."
        )
    return codes.astype(np.int32)
