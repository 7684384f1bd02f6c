"""A user's own rows as a distribution."""

import dataclasses
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.data import Dataset, Edits, Sample, row_count
from jaxstab.core.declarations import LinearModels
from jaxstab.core.distribution import Distribution, Part, Population, RiskFormula
from jaxstab.core.domain import Domain, Range
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Learner, QueryAnswerer
from jaxstab.core.loss import Loss
from jaxstab.core.marks import Marks
from jaxstab.core.overrides import outdated
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.random import Role
from jaxstab.core.stock import Stock, stocked
from jaxstab.core.trees import widened
from jaxstab.distributions import precision
from jaxstab.distributions.groups import group_codes
from jaxstab.distributions.rows import (
    feature_domain,
    in_own_type,
    is_tree,
    label_domain,
    leaves_as_arrays,
    numeric,
)
from jaxstab.distributions.units import Units
from jaxstab.kernels import passes

_SPECTRA = Marks[dict[bool, precision.Spectrum | None]]()  # by whether the rows are centred


class Table(Distribution):
    """Draw from the rows of a table. Intervals cover Monte Carlo error, given this table.

    Each row of a sample carries its position in the table, in `ids`.

    Args:
        x: Features, one row per example. In one array, a row may have any shape and is read as
            floats. In a pytree of arrays, such as a dict, each array keeps its type.
        y: Labels, if there are any: one per row, or an array per row such as one per token. Zeros
            and ones are two classes, and so are two kinds of text; more kinds of text are coded
            0, 1, 2, … in sorted order.
        replace: If False, each trial shuffles the table and deals out disjoint rows, and risk is
            scored on rows left out. If True, the table is the population, and risk is exact.
        classes: The number of classes, to read labels 0, 1, 2, … as classes and not as amounts.
        weights: How much each row counts, in training and in every mean over rows. They leave the
            chance of drawing a row alone.
        keep_dtype: Whether `x`, if it is one array, keeps its type, as tokens must.
        groups: For each row, the person or other unit that it belongs to, as a number or text. A
            group is drawn whole, n counts groups, and a perturbation acts on a whole group.
        stratify: Whether every training sample holds each class in proportion, and at least once.
            A row is then replaced by one of its own class.
    """

    x: PyTree[Shaped[np.ndarray, "rows ..."]]
    y: Any  # Shaped[np.ndarray, "rows *label"], or None
    replace: bool = eqx.field(static=True)
    classes: int | None = eqx.field(static=True)
    _domain: Domain = eqx.field(static=True, repr=False, init=False)
    _rounding: str | None = eqx.field(static=True, repr=False, init=False)
    _columns: tuple[str, ...] | None = eqx.field(static=True, repr=False, init=False)
    _names: tuple[str, ...] | None = eqx.field(static=True, repr=False, init=False)
    weights: Float[np.ndarray, " rows"] | None = None
    keep_dtype: bool = eqx.field(default=False, static=True)
    groups: Int[np.ndarray, " rows"] | None = None
    stratify: bool = eqx.field(default=False, static=True)
    _units: Units | None = eqx.field(default=None, repr=False, init=False)

    def __init__(
        self,
        x: Any,
        y: Any = None,
        replace: bool = False,
        *,
        classes: int | None = None,
        weights: Any = None,
        keep_dtype: bool = False,
        groups: Any = None,
        stratify: bool = False,
    ) -> None:
        self.replace = checks.flag("replace", replace)
        self.keep_dtype = checks.flag("keep_dtype", keep_dtype)
        self.y, self._names = (None, None) if y is None else _labels(y)
        named = None if self._names is None else max(2, len(self._names))
        self._columns = tuple(map(str, x.columns)) if hasattr(x, "columns") else None
        self.x = _features(x, None if y is None else len(self.y), self.keep_dtype)
        size = row_count(self.x)
        if y is not None and size != len(self.y):
            raise ValueError(
                f"x has {size:,} rows but y has {len(self.y):,}: give one label per row."
            )
        self.weights = None if weights is None else _weights(weights, size)
        self.classes = (
            named if classes is None else checks.whole_number("classes", classes, least=2)
        )
        self.groups = None if groups is None else _frozen(group_codes(groups, size))
        self.stratify = checks.flag("stratify", stratify)
        domain = _table_domain(self.x, self.y, self.classes, self.weights)
        self._units = _units(self)
        self._domain = dataclasses.replace(
            domain,
            grouped=groups is not None,
            stratified=self.stratify,
            padded=self._units is not None and self._units.groups.uneven,
        )
        self._rounding = precision.coarse_column(self.x, self.y)
        self.x, self.y, self.weights = jax.tree.map(_frozen, (self.x, self.y, self.weights))

    def __deepcopy__(self, memo: dict) -> "Table":
        return self

    def sample(self, key: PRNGKeyArray, n: int) -> Dataset:
        if self._units is not None:
            return self._units.rows(self._take, self._units.draw(key, Part(Role.SAMPLE, n, 0)))
        if self.replace:
            return self._take(random.integers(key, (n,), row_count(self.x)))
        return self._shuffled(key, 0, n)

    def deal(self, key: PRNGKeyArray, part: Part) -> Dataset:
        if self.replace and self._units is None:
            return super().deal(key, part).dense()
        if outdated(type(self), "deal", ["sample"]):
            raise ValueError(
                f"{type(self).__name__} overrides sample, but a table without replacement deals "
                "its rows through deal, as does one with groups or strata. Override that too, or "
                "give replace=True."
            )
        if self._units is not None:
            return self._units.rows(self._take, self._units.draw(key, part))
        shuffle_key = random.fold(key, Role.DEAL.value)
        return self._shuffled(shuffle_key, part.start % row_count(self.x), part.size)

    def lengths(self, n: int) -> tuple[int, int]:
        if (units := self._units) is None:
            return n, n
        if units.strata is not None:
            units.strata.quotas(n)  # which refuses too small an n
        return units.groups.fewest_rows(n, self.replace), units.room(n)

    def perturbed(
        self,
        key: PRNGKeyArray,
        perturbation: Perturbation,
        sample: Sample,
        n: int,
        fresh: Callable[[], Dataset],
    ) -> tuple[Sample, Edits]:
        if self._units is None:
            return super().perturbed(key, perturbation, sample, n, fresh)
        return self._units.perturbed(self._take, key, perturbation, sample, n)

    @property
    def domain(self) -> Domain:
        return self._domain

    @property
    def capacity(self) -> int | None:
        return None if self.replace else unit_count(self)

    @property
    def caveat(self) -> str:
        drawn = f"{unit_count(self):,} {self.domain.unit}s"
        caveat = (
            f"Intervals cover the chance in drawing from these {drawn}. They do not cover how the "
            "table differs from the population that it came from."
        )
        if self.groups is None:
            return caveat
        return f"n and the probes count whole groups, and a mean is over all their rows. {caveat}"

    @property
    def float32_caveat(self) -> str | None:
        return self._rounding

    def faint_direction(self, n: int, centred: bool) -> float | None:
        if (found := self._spectrum(centred)) is None:
            return None
        # With too few rows the shortest solution decides, and it weighs the scales together.
        return found.smallest if found.uneven and found.columns >= n else found.faint

    def _spectrum(self, centred: bool) -> precision.Spectrum | None:
        if (known := _SPECTRA.of(self)) is None:
            _SPECTRA.put(self, known := {})
        if centred not in known:
            known[centred] = precision.spectrum(self.x, centred)
        return known[centred]

    def risk_formula(self, learner: Learner, loss: Loss) -> RiskFormula | None:
        def whole_table(fit: Fit) -> Float[Array, ""]:
            return fit.risk(all_rows(self))

        return whole_table if self.replace else None

    def answer_formula(self, learner: QueryAnswerer) -> Callable[[], Array]:
        return lambda: learner.query_means(all_rows(self))

    def population(self, models: LinearModels) -> Callable[[], Population] | None:
        return (lambda: Population.of(all_rows(self))) if self.replace else None

    def _shuffled(self, key: PRNGKeyArray, start: int, size: int) -> Dataset:
        rows = row_count(self.x)
        if start + size > rows:
            raise ValueError(
                f"Cannot draw {start + size:,} distinct rows from a table of {rows:,}."
            )
        return self._take(random.shuffled(key, rows, start + lax.iota(jnp.int32, size)))

    def _take(self, ids: Int[Array, " n"]) -> Dataset:
        extras: dict[str, Any] = {"weights": self.weights, "groups": self.groups}
        stored = Dataset(self.x, self.y, **extras, domain=self.domain)
        return stocked(dataclasses.replace(widened(stored.take(ids)), ids=ids), _stock(self))


def all_rows(table: Table) -> Dataset:
    """The whole table, in order."""
    return stocked(_in_order(table), _stock(table))


def unit_count(table: Table) -> int:
    """The number of its groups, or else of its rows."""
    return row_count(table.x) if table._units is None else len(table._units.groups)


def _units(table: Table) -> Units | None:
    if not table.stratify:
        return None if table.groups is None else Units(table.groups, None, (), table.replace)
    if table.y is None or table.y.ndim > 1 or (table.y % 1).any():
        raise ValueError(
            "stratify=True keeps each class in every sample, so it needs one class per row in y: "
            "text or whole numbers. Leave it out for other labels."
        )
    held, labels = np.unique(table.y, return_inverse=True)
    names = [repr(table._names[int(each)]) if table._names else f"{each:g}" for each in held]
    return Units(table.groups, labels, names, table.replace)


def _stock(table: Table) -> Stock | None:
    if not passes.in_first_pass():
        return None
    return passes.one_for(table, lambda: Stock(_in_order(table), distinct=not table.replace))


def _in_order(table: Table) -> Dataset:
    x, y, weights = widened(jax.tree.map(jnp.asarray, (table.x, table.y, table.weights)))
    ids, groups = lax.iota(jnp.int32, row_count(x)), jax.tree.map(jnp.asarray, table.groups)
    return Dataset(x, y, weights=weights, ids=ids, groups=groups, domain=table.domain)


def _frozen(array: np.ndarray) -> np.ndarray:
    """The domain rests on a table's numbers, and so does its name in a sweep."""
    array = np.require(array, requirements="O")
    array.flags.writeable = False
    return array


def _features(x: Any, rows: int | None, keep_dtype: bool) -> PyTree:
    if is_tree(x, rows):
        return leaves_as_arrays(x)
    array = numeric("x", x)
    array = array[:, None] if array.ndim == 1 else array
    if keep_dtype:
        return in_own_type("x", array)
    is_large = array.dtype.kind in "iu" and np.abs(array, dtype=float).max() > 2**24
    return array.astype(
        np.float64 if is_large or array.dtype == np.float64 else np.float32, copy=False
    )


def _labels(given: Any) -> tuple[np.ndarray, tuple[str, ...] | None]:
    coded, names = _code_text(given)
    y = numeric("y", coded)
    y = y[:, 0] if y.shape[1:] == (1,) else y
    small_integers = y.dtype.kind in "biu" and np.abs(y, dtype=float).max() < 2**24
    return y.astype(np.int32 if small_integers else np.float64), names


def _weights(given: Any, rows: int) -> Float[np.ndarray, " rows"]:
    weights = numeric("weights", given).astype(np.float64)
    if weights.shape != (rows,):
        raise ValueError(
            f"weights has shape {weights.shape}. Give one for each of the {rows:,} rows."
        )
    if weights.min() < 0 or not weights.any():
        raise ValueError(
            f"weights must be at least 0, and not all 0, but they lie in "
            f"[{weights.min():g}, {weights.max():g}]."
        )
    return weights


def _spread(weights: Float[np.ndarray, " rows"]) -> float:
    return round(float(np.square(weights / weights.mean()).mean()), 3)


def _code_text(y: Any) -> tuple[Any, tuple[str, ...] | None]:
    """Text labels as class numbers, and the classes' names. Others pass through."""
    labels = np.asarray(y, dtype=object) if isinstance(y, list | tuple) else np.asarray(y)
    if labels.dtype.kind not in "OUS" or not all(isinstance(v, str | bytes) for v in labels.flat):
        return y, None
    names, codes = np.unique(labels, return_inverse=True)
    return codes.reshape(labels.shape), tuple(names.tolist())


def _table_domain(
    x: PyTree, y: np.ndarray | None, classes: int | None, weights: np.ndarray | None
) -> Domain:
    domain = label_domain(y)
    if classes is not None and not (domain.whole_labels and domain.labels.high < classes):
        found = "there are none" if y is None else f"these are numbers in {domain.labels}"
        raise ValueError(
            f"With classes={classes} the labels must be whole numbers from 0 to {classes - 1}, "
            f"but {found}."
        )
    return dataclasses.replace(
        feature_domain(x, domain),
        classes=classes or domain.classes,
        weights=None if weights is None else Range(float(weights.min()), float(weights.max())),
        weight_spread=1.0 if weights is None else _spread(weights),
    )
