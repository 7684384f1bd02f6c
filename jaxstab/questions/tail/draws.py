"""All that is random in a trial, held as arrays, and the move that draws some of it again.

A move is symmetric, and leaves the law of the draws as it is. Refusing those that fall below a
level then leaves their law above that level as it is, with no need of a density.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Shaped, UInt32

from jaxstab.core import random
from jaxstab.core.data import Edits, Sample, map_rows
from jaxstab.core.distribution import Distribution, Part
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.random import Role
from jaxstab.core.trial import Trial
from jaxstab.distributions.table.sampling import Sampler, Strata
from jaxstab.distributions.table.table import Table, unit_count
from jaxstab.engine.plan import Recipe
from jaxstab.kernels import prng
from jaxstab.perturbations import ReplaceOne

# Of a table, the numbers of its rows or groups. Of any other law, the two words of each row's key.
Units = Shaped[Array, "*words units"]
UnitsOf = Callable[[Part], Units]

_OWN_SEEDS = (Role.ALGORITHM, Role.RESEED)  # all other roles share one more
_SPARES = Role.DEAL  # names the units that are kept in each stratum, to replace others with
_LEAST_RESEEDED = 1 / 8


class Draws(NamedTuple):
    """The state of a chain: its seeds, and the units of all its parts, one part after another."""

    seeds: UInt32[Array, "seeds 2"]
    units: Units


def obstacle(distribution: Distribution) -> str | None:
    """Why drawing some rows again would change the law of a sample, if that is known."""
    kind = type(distribution)
    if distribution.domain.ordered:
        return "the rows are in order of time, so none can be drawn again by itself"
    methods = [kind.deal, kind.sample] if isinstance(distribution, Table) else [kind.deal]
    is_finite = distribution.capacity is not None and not isinstance(distribution, Table)
    if is_finite or not all(each.__module__.startswith("jaxstab.") for each in methods):
        return f"{kind.__name__} deals its rows in its own way, so none can be drawn again alone"
    return None


class Layout:
    """Where the parts that a recipe reads lie in its `Draws`, and how those are drawn and moved."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, law = recipe, recipe.experiment.distribution
        self._table = table = law if isinstance(law, Table) else None
        self._strata = table._sampler.strata if table and table._sampler else None
        asked = [Part(Role.SAMPLE, recipe.experiment.n, 0)]

        def recorded(part: Part) -> Units:
            asked.append(part)
            return jnp.zeros(part.size, jnp.int32) if table else jnp.zeros((2, part.size), "uint32")

        seeds = jax.ShapeDtypeStruct((len(_OWN_SEEDS) + 1, 2), jnp.uint32)
        jax.eval_shape(lambda seeds: self._values(HeldTrial(recipe, seeds, recorded)), seeds)
        self._parts = {self._name(part): part for part in sorted(asked)}  # S, and then the others
        self._sizes = np.array([part.size for part in self._parts.values()], np.int32)
        self._starts = self._sizes.cumsum(dtype=np.int32) - self._sizes

    def trial(self, draws: Draws) -> Trial:
        def units_of(part: Part) -> Units:
            start = self._starts[[*self._parts].index(self._name(part))]
            return draws.units[..., start : start + part.size]

        return HeldTrial(self._recipe, draws.seeds, units_of)

    def values(self, draws: Draws) -> Float[Array, " columns"]:
        """As `Recipe.values`."""
        return self._values(self.trial(draws))

    def drawn(self, key: PRNGKeyArray) -> Draws:
        """With the law of a plain trial."""
        seeds = random.bits(key, (len(_OWN_SEEDS) + 1, 2), stream=1)
        if self._table is None:
            return Draws(seeds, random.bits(key, (2, int(self._sizes.sum()))))
        return Draws(seeds, jnp.concatenate([self._dealt(key, p) for p in self._parts.values()]))

    def moved(
        self, which: PRNGKeyArray, key: PRNGKeyArray, draws: Draws, share: Array, rest: Array
    ) -> tuple[Draws, Bool[Array, " seeds"]]:
        """With about this share drawn again, and which of the seeds are among that.

        One unit always is. It is most often of S, but a small part is not left to its share alone.
        `which` decides what is drawn again, and `key` what comes. They may be one key. With
        `rest`, all else is drawn again in its place.
        """
        coins = random.uniform(which, (len(draws.seeds) + 3,), stream=1)
        share *= 4 ** (coins[-1] - 0.5)  # several sizes, so that the tuning need not be fine
        parts = np.append(np.zeros(3, int), np.flatnonzero(self._sizes))
        start, size = (
            jnp.asarray(each[parts])[(coins[-2] * len(parts)).astype(jnp.int32)]
            for each in (self._starts, self._sizes)
        )
        one = start + jnp.minimum((coins[-3] * size).astype(jnp.int32), size - 1)
        reseeded = (coins[:-3] < jnp.maximum(share, _LEAST_RESEEDED)) ^ rest
        fresh = random.bits(key, draws.seeds.shape, stream=2)
        seeds = jnp.where(reseeded[:, None], fresh, draws.seeds)
        moved, chosen = self._proposed(which, key, draws.units, share, one)
        return Draws(seeds, jnp.where(chosen ^ rest, moved, draws.units)), reseeded

    def _proposed(
        self, which: PRNGKeyArray, key: PRNGKeyArray, units: Units, share: Array, one: Array
    ) -> tuple[Units, Bool[Array, " units"]]:
        """A new unit for each place, and which places take theirs."""
        count = units.shape[-1]
        chosen = (random.uniform(which, (count,), stream=3) < share) | (jnp.arange(count) == one)
        if self._table is None:
            return random.bits(key, units.shape), chosen
        sizes = np.array(self._strata.sizes if self._strata else [unit_count(self._table)], "int32")
        stratum = _stratum(units, sizes)
        first, size = jnp.asarray(sizes.cumsum() - sizes, jnp.int32), jnp.asarray(sizes)
        if self._table.replace:
            return first[stratum] + random.integers(key, (count,), size[stratum]), chosen
        # One round of the swap-or-not shuffle pairs off the units of each stratum, and swaps some
        # pairs. It permutes the whole table, so the parts stay as disjoint as they were.
        pivots = random.integers(key, sizes.shape, sizes) + first
        offsets = pivots[stratum] - units
        partners = first[stratum] + jnp.where(offsets < 0, offsets + size[stratum], offsets)
        pairs = jnp.maximum(units, partners)
        coins = prng.bits_at(which, jnp.stack([units, partners]).astype(jnp.uint32), stream=3) >> 8
        # With a share of 1 a quarter still stay, or the moves would only reflect and rotate.
        return partners, (coins.min(0) < jnp.minimum(share, 1) * 2**23) | (pairs == pairs[one])

    def _dealt(self, key: PRNGKeyArray, part: Part) -> Int[Array, " size"]:
        table, strata = self._table, self._strata
        assert table is not None
        if table._sampler is None:
            return jnp.asarray(table.deal(key, part).ids) - table._metadata.first_id
        if part.role != _SPARES or strata is None:
            return table._sampler.draw(key, part)
        firsts = np.cumsum([0, *strata.sizes[:-1]], dtype=np.int32)
        leaving = np.repeat(firsts[:, None], part.size // len(firsts), 1)
        return jax.vmap(lambda each: strata.like(key, each, part.n))(leaving).ravel()

    def _name(self, part: Part) -> Part | Role:
        """Independent rows of one role are the same rows, however many of them are asked for."""
        is_dealt = self._table is not None and (self._strata or not self._table.replace)
        return part if is_dealt else part.role

    def _values(self, trial: Trial) -> Float[Array, " columns"]:
        recipe, unread = self._recipe, np.uint32(0)
        held = _HeldRecipe(recipe.experiment, recipe.measures, recipe.shapes, trial)
        return held.values(unread, unread)  # type: ignore[arg-type]


class HeldTrial(Trial):
    """A trial whose rows and seeds are given."""

    def __init__(self, recipe: Recipe, seeds: UInt32[Array, "seeds 2"], units_of: UnitsOf) -> None:
        self._keys, self._units_of = jax.random.wrap_key_data(seeds, impl="threefry2x32"), units_of
        wanted = [change for measure in recipe.measures for change in measure.perturbations]
        super().__init__(
            recipe.experiment, self._keys[-1], [*wanted, ReplaceOne()][0], recipe.measures
        )

    def key(self, role: Role) -> PRNGKeyArray:
        return self._keys[_OWN_SEEDS.index(role)] if role in _OWN_SEEDS else super().key(role)

    @functools.cached_property
    def _dealer(self) -> Callable[[Part], Sample]:
        return lambda part: _rows(self.experiment.distribution, self._units_of(part))

    def _edited(self, perturbation: Perturbation) -> tuple[Sample, Edits]:
        table, n = self.experiment.distribution, self.experiment.n
        if not isinstance(table, Table) or table._sampler is None:
            return super()._edited(perturbation)
        held = _HeldSampler(table._sampler, self._units_of)
        return held.perturbed(table._take, self._key, perturbation, self.sample, n)


class _HeldRecipe(Recipe):
    held: Trial = eqx.field(static=True)

    def trial(self, seed: Array, index: Array) -> Trial:
        return self.held


class _HeldSampler(Sampler):
    units_of: UnitsOf = eqx.field(static=True)

    def __init__(self, sampler: Sampler, units_of: UnitsOf) -> None:
        self.groups, self.grouped, self.replace = sampler.groups, sampler.grouped, sampler.replace
        self.units_of, strata = units_of, sampler.strata
        is_dealt = strata is not None and not strata.replace
        self.strata = _HeldStrata(**vars(strata), units_of=units_of) if is_dealt else strata

    def draw(self, key: PRNGKeyArray, part: Part) -> Int[Array, " size"]:
        return self.units_of(part)


@dataclasses.dataclass(frozen=True)
class _HeldStrata(Strata):
    units_of: UnitsOf

    def like(self, key: PRNGKeyArray, leaving: Int[Array, " m"], n: int) -> Int[Array, " m"]:
        spares = self.units_of(Part(_SPARES, len(self.sizes) * len(leaving), 0, n))
        stratum = jnp.broadcast_to(_stratum(leaving, np.array(self.sizes)), leaving.shape)
        earlier = jnp.tril(stratum[:, None] == stratum, -1).sum(1, dtype=jnp.int32)
        return spares[stratum * len(leaving) + earlier]


def _rows(law: Distribution, units: Units) -> Sample:
    if isinstance(law, Table):
        return law._take(units) if law._sampler is None else law._sampler.rows(law._take, units)
    keys = jax.random.wrap_key_data(units.T, impl="threefry2x32")
    draw = vars(type(law)).get("_row", lambda law, key: law.sample(key, 1).dense())  # no subclass's
    rows = jax.vmap(functools.partial(draw, law))(keys)
    return map_rows(lambda column: lax.squeeze(column, (1,)), rows)


def _stratum(units: Int[Array, " units"], sizes: Int[np.ndarray, " strata"]) -> Any:
    ends = sizes.cumsum(dtype=np.int32)[:-1]
    return jnp.searchsorted(ends, units, "right", method="compare_all") if len(ends) else 0
