"""The rows among which the search may choose."""

import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.data import Dataset, flatten_rows
from jaxstab.core.distribution import Distribution
from jaxstab.core.domain import UNIT, Domain, Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.trees import widened
from jaxstab.distributions import Table
from jaxstab.distributions.table.table import all_rows
from jaxstab.tracing import Scope


class Space(Distribution):
    """All rows of a domain. As a distribution it gives starting points, and the theorems' facts.

    Attributes:
        shape: "ball", "box", "bits", or "rows" for those of `table`.
        shapes: Those of one row's features and label, and the label's type.
    """

    shape: str = eqx.field(static=True)
    facts: Domain = eqx.field(static=True)
    shapes: tuple = eqx.field(static=True)
    table: Table | None = None

    @classmethod
    def of(
        cls, experiment: Experiment, radius: float | None, box: Any, label_range: Any
    ) -> "Space":
        distribution, facts = experiment.distribution, experiment.domain
        if facts.grouped:
            raise ValueError(
                "A search changes one row at a time, and this table has groups. Give Table "
                "groups=False, or use Stability(), whose maxima are over whole groups."
            )
        if radius is not None and box is not None:
            raise ValueError("Give radius or box, not both.")
        if isinstance(distribution, Table) and (radius, box, label_range) == (None,) * 3:
            return cls("rows", facts, (), distribution)
        n = experiment.n if facts.stratified else 1  # such a sample holds every class
        with Scope(experiment.dtype).entered():
            row = jax.eval_shape(
                lambda: distribution.sample(jax.random.key(0, impl="threefry2x32"), n).dense()
            )
        is_float = isinstance(row.x, jax.ShapeDtypeStruct) and jnp.issubdtype(
            row.x.dtype, jnp.floating
        )
        if not is_float or row.y is None or row.weights is not None:
            raise ValueError(
                "A ball or a box is searched only for one array of float features, with labels and "
                "without weights. Give a Table and leave out radius, box and label_range, to "
                "search among its rows."
            )
        example = row.x.shape[1:], row.y.shape[1:], row.y.dtype.name
        facts, corner = _with_labels(facts, label_range), math.sqrt(row.x.size // n)
        if box is not None:
            ends = Range(*(checks.real_number("box", end) for end in checks.interval("box", box)))
            norm = max(-ends.low, ends.high) * corner
            return cls(
                "box",
                dataclasses.replace(facts, features=ends, feature_norm=norm, bits=False),
                example,
            )
        if radius is None and facts.bits:  # all of them, though the given rows may be one-hot
            facts = dataclasses.replace(facts, features=UNIT, feature_norm=corner)
            return cls("bits", facts, example)
        if radius is None and math.isinf(facts.feature_norm):
            raise ValueError(
                "The features are unbounded, so a worst case may not exist. Say where to search: "
                "radius=… for a ball, or box=(low, high)."
            )
        norm = (
            facts.feature_norm if radius is None else checks.real_number("radius", radius, above=0)
        )
        facts = dataclasses.replace(
            facts, features=Range(-norm, norm), feature_norm=norm, bits=False
        )
        return cls("ball", facts, example)

    @property
    def domain(self) -> Domain:
        return self.facts

    @property
    def continuous(self) -> bool:
        return self.shape in ("ball", "box")

    def sample(self, key: PRNGKeyArray, n: int) -> Dataset:
        """Rows that often lie on the boundary, as worst cases do."""
        if self.table is not None:
            rows = all_rows(self.table).within(self.facts)
            return rows.take(random.integers(key, (n,), len(rows)))
        x, y, label_type = self.shapes
        features = _often_at_an_end(key, (n, *x), self.facts.features, stream=0)
        if self.shape == "ball":
            features = 4 * self.facts.feature_norm * random.normal(key, features.shape)
        if self.facts.classes:
            labels = random.integers(key, (n, *y), self.facts.classes, stream=1).astype(label_type)
        else:
            labels = _often_at_an_end(key, (n, *y), self.facts.labels, stream=1)
        return self.nearest(features, widened(labels))

    def nearest(self, x: Float[Array, "n *features"], y: Array) -> Dataset:
        """The nearest rows of the space, in JAX or NumPy. Class labels must be valid already."""
        xp = x.__array_namespace__()
        if self.shape == "ball":
            norms = xp.linalg.norm(flatten_rows(x), axis=1).reshape(-1, *[1] * (x.ndim - 1))
            x = x * (self.facts.feature_norm / xp.maximum(norms, self.facts.feature_norm))
        elif self.shape == "box":
            x = xp.clip(x, *self.facts.features)
        elif self.shape == "bits":
            x = (x > 0.5).astype(x.dtype)
        return Dataset(
            x, y if self.facts.classes else xp.clip(y, *self.facts.labels), domain=self.facts
        )

    def __str__(self) -> str:
        return {
            "ball": f"the ball of radius {self.facts.feature_norm:g}",
            "box": f"the box {self.facts.features}",
            "bits": "all rows of bits",
            "rows": "the table's rows",
        }[self.shape]


def _with_labels(facts: Domain, label_range: Any) -> Domain:
    if label_range is not None:
        labels = Range(*checks.interval("label_range", label_range))
        if not facts.classes:
            facts = dataclasses.replace(facts, labels=labels, whole_labels=False)
        elif not (facts.binary and labels == UNIT):
            raise ValueError("label_range is for numbers, and these labels are classes.")
    if math.isinf(facts.labels.width):
        raise ValueError(
            "The labels are unbounded, so a worst case may not exist. Give label_range=(low, high)."
        )
    return facts


def _often_at_an_end(key: PRNGKeyArray, shape: tuple[int, ...], ends: Range, stream: int) -> Array:
    return ends.low + ends.width * jnp.clip(3 * random.uniform(key, shape, stream) - 1, 0, 1)
