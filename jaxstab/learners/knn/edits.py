"""k-NN after any one edit, from a single search for each probe's k + 1 nearest rows."""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from jaxstab.core.data import Dataset, Edits, as_matrix
from jaxstab.core.loss import Outputs, with_exact_ties
from jaxstab.learners.knn.distances import as_points, by_feature, squared_distances
from jaxstab.learners.knn.selection import nearest_rows


class Nearest(eqx.Module):
    """What is kept of the search at m places.

    Attributes:
        rows: The k + 1 nearest rows of each place, nearest first.
        distances: The squared distances of the last two of them.
        total: The sum of the first k rows' votes.
    """

    rows: Int[Array, "k+1 m"]
    distances: Float[Array, "2 m"]
    total: Float[Array, "m *output"]

    def at(self, places: Int[Array, " p"]) -> "Nearest":
        return Nearest(self.rows[:, places], self.distances[:, places], self.total[places])

    def after(
        self, table: Dataset, edits: Edits, x: Float[Array, "m d"], metric: str
    ) -> Float[Array, "m *output"]:
        """The sum of the votes once the edit is made."""
        (row,), k = edits.rows, len(self.rows) - 1

        def where(condition: Array, a: Array | float, b: Array | float) -> Array:
            return jnp.where(condition.reshape(-1, *[1] * (self.total.ndim - 1)), a, b)

        # `last` is the furthest of the k rows that are nearest once the edited row is gone.
        voted = (self.rows[:k] == row).any(0)
        last = jnp.where(voted, self.rows[k], self.rows[k - 1])
        last_vote = table.take(last).targets()
        change = where(voted, last_vote - table.take(edits.rows).targets(), 0)
        if (new := edits.replacements) is None:
            return self.total + change
        points = as_points(x, metric, probing=True), as_points(as_matrix(new.x), metric)
        distance = squared_distances(*map(by_feature, points))[:, 0]
        furthest = jnp.where(voted, self.distances[1], self.distances[0])
        enters = (distance < furthest) | ((distance == furthest) & (row < last))
        ousted = where(voted, table.take(edits.rows).targets(), last_vote)
        return self.total + where(enters, new.targets() - ousted, change)


class NeighbourLists(eqx.Module):
    """The search at the table's own rows, and at the probes if they are others."""

    of_rows: Nearest
    of_probes: Nearest | None
    metric: str = eqx.field(static=True)

    @classmethod
    def search(
        cls, k: int, metric: str, table: Dataset, probes: Dataset | None
    ) -> "NeighbourLists":
        of_probes = None if probes is None else _search(k, metric, table, as_matrix(probes.x))
        return cls(_search(k, metric, table, as_matrix(table.x)), of_probes, metric)

    def outputs(self, table: Dataset, edits: Edits, places: Dataset) -> tuple[Outputs, Outputs]:
        """Both fits' predictions at `places`: the probes, and then the edited row."""
        k = len(self.of_rows.rows) - 1
        lists = self.of_probes or self.of_rows, self.of_rows.at(edits.rows)
        parts = jnp.split(as_matrix(places.x), [len(places) - 1])
        before = jnp.concatenate([each.total for each in lists])
        after = jnp.concatenate(
            [each.after(table, edits, x, self.metric) for each, x in zip(lists, parts, strict=True)]
        )
        # Without the barrier, a fused multiply-add rounds one side only, and 0 becomes 10⁻⁹.
        before, after = lax.optimization_barrier((before / k, after / k))
        before, after = (with_exact_ties(each, k, table.domain) for each in (before, after))
        return Outputs(before), Outputs(after)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _search(k: int, metric: str, table: Dataset, x: Float[Array, "m d"]) -> Nearest:
    points, x = as_points(as_matrix(table.x), metric), as_points(x, metric, probing=True)
    features = by_feature(points)
    _, rows = nearest_rows(points, x, k + 1)
    # By the same arithmetic as a replacement's distance, so that a tie is still a tie.
    ends = jax.vmap(squared_distances, (0, 1))(x[..., None], features[:, rows[:, -2:]])[:, 0]
    total = table.targets()[rows[:, :k]].sum(1)
    overflowed = ~jnp.isfinite(ends[:, 0]).reshape(-1, *[1] * (total.ndim - 1))
    return Nearest(rows.T, ends.T, jnp.where(overflowed, jnp.nan, total))
