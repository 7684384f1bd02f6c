"""The samples that a design draws from a table."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxstab.core import random
from jaxstab.core.conditioning import Spectrum
from jaxstab.core.data import Dataset, only, row_count
from jaxstab.core.distribution import Distribution, Part
from jaxstab.core.domain import Domain
from jaxstab.core.memo import copied, memoized
from jaxstab.core.random import Role
from jaxstab.core.source_table import source_of, tied
from jaxstab.designs import Blocks, Coins, Design, Halves, Seeds
from jaxstab.distributions.table.table import Table, all_rows, in_time_order, unit_count
from jaxstab.kernels.fusion import lookup

_FEWEST_GROUPS = 20  # of which a refit holds enough for ten folds


class Resampled(Distribution):
    """A table under a design.

    Attributes:
        padded: Whether the learner is given samples of random size with their padding.
    """

    table: Table
    design: Design
    padded: bool = eqx.field(static=True)

    @classmethod
    def of(cls, table: Table, design: Design) -> "Resampled":
        if isinstance(design, Blocks):
            table = in_time_order(table, "Blocks()")
        elif not isinstance(design, Seeds):
            _require_independent(table, f"{type(design).__name__}() draws single rows")
        table = _with_replace(table, design.replace)
        uneven = table.domain.padded and not isinstance(design, Seeds)
        return cls(table, design, uneven or isinstance(design, Coins))

    @property
    def size(self) -> int:
        return self.design.size(self._strata)

    @property
    def domain(self) -> Domain:
        return dataclasses.replace(self.table.domain, padded=self.padded)

    def _spectrum(self, centred: bool) -> Spectrum | None:
        return self.table._spectrum(centred)

    def lengths(self, n: int) -> tuple[int, int]:
        rows = row_count(self.table.x)
        if isinstance(self.design, Coins):  # a learner is asked about the usual size only
            return -(-rows // 2), rows
        return (rows, rows) if isinstance(self.design, Seeds) else self.table.lengths(n)

    def sample(self, key: PRNGKeyArray, n: int, second: Bool[Array, ""] | bool = False) -> Dataset:
        """One refit's rows. With `second`, the other half of the same split."""
        table, design = self.table, self.design
        if isinstance(design, Seeds):
            return all_rows(table)
        if isinstance(design, Coins):
            return only(all_rows(table), self._tossed(key))
        if isinstance(design, Blocks):
            return self._blocks(key, n, design.length)
        rows = table.deal(key, Part(Role.SAMPLE, n, 0))
        if isinstance(design, Halves):
            other = table.deal(key, Part(Role.REPLICA, n, n))
            marks = ((each.ids, each.present) for each in (other, rows))
            ids, present = jax.tree.map(lambda *both: jnp.where(second, *both), *marks)
            return table._take(ids) if present is None else only(table._take(ids), present)
        if design.replace and rows.groups is None:  # so that copies stay in one inner fold
            return tied(dataclasses.replace(rows, groups=rows.ids), source_of(rows))
        return rows

    def counts(self, sample: Dataset) -> Int[Array, " rows"]:
        """How often the sample holds each row of the table."""
        held = jnp.uint8(1) if sample.present is None else sample.present.astype(jnp.uint8)
        empty = jnp.zeros(row_count(self.table.x), jnp.uint8)
        if isinstance(self.design, Coins | Seeds):
            return empty + held
        return empty.at[sample.ids].add(held, mode="promise_in_bounds")

    @property
    def _strata(self) -> tuple[int, ...]:
        sampler = self.table._sampler
        return (
            (unit_count(self.table),) if not sampler or not sampler.strata else sampler.strata.sizes
        )

    def _blocks(self, key: PRNGKeyArray, n: int, length: int) -> Dataset:
        assert self.table._windows is not None
        starts = random.integers(random.role_key(key, Role.SAMPLE), (-(-n // length), 1), n)
        places = (starts + lax.iota(jnp.int32, length)).ravel()[:n] % n
        rows = self.table._take(lookup(self.table._windows.order, places))
        # So that copies, and most neighbours, stay in one inner fold.
        groups = places // min(length, max(1, n // _FEWEST_GROUPS))
        return tied(dataclasses.replace(rows, groups=groups), source_of(rows))

    def _tossed(self, key: PRNGKeyArray) -> Bool[Array, " rows"]:
        """Each unit has 32 tosses. A stratum uses the first in which any of its sampler is kept."""
        words = random.bits(random.role_key(key, Role.SAMPLE), (self.size,))
        if (sampler := self.table._sampler) is None:
            return words & 1 == 1
        toss = jnp.uint32(1)
        if sampler.strata is not None:
            parts = jnp.split(words, np.cumsum(self._strata)[:-1])
            kept = jnp.stack([lax.reduce_or(part, (0,)) for part in parts])
            toss = jnp.repeat(kept & -kept, np.array(self._strata))
        return lookup(words & toss != 0, sampler.groups.owners())


def _require_independent(table: Table, what: str) -> None:
    if table.ordered:
        raise ValueError(f"{what}, and these are in time order. Refit with designs.Blocks(length).")
    if (dates := table._metadata.dates) and dates.dependence:
        raise ValueError(
            f"{dates.dependence} {what}. If they are a series in time, refit with "
            "designs.Blocks(length), which keeps the order as Table's ordered=True does. If they "
            "are independent after all, give Table ordered=False."
        )


def _with_replace(table: Table, replace: bool) -> Table:
    if table.replace == replace:
        return table
    if (sampler := table._sampler) is not None:
        strata = sampler.strata and dataclasses.replace(sampler.strata, replace=replace)
        sampler = copied(sampler, replace=replace, strata=strata)
    return memoized(table, "replace", lambda: copied(table, replace=replace, _sampler=sampler))
