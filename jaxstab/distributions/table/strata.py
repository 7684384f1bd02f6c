"""Draws in which each class has a fixed number of places."""

import dataclasses

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray

from jaxstab.core import random
from jaxstab.core.distribution import Part
from jaxstab.core.random import Role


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
        own = random.fold(key, part.role.value)
        places = random.shuffled(random.fold(own, 0), part.size, lax.iota(jnp.int32, part.size))
        if part.role not in (Role.SAMPLE, Role.REPLICA):
            return self._units(key, own, *self._spread(own, part, places))
        quotas, before = self.quotas(part.size), int(part.role == Role.REPLICA)
        self._require((before + 1) * quotas, "A second sample")
        return self._units(key, own, *_locate(places, quotas, before * quotas))

    def like(self, key: PRNGKeyArray, leaving: Int[Array, " m"], n: int) -> Int[Array, " m"]:
        """For each of some units of a sample of n, a fresh one of its class."""
        quotas = self.quotas(n)
        self._require(quotas + np.minimum(quotas, len(leaving)), f"Replacing a {self.unit}")
        classes, _ = _locate(leaving, np.array(self.sizes), 0 * quotas)
        earlier = jnp.tril(classes[:, None] == classes, -1).sum(1, dtype=jnp.int32)
        ranks = jnp.array(self.sizes, jnp.int32)[classes] - 1 - earlier
        return self._units(key, random.fold(key, Role.REPLACEMENTS.value), classes, ranks)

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
            within = random.shuffled_within(
                random.fold(key, Role.DEAL.value), sizes, classes, ranks
            )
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
