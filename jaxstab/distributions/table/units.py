"""How a table deals and perturbs its rows, if they come in groups or are stratified."""

import dataclasses
from collections.abc import Callable, Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from jaxstab.core import random
from jaxstab.core.data import Dataset, Edits, Sample, map_rows, only
from jaxstab.core.distribution import Part
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.random import Role
from jaxstab.distributions.table.groups import Groups
from jaxstab.distributions.table.strata import Strata

Take = Callable[[Int[Array, " n"]], Dataset]  # the table's rows at these positions


class Units(eqx.Module):
    """What n counts: whole groups, or rows by themselves.

    Args:
        codes: Each row's group, from 0, or None.
        labels: Each row's class, from 0, to stratify by; or None. A group counts for the rarest
            class that it holds.
        names: Of the classes.
        replace: Whether units are drawn with replacement.
    """

    groups: Groups
    strata: Strata | None = eqx.field(static=True)
    grouped: bool = eqx.field(static=True)
    replace: bool = eqx.field(static=True)

    def __init__(
        self,
        codes: Int[np.ndarray, " rows"] | None,
        labels: Int[np.ndarray, " rows"] | None,
        names: Sequence[str],
        replace: bool,
    ) -> None:
        self.grouped, self.replace, self.strata = codes is not None, replace, None
        if labels is not None:
            codes = np.arange(len(labels)) if codes is None else codes
            by_rarity = np.argsort(np.bincount(labels), kind="stable")
            rarest = np.full(codes.max() + 1, len(by_rarity))
            np.minimum.at(rarest, codes, np.argsort(by_rarity)[labels])
            held, sizes = np.unique(rarest, return_counts=True)
            named = tuple(names[each] for each in by_rarity[held])
            unit = "group" if self.grouped else "row"
            self.strata = Strata(tuple(sizes.tolist()), named, unit, replace)
            codes = np.argsort(np.argsort(rarest, kind="stable"))[codes]
        assert codes is not None
        self.groups = Groups(codes)

    def room(self, n: int) -> int:
        """The length of a sample of n units. Any one of them can give way to the largest."""
        others = self.groups.most_rows(n - 1, self.replace, uniform=self.strata is None)
        return others + self.groups.largest

    def draw(self, key: PRNGKeyArray, part: Part) -> Int[Array, " size"]:
        """The units of one part of the trial that has this key."""
        count = len(self.groups)
        if not self.replace and part.start % count + part.size > count:
            raise ValueError(f"Cannot draw {part.size:,} from a table that has {count:,} to deal.")
        if self.strata is not None:
            return self.strata.draw(key, part)
        if self.replace:
            return random.integers(random.fold(key, part.role.value), (part.size,), count)
        places = part.start % count + lax.iota(jnp.int32, part.size)
        return random.shuffled(random.fold(key, Role.DEAL.value), count, places)

    def rows(self, take: Take, units: Int[Array, " n"], room: int | None = None) -> Dataset:
        """The rows of these units, one unit after another."""
        ids, present = self.groups.packed(units, room or self.room(len(units)))
        return take(ids) if present is None else only(take(ids), present)

    def perturbed(
        self, take: Take, key: PRNGKeyArray, perturbation: Perturbation, sample: Sample, n: int
    ) -> tuple[Sample, Edits]:
        """As `Distribution.perturbed`. A fresh unit has the class of the one that it replaces."""
        units, count = self.draw(key, Part(Role.SAMPLE, n, 0)), perturbation.fresh_rows
        shown = self.blocks(take, units).within(sample.domain) if self.grouped else sample

        def edits_with(fresh: Callable[[], Array]) -> Edits:
            view = self.blocks if self.grouped else self.rows
            own = random.fold(key, Role.PERTURBATION.value)
            return perturbation.edits(own, shown, lambda: view(take, fresh()).within(sample.domain))

        edits = edits_with(lambda: self.draw(key, Part(Role.REPLACEMENTS, count, -count, n, 1)))
        if count and (strata := self.strata) is not None:
            if len(leaving := units[edits.rows]) != count:
                raise ValueError(
                    f"Under stratify=True a fresh {strata.unit} has the class of the one that it "
                    f"replaces, but {perturbation!r} draws {count} to edit {len(leaving)}."
                )
            edits = edits_with(lambda: strata.like(key, leaving, n))
        if not self.grouped:
            return sample, edits
        if self.groups.uneven and len(edits.rows) > 1:  # which need more padding to fit in
            room = len(sample) + (len(edits.rows) - 1) * self.groups.largest
            sample = self.rows(take, units, room).within(sample.domain)
        return sample, self.by_row(edits, shown, units, edits.rows, len(sample))

    def blocks(self, take: Take, units: Int[Array, " n"]) -> Dataset:
        """A sample in which each unit is one row, which is how a perturbation sees it."""
        ids, present = self.groups.blocks(units)
        rows = take(ids.ravel()) if present is None else only(take(ids.ravel()), present.ravel())
        return map_rows(lambda column: column.reshape(*ids.shape, *column.shape[1:]), rows)

    def by_row(
        self, edits: Edits, blocks: Sample, units: Array, chosen: Int[Array, " m"], room: int
    ) -> Edits:
        """Edits of `blocks`, as edits of the `chosen` among `units` in a sample of that length."""
        leaving, entering = blocks.take(edits.rows), edits.entering(blocks)
        if self.groups.uneven and entering is None:
            entering = only(leaving, jnp.zeros((len(chosen), self.groups.largest), bool))
        if entering is not None:
            if entering.present is None:
                entering = dataclasses.replace(entering, present=leaving.present)
            entering = map_rows(lambda column: column.reshape(-1, *column.shape[2:]), entering)
        return Edits(self.groups.slots(units, chosen, room), entering)
