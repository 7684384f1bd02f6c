"""What changing one given row of a fixed table does, as a trial that the engine can run.

Trial i changes row i mod r, of the r rows asked about, with the randomness of repeat i div r.
"""

import dataclasses
import math
from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from jaxstab.core import random
from jaxstab.core.data import Dataset, Edits, average, flatten_rows, masses
from jaxstab.core.declarations import RowEdits
from jaxstab.core.distribution import Distribution
from jaxstab.core.domain import Range
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Scores
from jaxstab.core.measure import Measure, Quantity
from jaxstab.core.memo import copied
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.random import Role
from jaxstab.core.trial import Changes, Neighbour, Trial
from jaxstab.distributions.table.table import Table, all_rows
from jaxstab.engine.plan import Recipe
from jaxstab.measures.probing import change_ranges

FINGERPRINT = "fingerprint"


class RowEffects(Measure):
    """The effects of changing `trial.row`.

    Attributes:
        perturbation: What is done to the row.
        rows: The positions to ask about.
        probes: Where to compare the fits; None for all the table's other rows.
        replacements: Where a replacement comes from; None for any other row of the table.
        prepared: The learner's own quick way to the effect of an edit, if it has one.
        last: Whether both fits have the row at the end of the table. A learner that draws rows by
            their positions would otherwise draw anew among all those that move up.
    """

    perturbation: Perturbation
    rows: Int[Array, " r"]
    probes: Dataset | None
    replacements: Distribution | None
    prepared: RowEdits | None
    last: bool = eqx.field(default=False, static=True)

    def quantities(self, experiment: Experiment) -> dict[str, Quantity]:
        ranges = change_ranges(experiment)
        where = "at the other rows" if self.probes is None else "at the probes"
        moved = Quantity(f"mean change of the prediction {where}", range=ranges["prediction"])
        described = {"prediction_change": moved}
        if "loss" in ranges:
            signed = Range(-ranges["loss"].high, ranges["loss"].high)
            described["risk_change"] = Quantity(
                f"rise of the mean loss {where}; below 0, the row pulls against them", range=signed
            )
            described["own_loss_change"] = Quantity(
                f"rise of the loss at the {experiment.domain.unit} itself", range=signed
            )
        differs = Quantity("a number that differs between two unchanged fits that differ")
        return described | {FINGERPRINT: differs}

    def __call__(self, trial: Trial) -> dict[str, Array]:
        assert isinstance(trial, RowTrial)
        table, edits = trial.sample, self._edits(trial)
        probes = table if self.probes is None else self.probes.within(table.domain)
        leaving = table.take(edits.rows)
        places, last = probes.join(leaving), len(probes)
        before, after = self._scores(trial, edits, places)
        changes, shares = Changes.between(before, after, places), masses(probes)
        if self.probes is None:
            shares = shares.at[edits.rows].set(0)
        shares /= shares.sum()
        values = {"prediction_change": (shares * changes.prediction[:last]).sum()}
        if trial.experiment.has_loss:
            grouped = table.domain.grouped
            if grouped and table.domain.weights is not None:  # if all are 0, its rows count alike
                real = True if leaving.present is None else leaving.present
                own = jnp.where(leaving.weights.any(), leaving.weights, real)  # type: ignore[arg-type,union-attr]
                leaving = dataclasses.replace(leaving, weights=own)
            values["risk_change"] = (shares * changes.loss[:last]).sum()
            values["own_loss_change"] = (
                average(changes.loss[last:], leaving) if grouped else changes.loss[-1]
            )
        unchanged = flatten_rows(before.prediction[:last])
        weights = 1 + lax.iota(jnp.float32, unchanged.size) * math.pi % 1
        return values | {FINGERPRINT: (jnp.abs(unchanged.ravel()) * weights).mean()}

    def _scores(self, trial: "RowTrial", edits: Edits, places: Dataset) -> tuple[Scores, Scores]:
        experiment, key = trial.experiment, trial.algorithm_key
        table = trial.sample
        if self.last:
            table, edits = edits.moved_last(table)
        if self.prepared is None:
            pair = experiment.learner.fit_pair(key, table, edits)
            return Neighbour(experiment, table, edits, pair).contrast(places)
        fit = trial.train(table, key)
        before, after = self.prepared.outputs(table, edits, places)
        return fit.scores(places, before), fit.scores(places, after)

    def _edits(self, trial: "RowTrial") -> Edits:
        table, row = trial.sample, trial.row[None]
        if table.domain.grouped:
            return self._group_edits(trial)

        def fresh() -> Dataset:
            key = trial.key(Role.REPLACEMENTS)
            if self.replacements is None:
                other = random.integers(key, (1,), len(table) - 1)
                return table.take(other + (other >= row))
            drawn = self.replacements.sample(key, 1)
            x, y = jax.tree.map(
                lambda new, old: new.astype(old.dtype), (drawn.x, drawn.y), (table.x, table.y)
            )
            weights = None if table.weights is None else drawn.weights
            return Dataset(x, y, weights=weights, domain=table.domain)

        return dataclasses.replace(self._of_only_row(trial, table.take(row), fresh), rows=row)

    def _of_only_row(self, trial: Trial, alone: Dataset, fresh: Callable[[], Dataset]) -> Edits:
        """Its index is given, since to draw it would make an exact result seem random."""
        return copied(self.perturbation, index=0).edits(trial.key(Role.PERTURBATION), alone, fresh)

    def _group_edits(self, trial: "RowTrial") -> Edits:
        table, group = trial.experiment.distribution, trial.row[None]
        assert isinstance(table, Table)
        sampler = table._sampler
        assert sampler is not None
        count, domain = len(sampler.groups), trial.sample.domain

        def fresh() -> Dataset:
            other = random.integers(trial.key(Role.REPLACEMENTS), (1,), count - 1)
            return sampler.blocks(table._take, other + (other >= group)).within(domain)

        alone = sampler.blocks(table._take, group).within(domain)
        edits = self._of_only_row(trial, alone, fresh)
        return sampler.by_row(edits, alone, lax.iota(jnp.int32, count), group, len(trial.sample))


class RowTrial(Trial):
    """A trial whose sample is the whole table, in order, and which asks about one row."""

    def __init__(
        self, experiment: Experiment, key: PRNGKeyArray, change: Perturbation, row: Int[Array, ""]
    ) -> None:
        super().__init__(experiment, key, change)
        self.row = row

    @property
    def sample(self) -> Dataset:
        table = self.experiment.distribution
        assert isinstance(table, Table)
        if (sampler := table._sampler) is None:
            return all_rows(table).within(self.experiment.domain)
        every = lax.iota(jnp.int32, len(sampler.groups))
        return sampler.rows(table._take, every).within(self.experiment.domain)


class RowRecipe(Recipe):
    """The recipe of one `RowEffects`."""

    @property
    def changes_rows(self) -> bool:
        return True

    def trial(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> RowTrial:
        (effects,) = self.measures
        assert isinstance(effects, RowEffects)
        repeat, position = jnp.divmod(index, jnp.uint32(len(effects.rows)))
        key, row = random.trial_key(seed, repeat), jnp.asarray(effects.rows)[position]
        return RowTrial(self.experiment, key, effects.perturbation, row)
