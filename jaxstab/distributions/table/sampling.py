"""How a table deals and perturbs its rows, if they come in groups or are stratified."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxstab.core import random
from jaxstab.core.data import Dataset, Edits, Sample, map_rows, only
from jaxstab.core.distribution import Part
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.random import Role
from jaxstab.kernels.fusion import lookup
from jaxstab.tracing import working_float

Take = Callable[[Int[Array, " n"]], Dataset]  # the table's rows at these positions

_LOG_ODDS = math.log(1e18)  # a sample's arrays are long enough for all but one in so many


class Groups(eqx.Module):
    """Which rows of a table each group has. A row by itself is a group of one.

    Attributes:
        order: The table's rows, group after group.
        starts: Where each group starts in `order`, and then where the last one ends.
        size_counts: Each size that a group has, ascending, with the number of such groups.
    """

    order: Int[np.ndarray, " rows"]
    starts: Int[np.ndarray, " groups+1"]
    size_counts: tuple[tuple[int, int], ...] = eqx.field(static=True)

    def __init__(self, numbers: Int[np.ndarray, " rows"]) -> None:
        sizes = np.bincount(numbers)
        self.order = np.argsort(numbers, kind="stable").astype(np.int32)
        self.starts = np.append(0, sizes.cumsum()).astype(np.int32)
        kinds, counts = np.unique(sizes, return_counts=True)
        self.size_counts = tuple(zip(kinds.tolist(), counts.tolist(), strict=True))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def largest(self) -> int:
        return self.size_counts[-1][0]

    @property
    def uneven(self) -> bool:
        return len(self.size_counts) > 1

    def fewest_rows(self, n: int, replace: bool) -> int:
        return n * self.size_counts[0][0] if replace else int(self._sizes[:n].sum())

    def most_rows(self, n: int, replace: bool, uniform: bool) -> int:
        """In n groups. If they are drawn uniformly, Bernstein's inequality gives less."""
        sizes = self._sizes
        certain = n * self.largest if replace else int(sizes[::-1][:n].sum())
        excess = math.sqrt(2 * n * sizes.var() * _LOG_ODDS) + 2 / 3 * self.largest * _LOG_ODDS
        return min(certain, math.ceil(n * sizes.mean() + excess)) if uniform else certain

    def sizes_of(self, groups: Int[Array, " n"]) -> Int[Array, " n"]:
        return lookup(self.starts, groups + 1) - lookup(self.starts, groups)

    def owners(self) -> Int[Array, " rows"]:
        """The group of each of the table's rows."""
        empty = jnp.zeros(len(self.order), jnp.int32)
        return empty.at[self.order].set(empty.at[self.starts[1:-1]].add(1).cumsum(dtype=jnp.int32))

    def packed(self, groups: Int[Array, " n"], length: int) -> tuple[Int[Array, " length"], Any]:
        """Their rows, group after group, and then padding. Which are present, if not all."""
        if not self.uneven:
            return self.blocks(groups)[0].ravel(), None
        sizes, slots = self.sizes_of(groups), lax.iota(jnp.int32, length)
        ends = sizes.cumsum(dtype=jnp.int32)
        owner = (
            jnp.zeros(length, jnp.int32).at[ends[:-1]].add(1, mode="drop").cumsum(dtype=jnp.int32)
        )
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
        self, groups: Int[Array, " n"], chosen: Int[Array, " m"], length: int
    ) -> Int[Array, " m*largest"]:
        """Where the chosen lines of `blocks` lie in `packed`. Padding takes the last slots."""
        sizes, slots = self.sizes_of(groups), lax.iota(jnp.int32, self.largest)
        own = ((sizes.cumsum(dtype=jnp.int32) - sizes)[chosen][:, None] + slots).ravel()
        absent = (slots >= sizes[chosen][:, None]).ravel()
        return jnp.where(absent, length - absent.cumsum(dtype=jnp.int32), own)

    @property
    def _sizes(self) -> Int[np.ndarray, " groups"]:
        return np.repeat(*np.array(self.size_counts).T)


@dataclasses.dataclass(frozen=True)
class Strata:
    """Units, which are rows or groups, numbered so that those of one class are consecutive.

    A trial shuffles each class once. The training samples take their quotas from its front, and
    replacements come from its back. Test rows and probes are spread evenly over what is left.

    Attributes:
        sizes: The number of units in each class.
        names: What to call each class in a message.
        unit: What to call a unit.
        replace: Whether units are drawn with replacement.
    """

    sizes: tuple[int, ...]
    names: tuple[str, ...]
    unit: str
    replace: bool

    def quotas(self, n: int) -> Int[np.ndarray, " classes"]:
        """Each class's places among n: at least one, and otherwise nearest to its share."""
        sizes = np.array(self.sizes)
        if n < len(sizes):
            raise ValueError(
                f"stratify=True puts each of the {len(sizes)} classes in every sample, so n must "
                f"be at least {len(sizes)}; it is {n}."
            )
        # Where it can, it leaves enough for a second sample, or else one for testing.
        limits = (np.maximum(each, 1) for each in (sizes // 2, sizes - 1))
        most = n if self.replace else next((each for each in limits if each.sum() >= n), sizes)
        fair = n * sizes / sizes.sum()
        quotas = np.clip(fair.astype(int), 1, most)
        while short := n - quotas.sum():
            if short > 0:
                quotas[np.where(quotas < most, fair - quotas, -np.inf).argmax()] += 1
            else:
                quotas[np.where(quotas > 1, fair - quotas, np.inf).argmin()] -= 1
        return quotas

    def draw(self, key: PRNGKeyArray, part: Part) -> Int[Array, " size"]:
        """The units of one part of the trial that has this key, in a random order."""
        own = random.role_key(key, part.role)
        places = random.shuffled(random.fold(own, 0), part.size, lax.iota(jnp.int32, part.size))
        if part.role not in (Role.SAMPLE, Role.REPLICA):
            return self._units(key, own, *self._spread(own, part, places))
        quotas, before = self.quotas(part.size), int(part.role == Role.REPLICA)
        self._require((before + 1) * quotas, "A second sample")
        return self._units(key, own, *_locate(places, quotas, before * quotas))

    def factors(self, part: Part) -> Float[np.ndarray, " classes"] | None:
        """How much more of the table than of this part each class is. None if it is no more."""
        sizes = pool = np.array(self.sizes)
        if part.role in (Role.SAMPLE, Role.REPLICA):
            pool = self.quotas(part.size)
        elif not self.replace:
            pool = sizes - part.samples * self.quotas(part.n)
        if (pool * sizes.sum() == sizes * pool.sum()).all():
            return None
        return sizes / sizes.sum() * pool.sum() / np.maximum(pool, 1)

    def require_beside(self, n: int, more: int, purpose: str) -> None:
        """Test rows that lack a class would leave it out of every mean. A lone unit is excused."""
        samples, is_tested = 1 + (more >= n), more != n
        self._require(samples * self.quotas(n) + is_tested * (np.array(self.sizes) > 1), purpose)

    def like(self, key: PRNGKeyArray, leaving: Int[Array, " m"], n: int) -> Int[Array, " m"]:
        """For each of some units of a sample of n, a fresh one of its class."""
        quotas = self.quotas(n)
        self._require(quotas + np.minimum(quotas, len(leaving)), f"Replacing a {self.unit}")
        classes, _ = _locate(leaving, np.array(self.sizes), 0 * quotas)
        earlier = jnp.tril(classes[:, None] == classes, -1).sum(1, dtype=jnp.int32)
        ranks = jnp.array(self.sizes, jnp.int32)[classes] - 1 - earlier
        return self._units(key, random.role_key(key, Role.REPLACEMENTS), classes, ranks)

    def _spread(self, key: PRNGKeyArray, part: Part, places: Array) -> tuple[Array, Array]:
        """A systematic sample: each unit that is left has the same chance."""
        trained = part.samples and not self.replace
        used = part.samples * self.quotas(part.n) if trained else np.zeros(len(self.sizes), int)
        self._require(used, "A second sample")
        left = np.array(self.sizes) - used
        whole, rest = np.divmod(np.arange(part.size) * left.sum(), part.size)
        offset = random.integers(key, (), int(left.sum()), stream=1)
        spots = whole.astype(np.int32) + (rest.astype(np.int32) + offset) // part.size
        return _locate(spots[places], left, used)

    def _units(self, key: PRNGKeyArray, own: PRNGKeyArray, classes: Array, ranks: Array) -> Array:
        sizes = np.array(self.sizes, np.int32)
        if self.replace:
            within = random.integers(own, classes.shape, jnp.asarray(sizes)[classes])
        else:
            within = random.shuffled_within(random.role_key(key, Role.DEAL), sizes, classes, ranks)
        return jnp.asarray(sizes.cumsum() - sizes, jnp.int32)[classes] + within

    def _require(self, needed: Int[np.ndarray, " classes"], purpose: str) -> None:
        for name, size, wanted in zip(self.names, self.sizes, needed, strict=True):
            if wanted > size and not self.replace:
                raise ValueError(
                    f"{purpose} needs {wanted:,} {self.unit}s of the class {name} under "
                    f"stratify=True, and the table has {size:,}. Lower n, leave stratify out, or "
                    "draw with replacement (replace=True)."
                )


def _locate(spots: Array, counts: np.ndarray, skipped: np.ndarray) -> tuple[Array, Array]:
    """The class and rank of each spot in a list of `counts` units a class, after `skipped`."""
    ends = counts.cumsum()
    classes = jnp.searchsorted(ends.astype(np.int32), spots, "right", method="scan_unrolled")
    shifts = jnp.asarray(skipped - (ends - counts), jnp.int32)
    return classes.astype(jnp.int32), spots + shifts[classes]


class Sampler(eqx.Module):
    """Draws sampling units, which are what n counts: whole groups, or single rows.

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

    def length(self, n: int) -> int:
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
            return random.integers(random.role_key(key, part.role), (part.size,), count)
        places = part.start % count + lax.iota(jnp.int32, part.size)
        return random.shuffled(random.role_key(key, Role.DEAL), count, places)

    def rows(self, take: Take, units: Int[Array, " n"], length: int | None = None) -> Dataset:
        """The rows of these units, one unit after another."""
        ids, present = self.groups.packed(units, length or self.length(len(units)))
        return take(ids) if present is None else only(take(ids), present)

    def perturbed(
        self, take: Take, key: PRNGKeyArray, perturbation: Perturbation, sample: Sample, n: int
    ) -> tuple[Sample, Edits]:
        """As `Distribution.perturbed`. A fresh unit has the class of the one that it replaces."""
        units, count = self.draw(key, Part(Role.SAMPLE, n, 0)), perturbation.fresh_rows
        shown = self.blocks(take, units).within(sample.domain) if self.grouped else sample

        def edits_with(fresh: Callable[[], Array]) -> Edits:
            view = self.blocks if self.grouped else self.rows
            own = random.role_key(key, Role.PERTURBATION)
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
            length = len(sample) + (len(edits.rows) - 1) * self.groups.largest
            sample = self.rows(take, units, length).within(sample.domain)
        return sample, self.by_row(edits, shown, units, edits.rows, len(sample))

    def factors(self, ids: Int[Array, " m"], part: Part) -> Float[Array, " m"] | None:
        """`Strata.factors`, for the table's rows at these positions."""
        if self.strata is None or (factors := self.strata.factors(part)) is None:
            return None
        sizes = np.array(self.strata.sizes)
        classes, _ = _locate(lookup(self.groups.owners(), ids), sizes, 0 * sizes)
        return jnp.asarray(factors, working_float())[classes]

    def blocks(self, take: Take, units: Int[Array, " n"]) -> Dataset:
        """A sample in which each unit is one row, which is how a perturbation sees it."""
        ids, present = self.groups.blocks(units)
        rows = take(ids.ravel()) if present is None else only(take(ids.ravel()), present.ravel())
        return map_rows(lambda column: column.reshape(*ids.shape, *column.shape[1:]), rows)

    def by_row(
        self, edits: Edits, blocks: Sample, units: Array, chosen: Int[Array, " m"], length: int
    ) -> Edits:
        """Edits of `blocks`, as edits of the `chosen` among `units` in a sample of that length."""
        leaving, entering = blocks.take(edits.rows), edits.entering(blocks)
        if self.groups.uneven and entering is None:
            entering = only(leaving, jnp.zeros((len(chosen), self.groups.largest), bool))
        if entering is not None:
            if entering.present is None:
                entering = dataclasses.replace(entering, present=leaving.present)
            entering = map_rows(lambda column: column.reshape(-1, *column.shape[2:]), entering)
        return Edits(self.groups.slots(units, chosen, length), entering)
