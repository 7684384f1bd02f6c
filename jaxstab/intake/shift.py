"""Test rows from another distribution or table than the one that an experiment trains on."""

import dataclasses
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Int, PRNGKeyArray

from jaxstab.core import random, sizes, trees
from jaxstab.core.data import Sample, only, row_count
from jaxstab.core.distribution import Distribution, Part, RiskFormula
from jaxstab.core.domain import Domain
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.memo import copied
from jaxstab.core.random import Role
from jaxstab.core.trial import Trial
from jaxstab.distributions.table.table import Table, all_rows
from jaxstab.hosted.contents import Held
from jaxstab.intake import rows as intake
from jaxstab.intake.choices import in_place
from jaxstab.intake.precision import rounded_column
from jaxstab.notes import Note
from jaxstab.tracing import in_float32

_NAME = "rows of on="


def as_distribution(on: Any) -> Distribution:
    if isinstance(on, str | dict) or np.isscalar(on):
        raise ValueError(f"on must be a distribution, a table, (x, y) or a frame, not {on!r}.")
    return on if isinstance(on, Distribution) else intake.as_table(on, "on", new=True)


class Shifted(Distribution):
    """The other rows, in the form of one experiment's own.

    Attributes:
        both: The training domain, widened to hold these rows as well.
        units: If some of them are rows of the training table, each training row's unit.
        twins: Then, the unit that each of them belongs to, or else one that no training row has.
    """

    rows: Distribution
    both: Domain = eqx.field(static=True, repr=False, metadata={"named": False})
    units: Int[np.ndarray, " training"] | None = None
    twins: Int[np.ndarray, " rows"] | None = None

    @classmethod
    def of(cls, experiment: Experiment, other: Distribution) -> "Shifted":
        own, classes = experiment.distribution, experiment.domain.classes
        if isinstance(other, Table):
            other = intake.with_target(own, other, _NAME)
        if isinstance(own, Table):
            own, other = intake.with_new_rows(own, other, _NAME, classes)
            both = own.domain
        else:
            other = in_place(other, "jax") if isinstance(other, Table) else other
            both = intake.domain_of_both(own, _NAME, other, classes)
        found = cls(other, both, *_shared(own, other))
        found.beside(experiment).require_trainable(experiment.n)  # as Query needs bits
        return found

    def sample(self, key: PRNGKeyArray, n: int) -> Sample:
        return self.rows.sample(key, n)

    @property
    def domain(self) -> Domain:
        return self.both

    @property
    def count(self) -> int | None:
        """The number of rows, if they are a table's."""
        return row_count(self.rows.x) if isinstance(self.rows, Table) else None

    @property
    def _takes_padding(self) -> bool:
        return self.count is not None or sizes.takes_padding(self.rows)

    def beside(self, experiment: Experiment) -> Experiment:
        """The experiment with the ranges that hold here. It draws nothing."""
        return copied(experiment, distribution=self)

    def exact_risk(self, experiment: Experiment) -> RiskFormula | None:
        """A formula may take it that the model was fitted to labels like its own."""
        ours, theirs = experiment.domain, self.rows.domain
        if self.count or not self.both.labels.within(theirs.labels):
            return None
        is_alike = ours.classes == theirs.classes
        return self.rows.risk_formula(experiment.learner, experiment.loss) if is_alike else None

    def fitted(self, trial: Trial) -> tuple[Fit, Sample]:
        """The fit on S, able to predict these rows, and S to take means over."""
        if self.both.originals is None:
            return trial.fit, trial.scored_sample
        # A model on the host stands for its rows, among which the new ones must be found.
        domain, x = self.beside(trial.experiment).domain, getattr(self.rows, "x", None)

        def among_both(rows: Sample) -> Sample:
            if isinstance(x, Held):
                rows = dataclasses.replace(rows.dense(), x=Held(rows.ids, x.contents))  # type: ignore[arg-type]
            return rows.within(domain)

        fit = trial.train(among_both(trial.sample), trial.algorithm_key)
        return fit, among_both(trial.scored_sample)

    def test_rows(self, trial: Trial, size: int) -> Sample:
        other, count = self.rows, self.count
        facts = {"weights": other.domain.weights, "stratified": False, "padded": False}
        domain = dataclasses.replace(self.beside(trial.experiment).domain, **facts)  # type: ignore[arg-type]
        if not isinstance(other, Table):
            part = Part(Role.TEST, size, -size, trial.experiment.n)
            return trees.widened(other._dealer(trial._key)(part)).within(domain)
        at = lax.iota(jnp.int32, size)
        at = at if size == count else random.shuffled(trial.key(Role.TEST), count, at)  # type: ignore[arg-type]
        rows = all_rows(other) if size == count else other._take(at)
        if self.units is not None:
            units, twins = jnp.asarray(self.units), jnp.asarray(self.twins)
            trained = jnp.zeros(len(units) + 1, bool).at[units[trial.sample.ids]].set(True)
            rows = only(rows, ~trained[twins[at]])
        return rows.within(domain)

    def notes_for(self, experiment: Experiment) -> list[Note]:
        other, found = self.rows, []
        if not isinstance(other, Table):
            return [*other.notes]
        if self.twins is not None:
            shared = np.count_nonzero(self.twins < len(self.units))  # type: ignore[arg-type]
            text = f"{shared:,} of the {self.count:,} {_NAME} are in the training table too."
            unit = experiment.domain.unit
            found.append(Note(f"{text} A trial leaves out each {unit} that it has trained on."))
        if in_float32(experiment.dtype) and (lost := rounded_column(other)):
            text = f"In the {_NAME}: {lost} Leave dtype out, to compute in float64."
            found.append(Note(text, UserWarning))
        text = (
            f"Intervals cover the chance in training. They do not cover how the {self.count:,} "
            f"{_NAME} differ from others like them, which is often far more."
        )
        return [*found, Note(text)]

    def _further_settings(self) -> dict[str, Any]:
        originals = self.both.originals
        return {} if originals is None else {"rows as given": originals.digest}


def _shared(table: Distribution, other: Distribution) -> tuple[Any, Any]:
    """`units` and `twins`, as when the other rows are one hospital's among all the table's."""
    if not (isinstance(table, Table) and isinstance(other, Table)) or table.replace:
        return None, None
    features = [intake.row_keys(each, dtype=np.float32) for each in (table, other)]
    found = _matches(*features)
    if table.y is not None and other.y is not None:  # which tell apart rows with equal features
        whole = _matches(*(intake.row_keys(e, e.y, dtype=np.float32) for e in (table, other)))
        found = np.where(whole < 0, found, whole)
    if (found < 0).all():
        return None, None
    units = np.arange(len(features[0])) if table.groups is None else table.groups
    twins = np.where(found < 0, len(units), units[found])
    return units.astype(np.int32), twins.astype(np.int32)


def _matches(ours: np.ndarray, theirs: np.ndarray) -> Int[np.ndarray, " theirs"]:
    """For each of their keys a place among ours, or −1. All are −1 if chance explains the rest."""
    import pandas as pd

    order, counts = np.argsort(ours, kind="stable"), np.unique(ours, return_counts=True)[1]
    first = np.searchsorted(ours[order], theirs)
    copies = np.searchsorted(ours[order], theirs, "right") - first
    once, twice = (np.count_nonzero(counts == each) for each in (1, 2))
    # By Good–Turing a new row is unseen with chance once/N, and seen once with chance 2·twice/N.
    are_many = np.mean(copies > 0) > 2 * (1 - once / len(ours))
    unseen_expected = np.count_nonzero(copies == 1) * once / (2 * twice + 2)
    if not (are_many or (copies.all() and unseen_expected > 7)):
        return np.full(len(theirs), -1)
    turn = pd.Series(theirs).groupby(theirs).cumcount().to_numpy()  # each copy has its own twin
    return np.where(copies, order[(first + turn % copies.clip(1)) % len(ours)], -1)
