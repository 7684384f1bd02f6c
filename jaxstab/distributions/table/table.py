"""A user's own rows as a distribution."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree, Shaped

from jaxstab import checks
from jaxstab.core import random, sizes
from jaxstab.core.conditioning import Spectrum, spectrum
from jaxstab.core.data import Dataset, Edits, Sample, padded, row_count
from jaxstab.core.declarations import LinearModels
from jaxstab.core.distribution import Distribution, Part, Population, RiskFormula
from jaxstab.core.domain import REALS, UNIT, Domain, Range
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Learner, QueryAnswerer
from jaxstab.core.loss import Loss
from jaxstab.core.memo import copied, memoized
from jaxstab.core.overrides import outdated
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.random import Role
from jaxstab.core.source_table import SourceTable, source_of, tied
from jaxstab.core.trees import widened
from jaxstab.distributions.atoms import Atoms
from jaxstab.distributions.rows import feature_domain, frozen, label_domain
from jaxstab.distributions.table import reading
from jaxstab.distributions.table.copies import find_copies, grouped_by_copies
from jaxstab.distributions.table.reading import Metadata
from jaxstab.distributions.table.sampling import Sampler
from jaxstab.distributions.table.windows import Windows
from jaxstab.hosted.contents import Contents, Held
from jaxstab.identity.digests import is_frozen
from jaxstab.kernels.fusion import lookup
from jaxstab.notes import Note, background

_SHUFFLED_WHOLE = 3  # training samples in a table. The parts of a trial then take most of its rows


class Table(Distribution):
    """Draw from the rows of a table. Intervals cover Monte Carlo error, given this table.

    Each row of a sample carries its position in the table, in `ids`.

    Args:
        x: Features, one row per example. In one array, a row may have any shape and is read as
            floats. In a pytree of arrays, such as a dict, each array keeps its type. A frame,
            sparse rows, text and NaN reach a learner on the host as they are. Or what `read_table`
            returns, which brings its own labels, classes, groups and names.
        y: Labels, if there are any: one per row, or an array per row such as one per token. Zeros
            and ones are two classes, and so are two kinds of text; more kinds of text are coded 0,
            1, 2, … in sorted order, or in that of an ordered categorical. So are other numbers,
            such as ±1, for a classifier.
        replace: If False, each trial shuffles the table and deals out disjoint rows, and risk is
            scored on rows left out. If True, the table is the population, and risk is exact.
        classes: The number of classes, to read the labels as classes and not as numbers.
        weights: How much each row counts, in training and in every mean over rows. They leave the
            chance of drawing a row alone.
        keep_dtype: Whether `x`, if it is one array, keeps its type, as tokens must.
        groups: For each row, the person or other unit that it belongs to, as a number or text. A
            group is drawn whole, n counts groups, and a perturbation acts on a whole group. By
            default, any identifier that repeats in a frame, or else the copies of a row, if there
            are too many for chance. False says that rows are independent, and that no column is an
            identifier to leave out.
        stratify: Whether every training sample holds each class in proportion, and at least once. A
            row is then replaced by one of its own class, and in a risk or a score each class counts
            for its share of the table.
        ordered: Whether the rows are a series in time. A trial then trains on n consecutive rows
            from a random start, and tests on those that follow. A column of dates sets the order
            and is no feature. By default, rows that depend on their neighbours by such a column are
            refused; False says that they are independent.
        times: For each row, its date or any number that orders it. It makes the table `ordered`.

    Examples:
        >>> table = js.distributions.Table([0.0, 1.0, 2.0, 3.0], ["no", "yes", "yes", "no"])
        >>> table.y.astype(int).tolist(), table.domain.classes, table.capacity
        ([0, 1, 1, 0], 2, 4)
    """

    x: PyTree[Shaped[np.ndarray, "rows ..."]]
    y: Any  # Shaped[np.ndarray, "rows *label"], or None
    replace: bool = eqx.field(static=True)
    classes: int | None = eqx.field(static=True)
    _domain: Domain = eqx.field(static=True, repr=False, init=False)
    weights: Float[np.ndarray, " rows"] | None = None
    keep_dtype: bool = eqx.field(default=False, static=True)
    groups: Int[np.ndarray, " rows"] | None = None
    stratify: bool = eqx.field(default=False, static=True)
    ordered: bool = eqx.field(default=False, static=True)
    times: Int[np.ndarray, " rows"] | None = eqx.field(default=None, repr=False)
    _sampler: Sampler | None = eqx.field(default=None, repr=False, init=False)
    _windows: Windows | None = eqx.field(default=None, repr=False, init=False)
    # An argument of the constructor, so that `dataclasses.replace` keeps it.
    _metadata: Metadata = eqx.field(
        default=Metadata(), static=True, repr=False, metadata={"named": False}
    )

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
        ordered: bool | None = None,
        times: Any = None,
        _metadata: Metadata | None = None,
    ) -> None:
        self.replace = checks.flag("replace", replace)
        self.keep_dtype = checks.flag("keep_dtype", keep_dtype)
        classes = None if classes is None else checks.whole_number("classes", classes, least=2)
        data = x if hasattr(x, "feature_names") and hasattr(x, "lines") else None
        features = x if data is None else data.frame
        reading.require_same_order(x=features, y=y, weights=weights, groups=groups, times=times)
        is_copy, dates = _metadata is not None, (data or _metadata or Metadata()).dates
        self.ordered = times is not None or bool(dates and dates.asked)
        self.ordered = self.ordered if ordered is None else checks.flag("ordered", ordered)
        if times is not None and not (self.ordered or is_copy):
            raise ValueError("times puts the rows in order. Leave it out, or leave out ordered.")
        read: dict[str, Any] = {"target": getattr(y, "name", None)}
        read["categorical"] = reading.is_categorical(y)
        groups = False if groups is None and _metadata and _metadata.independent else groups
        names = _metadata.group_labels if _metadata and is_frozen(groups) else None
        if data is not None:
            read["repeats"] = bool(data.group or data.repeating_identifiers)
            if data.time and not self.ordered and groups is None and data.repeating_identifiers:
                raise ValueError(
                    f"Out of time order, rows that share a {data.repeating_identifiers[0]!r} could "
                    "fall on both sides of a split. Read the table without time=, or give groups=."
                )
            is_parted = self.ordered or (self.replace and data.group is None)
            is_its_own = (groups is None and not is_parted) or data.groups is None
            read["notes"] = data.notes if is_its_own else data.notes[1:]  # the first is on groups
            if is_its_own and groups is None:
                groups, names, read["identifier"] = data.groups, data.group_labels, data.group
                read["copies"] = groups is not None and data.group is None
            read["regression"], read["target"] = y is None and not data.classes, data.target
            x = _encoded_frame(data)
            if y is None and data.classes:
                y, classes = data.y.astype(int), classes or max(2, len(data.classes))
                _metadata = Metadata(labels=reading.as_written(data.classes))
            y = data.y if y is None else y
        elif _metadata is not None:
            kept = "notes", "regression", "identifier", "repeats", "narrowed", "target", "source"
            read = {key: getattr(_metadata, key) for key in (*kept, "categorical", "unscreened")}
            read["copies"] = _metadata.copies and groups is not False and is_frozen(groups)
        self.y, self.classes, coding = _labels(y, classes, _metadata)
        rows = None if y is None else len(self.y)
        x = x.to_pandas() if hasattr(x, "to_pandas") and hasattr(x, "columns") else x
        indexed = next((each for each in (x, y) if hasattr(each, "iloc")), None)
        is_read = indexed is not None and data is None and rows in (None, len(indexed))
        is_frame = is_read and hasattr(x, "iloc") and x.ndim == 2
        if is_frame and not is_copy:
            read["unscreened"] = "include" not in x.attrs
        if is_frame and groups is not False:
            x, found, notes, repeats = reading.find_identifiers(
                x, self.y, groups is not None or self.ordered
            )
            read["repeats"] = repeats or read.get("repeats", False)
            read |= {"notes": notes, "identifier": None if found is None else str(found.name)}
            groups = found if groups is None else groups
            is_open = groups is None and times is None and ordered is None and not is_copy
            if is_open and (split := x.attrs.get("split_by")):
                raise ValueError(
                    f"These rows are to be split by {split!r}, which the frame alone does not say. "
                    "Give all that read_table returned, or give Table groups= or times=. If the "
                    "rows are independent, give groups=False."
                )
        elif is_read and groups is None and not is_copy:
            # Beside an array of features, the labels' index may still name the people.
            index: Any = indexed.to_frame() if indexed.ndim == 1 else indexed  # type: ignore[union-attr]
            found = reading.find_identifiers(index.iloc[:, :0], self.y, self.ordered)
            _, groups, notes, read["repeats"] = found
            read |= {"notes": notes, "identifier": groups.name} if notes else {}
        read["independent"], groups = groups is False, None if groups is False else groups
        if is_read and not is_copy and times is None:
            dates = reading.find_dates(indexed, is_frame, self.y, groups)
            x = _without_dates(x, dates.column) if is_frame and self.ordered and dates else x
        if is_frame and x.shape[1] < indexed.shape[1]:  # type: ignore[union-attr]
            read["narrowed"] = True
        is_denied = ordered is not None and not (self.ordered or is_copy)
        read["dates"] = dates._replace(dependence=None) if dates and is_denied else dates
        self.x, metadata = reading.read_features(x, rows, self.keep_dtype, _metadata)
        if data is not None and data.frame is not None:
            given = metadata.given(self.x)
            metadata = metadata.replace(contents=given, unencoded=Contents(data.frame.copy()))
        size = row_count(self.x)
        if y is not None and size != len(self.y):
            raise ValueError(
                f"x has {size:,} rows but y has {len(self.y):,}: give one label per row."
            )
        self.weights = None if weights is None else reading.read_weights(weights, size)
        is_split = not (self.replace or self.ordered or is_copy or read["independent"])
        if is_split and groups is None and data is None and (alike := grouped_by_copies(self)):
            groups, read["copies"] = alike[0], True
            read["notes"] = alike[1], *read.get("notes", ())
        self.groups = read["group_labels"] = None
        if groups is not None:
            codes, held = reading.group_codes(groups, size)
            is_unsearched = (
                is_split and not read.get("copies") and groups is not getattr(data, "groups", None)
            )
            if is_unsearched and (alike := find_copies(self, codes)):
                firsts, codes = np.unique(alike[0], return_inverse=True)
                codes, held = codes.astype(np.int32), held[firsts]
                read["notes"] = *read.get("notes", ()), alike[1]
            is_coded = names is not None and held.dtype.kind == "i" and held[-1] < len(names)
            self.groups = frozen(codes)
            read["group_labels"] = reading.storable(names[held] if is_coded else held)  # type: ignore[index]
        self._metadata = metadata.replace(**coding, **read)
        self.stratify = checks.flag("stratify", stratify)
        domain = _table_domain(self.x, self.y, self.classes, self.weights)
        self._sampler = _sampler(self)
        self._domain = dataclasses.replace(
            domain,
            weight_spread=_spread(self.weights, self.groups),
            grouped=groups is not None,
            stratified=self.stratify,
            padded=self._sampler is not None and self._sampler.groups.uneven,
        )
        self.x, self.y, self.weights = jax.tree.map(frozen, (self.x, self.y, self.weights))
        self.times = self._windows = None
        if self.ordered:
            self.times, self._windows, self._domain = _in_time(self, times, "ordered=True")

    def __deepcopy__(self, memo: dict) -> "Table":
        return self

    def sample(self, key: PRNGKeyArray, n: int) -> Dataset:
        if self._sampler is not None or self._windows is not None:
            return self._parts(key)(Part(Role.SAMPLE, n, 0))
        rows = row_count(self.x)
        if self.replace:
            return self._take(random.integers(key, (n,), rows))
        return self._take(random.shuffled(key, rows, _places(Part(Role.SAMPLE, n, 0), rows)))

    def deal(self, key: PRNGKeyArray, part: Part) -> Dataset:
        if self.replace and self._sampler is None:
            return super().deal(key, part).dense()
        if outdated(type(self), "deal", ["sample"]):
            raise ValueError(
                f"{type(self).__name__} overrides sample, but a table without replacement deals "
                "its rows through deal, as does one with groups or strata. Override that too, or "
                "give replace=True."
            )
        return self._parts(key)(part)

    def _dealer(self, key: PRNGKeyArray) -> Callable[[Part], Sample]:
        if self.replace or not self._takes_padding:
            return super()._dealer(key)
        deal = self._parts(key, shared=True)
        return lambda part: padded(deal(part), part.size)

    def _parts(self, key: PRNGKeyArray, shared: bool = False) -> Callable[[Part], Dataset]:
        """Those of the trial that has this key. If many are dealt, they may share one shuffle."""
        if (windows := self._windows) is not None:
            return functools.partial(windows.deal, self._take, key)
        if (sampler := self._sampler) is not None:
            return lambda part: sampler.rows(self._take, sampler.draw(key, part))
        rows = row_count(self.x)
        read = random.permutation(random.role_key(key, Role.DEAL), rows)
        whole = functools.cache(lambda: read(lax.iota(jnp.int32, rows)))

        def deal(part: Part) -> Dataset:
            places, n = _places(part, rows), part.n if part.samples else part.size
            if not shared or rows > _SHUFFLED_WHOLE * sizes.most(n):
                return self._take(read(places))
            if isinstance(part.size, int) and isinstance(part.start, int):
                return self._take(whole()[part.start :][: part.size])
            return self._take(lookup(whole(), places))

        return deal

    @property
    def _takes_padding(self) -> bool:
        return self._sampler is None and self._windows is None

    def _horizon(self, n: int) -> int | None:
        return None if self._windows is None else self._windows.horizon(n)

    @property
    def _shape(self) -> tuple[int, int]:
        leaves = jax.tree.leaves(self.x)
        return row_count(self.x), sum(math.prod(each.shape[1:]) for each in leaves)

    def _without_values(self, classes: int | None) -> "Table":
        if (domain := self._domain).originals is not None:  # the host is given the table as it is
            return self
        has_items = any(each.dtype.kind in "iu" for each in jax.tree.leaves(self.x))
        ranges = [UNIT, Range(0.0), REALS] if has_items else [UNIT, REALS]
        general = dataclasses.replace(
            domain,
            features=next(filter(domain.features.within, ranges)),
            feature_norm=math.inf,
            labels=domain.labels if classes else REALS,
            whole_labels=domain.whole_labels and bool(classes),
            weights=domain.weights and Range(0.0),
        )
        return copied(self, _domain=general, _metadata=Metadata(first_id=self._metadata.first_id))

    def in_proportion(self, rows: Sample, part: Part) -> Sample:
        if self._sampler is None or rows.ids is None:
            return rows
        if (factors := self._sampler.factors(rows.ids, part)) is None:
            return rows
        weights = factors if rows.weights is None else factors * rows.weights
        return tied(dataclasses.replace(rows, weights=weights), source_of(rows))

    def _largest_factor(self, n: int) -> float:
        if self._sampler is None or (strata := self._sampler.strata) is None:
            return 1.0
        factors = strata.factors(Part(Role.SAMPLE, n, 0))
        return 1.0 if factors is None else float(factors.max())

    def _require_beside(self, n: int, needed: int, purpose: str) -> None:
        if self._windows is not None and needed > 2 * n:
            self._windows.require_second(n)
        if self._sampler and self._sampler.strata and needed > n:
            self._sampler.strata.require_beside(n, needed - n, purpose)

    def lengths(self, n: int) -> tuple[int, int]:
        if (sampler := self._sampler) is None:
            return n, n
        if sampler.strata is not None:
            sampler.strata.quotas(n)  # which refuses too small an n
        return sampler.groups.fewest_rows(n, self.replace), sampler.length(n)

    def perturbed(
        self,
        key: PRNGKeyArray,
        perturbation: Perturbation,
        sample: Sample,
        n: int,
        fresh: Callable[[], Dataset],
    ) -> tuple[Sample, Edits]:
        if self._sampler is None:
            return super().perturbed(key, perturbation, sample, n, fresh)
        return self._sampler.perturbed(self._take, key, perturbation, sample, n)

    @property
    def domain(self) -> Domain:
        return self._domain

    @property
    def capacity(self) -> int | None:
        return None if self.replace else unit_count(self)

    @property
    def notes(self) -> list[Note]:
        if self.ordered:  # what must be said of windows depends on n
            return []
        drawn = f"{unit_count(self):,} {self.domain.unit}s"
        text = (
            f"Intervals cover the chance in drawing from these {drawn}. They do not cover how the "
            "table differs from the population that it came from."
        )
        whole = Note("n and the probes count whole groups, and a mean is over all their rows.")
        return [*[whole] * (self.groups is not None), background(text)]

    def _spectrum(self, centred: bool) -> Spectrum | None:
        return memoized(self, ("spectrum", centred), lambda: spectrum(self.x, centred))

    def _numeric_features(self) -> list[Any]:
        """As arrays or sparse rows, without text. A missing value is its column's median."""
        if not isinstance(self.x, Held):
            return jax.tree.leaves(self.x)
        contents = self.x.contents
        rows = contents.take(np.asarray(self.x.positions))
        if contents.is_sparse:
            return [rows]
        import pandas as pd

        frame = rows if contents.is_frame else pd.DataFrame(rows.reshape(len(rows), -1))
        dense = [not isinstance(each, pd.SparseDtype) for each in frame.dtypes]
        frame = frame.loc[:, dense].infer_objects().select_dtypes("number", "timedelta")
        cells = frame.dropna(axis=1, how="all").to_numpy(float, na_value=np.nan)
        if not cells.size:
            return []
        return [np.where(np.isfinite(cells), cells, np.nanmedian(cells, 0))]

    def risk_formula(self, learner: Learner, loss: Loss) -> RiskFormula | None:
        def whole_table(fit: Fit) -> Float[Array, ""]:
            return fit.risk(all_rows(self))

        return whole_table if self.replace else None

    def answer_formula(self, learner: QueryAnswerer) -> Callable[[], Array]:
        return lambda: learner.query_means(all_rows(self))

    def population(self, models: LinearModels) -> Callable[[], Population] | None:
        return (lambda: Population.of(all_rows(self))) if self.replace else None

    def _take(self, ids: Int[Array, " n"]) -> Dataset:
        extras: dict[str, Any] = {"weights": self.weights, "groups": self.groups}
        stored = Dataset(self.x, self.y, **extras, domain=self.domain)
        return tied(
            dataclasses.replace(widened(stored.take(ids)), ids=_own_ids(self, ids)), _source(self)
        )


def all_rows(table: Table) -> Dataset:
    """The whole table, in order."""
    return tied(_in_order(table), _source(table))


def unit_count(table: Table) -> int:
    """The number of its groups, or else of its rows."""
    return row_count(table.x) if table._sampler is None else len(table._sampler.groups)


def table_of(distribution: Distribution) -> Table | None:
    """The user's rows that a distribution draws from, if it has any."""
    table = distribution if isinstance(distribution, Table) else getattr(distribution, "table", 0)
    return table if isinstance(table, Table) else None


def is_own(distribution: Distribution) -> bool:
    """Whether the rows are a user's table, sampler or atoms, and not those of a built-in law."""
    is_listed = isinstance(distribution, Atoms) and distribution.within is None
    return distribution._is_users or is_listed or table_of(distribution) is not None


def with_labels(table: Table, y: np.ndarray, classes: int | None, **metadata: Any) -> Table:
    labels = label_domain(y)
    domain = dataclasses.replace(
        table._domain,
        labels=labels.labels,
        whole_labels=labels.whole_labels,
        classes=classes or labels.classes,
        originals=None,
    )
    described = table._metadata.replace(**metadata)
    return copied(table, y=frozen(y), classes=classes, _domain=domain, _metadata=described)


def open_to(table: Table, y: Any) -> Table:
    """To be copied with the labels `y`: without what is known of its own labels alone."""
    about, values = table._metadata, set(np.ravel(y).tolist())
    is_alike = values in (set(np.ravel(table.y).tolist()), set(about.labels or ()))
    about = about.replace(
        regression=about.regression and is_alike,
        target=getattr(y, "name", about.target if is_alike else None),
        categorical=reading.is_categorical(y),
    )
    is_given = len(about.labels or ()) != table.classes  # the user's own number, or none
    is_as_many = about.recoded and len(values) == table.classes
    if is_given or (not about.implied and (is_alike or is_as_many)):
        return copied(table, _metadata=about)
    uncoded = about.replace(labels=None, recoded=False, implied=False)
    return copied(table, classes=None, _metadata=uncoded)


def in_time_order(table: Table, purpose: str) -> Table:
    """As if it had been built with `ordered=True`."""
    if table.ordered:
        return table
    times, windows, domain = _in_time(copied(table, replace=False), None, purpose)
    return copied(table, ordered=True, times=times, _windows=windows, _domain=domain)


def _in_time(table: Table, given: Any, purpose: str) -> tuple[Any, Windows, Domain]:
    used = table.groups is not None, table.stratify, table.replace
    if any(used):
        option = ("groups", "stratify=True", "replace=True")[used.index(True)]
        raise ValueError(
            f"{purpose} takes consecutive rows, which cannot be done with {option}. Give Table "
            f"ordered=True, and leave {option} out."
        )
    rows = row_count(table.x)
    times = reading.time_ranks(given, table._metadata.dates, rows)
    times, windows = jax.tree.map(
        frozen, (times, Windows(np.arange(rows) if times is None else times))
    )
    return times, windows, dataclasses.replace(table.domain, ordered=True)


def _without_dates(frame: Any, column: str) -> Any:
    """Dates that are written as numbers, such as years, stay a feature."""
    kept = [str(name) != column or kind.kind in "iuf" for name, kind in frame.dtypes.items()]
    return frame.loc[:, kept] if any(kept) else frame


def _places(part: Part, rows: int) -> Int[Array, " capacity"]:
    """Where a part lies in the shuffle of so many rows. Its padding may repeat the last place."""
    start = part.start + rows if sizes.least(part.start) < 0 else part.start
    if (end := sizes.least(start) + sizes.least(part.size)) > rows:
        raise ValueError(f"Cannot draw {end:,} distinct rows from a table of {rows:,}.")
    places = sizes.value(start) + lax.iota(jnp.int32, sizes.most(part.size))
    return jnp.minimum(places, rows - 1)


def _own_ids(table: Table, positions: Int[Array, " n"]) -> Int[Array, " n"]:
    return positions + first if (first := table._metadata.first_id) else positions


def _sampler(table: Table) -> Sampler | None:
    if not table.stratify:
        return None if table.groups is None else Sampler(table.groups, None, (), table.replace)
    if table.y is None or table.y.ndim > 1 or (table.y % 1).any():
        raise ValueError(
            "stratify=True keeps each class in every sample, so it needs one class per row in y: "
            "text or whole numbers. Leave it out for other labels."
        )
    held, labels = np.unique(table.y, return_inverse=True)
    own = table._metadata.labels
    names = [repr(own[int(each)]) if own else f"{each:g}" for each in held]
    return Sampler(table.groups, labels, names, table.replace)


def _source(table: Table) -> SourceTable | None:
    if table._metadata.first_id:  # its ids are not its positions
        return None
    return SourceTable.of(table, lambda: _in_order(table), distinct=not table.replace)


def _in_order(table: Table) -> Dataset:
    x, y, weights = widened(jax.tree.map(jnp.asarray, (table.x, table.y, table.weights)))
    ids, groups = lax.iota(jnp.int32, row_count(x)), jax.tree.map(jnp.asarray, table.groups)
    return Dataset(
        x, y, weights=weights, ids=_own_ids(table, ids), groups=groups, domain=table.domain
    )


def _encoded_frame(data: Any) -> Any:
    import pandas as pd

    index = data.lines if data.frame is None else data.frame.index
    return pd.DataFrame(data.x, index, list(data.feature_names))


def _labels(
    given: Any, classes: int | None, before: Metadata | None
) -> tuple[np.ndarray | None, int | None, dict[str, Any]]:
    """The labels, the number of classes if that is known, and the metadata's account of them."""
    coding: dict[str, Any] = {"labels": None, "recoded": False, "implied": False}
    if given is None:
        return None, classes, coding
    y, names = reading.read_labels(given)
    if names is not None:
        coding |= {"labels": names, "recoded": not isinstance(names[0], str | bytes)}
        return y, classes or max(2, len(names)), coding
    if classes is None:
        return y, None, coding
    if y.min() < 0 or y.max() >= classes or (y % 1).any():
        if (found := reading.as_codes(y, classes)) and len(found[1]) == classes:
            return found[0], classes, coding | {"labels": found[1], "recoded": True}
    elif before is not None and before.labels and y.max() < len(before.labels) <= classes:
        coding = {name: getattr(before, name) for name in coding}
        return y.astype(np.int32), classes, coding
    return y, classes, coding


def _spread(
    weights: Float[np.ndarray, " rows"] | None, groups: Int[np.ndarray, " rows"] | None
) -> float:
    totals = weights if groups is None else np.bincount(groups, weights)
    return 1.0 if totals is None else round(float(np.square(totals / totals.mean()).mean()), 3)


def _table_domain(
    x: PyTree, y: np.ndarray | None, classes: int | None, weights: np.ndarray | None
) -> Domain:
    domain = label_domain(y)
    if classes is not None and not (domain.whole_labels and domain.labels.high < classes):
        found = "there are none" if y is None else f"these are numbers in {domain.labels}"
        raise ValueError(
            f"With classes={classes} the labels must be whole numbers from 0 to {classes - 1}, "
            f"or take just {classes} values, but {found}."
        )
    return dataclasses.replace(
        domain if isinstance(x, Held) else feature_domain(x, domain),
        classes=classes or domain.classes,
        weights=None if weights is None else Range(float(weights.min()), float(weights.max())),
    )
