"""A law on finitely many labelled rows."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, Shaped

from jaxstab import checks
from jaxstab.core.data import Dataset
from jaxstab.core.declarations import LinearModels
from jaxstab.core.distribution import Distribution, Population, RiskFormula
from jaxstab.core.domain import Domain, Range
from jaxstab.core.learner import Learner, QueryAnswerer
from jaxstab.core.loss import Loss
from jaxstab.core.trees import as_float
from jaxstab.distributions import rows
from jaxstab.distributions.categorical import Categorical
from jaxstab.kernels.binomial import Counts
from jaxstab.kernels.fusion import lookup

_ROUNDING = 1e-6  # by which, in proportion, an atom on the boundary may lie beyond it


class Atoms(Distribution):
    """Each row is one of finitely many atoms, and atom i has chance `probabilities[i]`.

    Every learner has an exact risk on it.

    Args:
        x: The features of each atom, which are read as floats.
        y: The label of each. Zeros and ones are two classes, unless `within` says otherwise.
        probabilities: A number for each atom. None is negative, and they sum to 1. By default all
            are equal.
        within: A `Domain` that holds the atoms, for the theorems and to name classes. By default
            the least one, and as on your other rows a linear learner then fits an intercept.

    Examples:
        >>> coin = js.distributions.Atoms([[0.0], [0.0]], [0, 1], probabilities=[0.9, 0.1])
        >>> result = js.run(js.Experiment(js.learners.Mean(), coin, n=6), js.measures.Gap())
        >>> 2 * 0.9 * 0.1 / 6 in result["gap"]  # 2·Var(y)/n
        True
    """

    x: Float[np.ndarray, "atoms *features"]
    y: Shaped[np.ndarray, "atoms *label"]
    probabilities: Any = None  # Float[np.ndarray, " atoms"], once it is built
    within: Domain | None = eqx.field(default=None, static=True, kw_only=True, repr=False)
    _domain: Domain = eqx.field(init=False, static=True, repr=False)
    _table: Counts = eqx.field(init=False, repr=False)
    _takes_padding: ClassVar = True

    def __post_init__(self) -> None:
        x, y = rows.numeric("x", self.x).astype(np.float64), rows.numeric("y", self.y)
        y = y.astype(np.float64) if y.dtype.kind == "f" else y.astype(np.int64)
        self.x = rows.frozen(x[:, None] if x.ndim == 1 else x)
        self.y = rows.frozen(rows.in_own_type("y", y[:, 0] if y.shape[1:] == (1,) else y))
        given = self.probabilities
        positions = Categorical(np.full(len(x), 1 / len(x)) if given is None else given)
        self.probabilities, self._table = positions.probabilities, positions._table
        if not len(x) == len(y) == len(self.probabilities):
            raise ValueError(
                f"x has {len(x):,} atoms, y has {len(y):,} and probabilities has "
                f"{len(self.probabilities):,}. Give each one entry per atom."
            )
        least = rows.feature_domain(self.x, rows.label_domain(self.y))
        if self.within is not None:
            checks.instance("within", self.within, Domain, "Domain(labels=Range(0, 1))")
            _require_within(least, self.within)
        self._domain = self.within or least

    def sample(self, key: PRNGKeyArray, n: int) -> Dataset:
        return self._take(self._table.sample(key, (n,)))

    @property
    def domain(self) -> Domain:
        return self._domain

    @property
    def _shape(self) -> tuple[None, int]:
        return None, math.prod(self.x.shape[1:])

    def risk_formula(self, learner: Learner, loss: Loss) -> RiskFormula:
        return lambda fit: fit.risk(self._all())

    def answer_formula(self, learner: QueryAnswerer) -> Callable[[], Array] | None:
        is_weighted = learner.declaration.reads_weights
        return (lambda: learner.query_means(self._all())) if is_weighted else None

    def population(self, models: LinearModels) -> Callable[[], Population]:
        return lambda: Population.of(self._all())

    def _take(self, positions: Int[Array, " n"]) -> Dataset:
        atoms, at = self._all(), functools.partial(lookup, positions=positions)
        return Dataset(at(atoms.x), at(atoms.y), domain=self.domain)

    def _all(self) -> Dataset:
        x, y, weights = as_float(self.x), jnp.asarray(self.y), as_float(self.probabilities)
        return Dataset(x, y, weights=weights, domain=self.domain)


def _require_within(seen: Domain, claimed: Domain) -> None:
    """Theorems rest on what the domain claims."""

    def holds(outer: Range, inner: Range) -> bool:
        slack = _ROUNDING * max(map(abs, inner))
        return inner.within(Range(outer.low - slack, outer.high + slack))

    classes = Range(0.0, claimed.classes - 1.0) if claimed.classes else claimed.labels
    kept = {
        "features": holds(claimed.features, seen.features),
        "feature_norm": seen.feature_norm <= claimed.feature_norm * (1 + _ROUNDING),
        "bits": seen.bits >= claimed.bits,
        "labels": holds(claimed.labels, seen.labels),
        "whole_labels": seen.whole_labels >= claimed.whole_labels,
        "classes": holds(classes, seen.labels) and seen.whole_labels >= bool(claimed.classes),
    }
    for field in dataclasses.fields(claimed):  # no other fact holds of atoms
        if not kept.get(field.name, getattr(claimed, field.name) == field.default):
            raise ValueError(
                f"within has {field.name}={getattr(claimed, field.name)}, which does not hold of "
                "these atoms. Give a Domain that holds them, or leave within out."
            )
