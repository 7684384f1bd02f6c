"""A checked description of a run: what one trial computes, and how to read it."""

import collections
import dataclasses
import functools
import math
import re
from collections.abc import Iterable, Mapping

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from jaxstab import checks, startup
from jaxstab.core import random, sizes
from jaxstab.core.distribution import Reordered
from jaxstab.core.domain import UNIT
from jaxstab.core.experiment import MOST_ROWS, Experiment
from jaxstab.core.measure import Masked, Measure, Quantity, as_measures
from jaxstab.core.memo import copied
from jaxstab.core.mixing import mixes_rows_on
from jaxstab.core.overrides import has_users_class
from jaxstab.core.trees import as_float, bounded
from jaxstab.core.trial import Trial
from jaxstab.core.user_code import explaining_tracers
from jaxstab.engine.task import Task
from jaxstab.identity.computation import cache_key
from jaxstab.intake.padding import learners_in, require_padding_skipped
from jaxstab.notes import Note, distinct
from jaxstab.perturbations import ReplaceOne
from jaxstab.stats.summary import UNDEFINED
from jaxstab.tracing import Scope, in_float32

_FEWEST_STEPS = 8  # of float32, in the widest effect that one of n labels can have on their mean


class Recipe(Task):
    """All that a trial depends on, apart from the seed and its index. This is what is traced."""

    measures: tuple[Measure, ...]
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = eqx.field(static=True)

    def trial(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Trial:
        wanted = [change for measure in self.measures for change in measure.perturbations]
        key = random.trial_key(seed, index)
        return Trial(self.experiment, key, [*wanted, ReplaceOne()][0], self.measures)

    def notes(self) -> list[Note]:
        found = super().notes()
        if self.changes_rows and (lost := one_row_unresolved(self.experiment)):
            found.append(Note(f"{lost} Leave dtype out, to compute in float64.", UserWarning))
        return found + [each for m in self.measures for each in m.notes(self.experiment)]

    @property
    def changes_rows(self) -> bool:
        return any(measure.perturbations for measure in self.measures)

    def values(
        self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]
    ) -> Float[Array, " columns"]:
        """One trial's numbers, with the marks of `stats.summary` for those that it lacks."""
        trial = self.trial(seed, index)
        for measure in self.measures:
            for perturbation in measure.perturbations:
                trial.neighbour(perturbation)
        values: dict[str, Array] = {}
        for measure in self.measures:
            with explaining_tracers(f"{type(measure).__name__}, or code that it calls,"):
                values |= _marked(measure, measure(trial))
        if (declared := self.experiment.learner.declaration).events:
            events = declared.diagnose(trial.model)
            values |= {name: trial.fit.guard(happened) for name, happened in events.items()}
        returned = {name: value.shape for name, value in values.items()}
        if returned.keys() != dict(self.shapes).keys():
            raise ValueError(
                f"The measures' `quantities` name {[*dict(self.shapes)]}, but one trial returns "
                f"{[*returned]}. Use the same names in both."
            )
        if returned != dict(self.shapes):
            raise ValueError(
                f"The measures describe quantities of shapes {dict(self.shapes)}, "
                f"but one trial returns {returned}. Describe each as Quantity(…, shape=…)."
            )
        return jnp.concatenate([values[name].ravel() for name, _ in self.shapes])


class SharedRecipe(Recipe):
    """A recipe that is only traced, for a program that serves other sizes or tables too.

    Its experiment holds the capacity of n. Within a trial, that is `n` itself.
    """

    n: sizes.Count

    def trial(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Trial:
        sized = copied(self, experiment=copied(self.experiment, n=self.n))
        return Recipe.trial(sized, seed, index)

    def notes(self) -> list[Note]:
        """Those of the exact recipe hold."""
        return []


@dataclasses.dataclass(frozen=True)
class Plan:
    """A run before it is compiled. Building one raises every mistake that needs no tracing.

    Attributes:
        experiment: The experiment as the user gave it.
        recipe: What a trial computes: the same, with any shortcut in place.
        described: What the measures yield.
        quantities: The same, with each entry of an array by itself.
        events: What the learner reports about its fit on S.
        shortcuts: The names of the shortcuts in the recipe.
        names: Of each measure's quantities.
    """

    experiment: Experiment
    recipe: Recipe
    described: dict[str, Quantity]
    quantities: dict[str, Quantity]
    events: dict[str, Quantity]
    shortcuts: tuple[str, ...]
    names: list[list[str]]

    @classmethod
    def of(
        cls, experiment: Experiment, measures: Measure | Iterable[Measure], shortcuts: bool = True
    ) -> "Plan":
        checks.instance(
            "experiment", experiment, Experiment, "Experiment(learner, distribution, n)"
        )
        startup.require_jax()
        require_padding_skipped(experiment)
        listed, described, yielded = as_measures(measures), [], []
        for measure in listed:
            checks.instance("Each measure", measure, Measure, "jaxstab.measures.Gap()")
        if has_users_class(listed):
            experiment.require_columns_in_place("your measure or perturbation may pick")
        listed = tuple(measure._sized_for(experiment) for measure in listed)
        if experiment.may_widen and (why := _unresolved_by(listed, experiment)):
            experiment = experiment.in_float64(why)
        for measure in listed:
            quantities = _in_units(measure, experiment)
            described += [(measure.prefix + name, each) for name, each in quantities.items()]
            yielded.append([measure.prefix + name for name in quantities])
        learner = experiment.learner.declaration
        events = {
            name: Quantity(text, "probability", UNIT) for name, text in learner.events.items()
        }
        shapes = tuple((name, each.shape) for name, each in (*described, *events.items()))
        for name, count in collections.Counter(name for name, _ in shapes).items():
            if count > 1:
                raise ValueError(
                    f"Two measures yield {name!r}. Drop one, or give it a prefix, as in "
                    'Stability(perturbation=RemoveOne(), prefix="removal_").'
                )
        drawn, names = experiment, []
        if checks.flag("shortcuts", shortcuts) and learner.statistic is not None:
            shortcut = experiment.distribution.shortcut(learner.statistic, experiment.n)
            if shortcut is not None:
                drawn = dataclasses.replace(experiment, distribution=shortcut.distribution)
                names.append(shortcut.name)
        scalars = {column: each for name, each in described for column in each.columns(name)}
        return cls(
            experiment,
            Recipe(drawn, listed, shapes),
            dict(described),
            scalars,
            events,
            tuple(names),
            yielded,
        )

    def task(self, trials: float = math.inf) -> Recipe:
        """The recipe's trials, in a form whose program serves other sizes and tables too.

        Args:
            trials: How many will run, if other sizes are to follow. Sizes are then padded as far as
                costs less than compiling, and otherwise only where that costs nothing.
        """
        exact, measures = self.recipe.experiment, self.recipe.measures
        experiment = exact
        n: sizes.Count = exact.n
        if all(map(sizes.takes_padding, measures)):
            learner, n = sizes.with_capacities(exact.learner, _capacities(self.recipe, trials))
            if learner is not exact.learner or isinstance(n, sizes.Size):
                experiment = copied(exact, learner=learner, n=sizes.most(n))
        if not has_users_class(measures):
            experiment = experiment.for_any_table()
        if experiment is exact:
            return self.recipe
        return SharedRecipe(experiment, measures, self.recipe.shapes, n)

    @property
    def columns(self) -> list[str]:
        """The name of each number that a trial gives."""
        return [*self.quantities, *self.events]

    @functools.cached_property
    def arrays(self) -> dict[str, list[str]]:
        """The columns of each quantity that has a shape."""
        return {name: each.columns(name) for name, each in self.described.items() if each.shape}

    @property
    def entries(self) -> list[str]:
        return [column for columns in self.arrays.values() for column in columns]

    def notes(self) -> list[Note]:
        """What a reader of any result of this plan must know."""
        experiment, declared = self.experiment, self.experiment.learner.declaration
        found = [*self.recipe.notes(), *(each.caveat for each in self.described.values())]
        if declared.predicts and not declared.gives_scores:
            found.append(experiment.loss.without_scores)
        return distinct([*found, *experiment.distribution.notes])

    def in_float64(self, why: str) -> "Plan":
        """The same trials in float64, with a sentence on what float32 would lose."""
        recipe = dataclasses.replace(self.recipe, experiment=self.recipe.experiment.in_float64(why))
        return dataclasses.replace(self, experiment=self.experiment.in_float64(why), recipe=recipe)

    def replay(self, seed: int, index: int) -> Trial:
        index = checks.whole_number("trial", index, least=0, most=random.MOST_TRIALS - 1)
        with Scope(self.experiment.dtype, cache_key(self.recipe).code).entered():
            return self.recipe.trial(jnp.asarray(random.seed_words(seed)), jnp.uint32(index))


def _capacities(recipe: Recipe, trials: float) -> sizes.Capacities:
    distribution, measures = recipe.experiment.distribution, recipe.measures
    parts = [distribution, *(change for each in measures for change in each.perturbations)]
    limit = (distribution.capacity or MOST_ROWS) if all(map(sizes.takes_padding, parts)) else 0
    y, classes = getattr(distribution, "y", None), recipe.experiment.domain.classes
    trained_on = [each.declaration.training_loss for each in learners_in(recipe.experiment.learner)]
    losses = filter(None, [recipe.experiment.loss, *trained_on])
    if any(mixes_rows_on(loss, y, classes) for loss in losses):
        limit = 0
    (table, width), watched = distribution._shape, any(each._reads_steps for each in measures)
    reads_rows = recipe.changes_rows or recipe.experiment.learner.declaration.predicts
    counted = isinstance(distribution, Reordered) and distribution._counts and not reads_rows
    return sizes.Capacities(recipe.experiment.n, trials, width, table, limit, watched, counted)


def _unresolved_by(measures: tuple[Measure, ...], experiment: Experiment) -> str | None:
    """Why these measures need float64. A note of theirs that it would answer is a reason."""
    if any(each.perturbations for each in measures) and (why := one_row_unresolved(experiment)):
        return why
    for measure in measures:
        why, found = f"float32 cannot resolve {type(measure).__name__}.", measure.notes(experiment)
        if found and len(measure.notes(experiment.in_float64(why))) < len(found):
            return why
    return None


def one_row_unresolved(experiment: Experiment) -> str | None:
    """A sentence, if the labels show that float32 cannot resolve the effect of changing a row."""
    (low, high), n = experiment.domain.labels, experiment.n
    if not in_float32(experiment.dtype) or experiment.domain.classes:
        return None
    if not 0 < high - low < max(abs(low), abs(high)) / 4:  # far from 0, for their spread
        return None
    if (high - low) / n > _FEWEST_STEPS * np.spacing(np.float32(max(-low, high))):
        return None
    return (
        f"The labels vary by only {high - low:.3g} around {low:.6g}, so float32 cannot resolve the "
        "effect of one row."
    )


def _in_units(measure: Measure, experiment: Experiment) -> dict[str, Quantity]:
    """A perturbation speaks of rows, though it acts on whole groups if there are any."""
    quantities = measure.quantities(experiment)
    for clause in map(str, measure.perturbations if experiment.domain.grouped else ()):
        worded = re.sub(r"\brow(s?)\b", r"group\1", clause)
        quantities = {
            name: dataclasses.replace(each, meaning=each.meaning.replace(clause, worded))
            for name, each in quantities.items()
        }
    return quantities


def _marked(measure: Measure, returned: Mapping[str, Array | Masked]) -> dict[str, Array]:
    """An entry of an array fails by itself. A scalar fails all that its measure yields."""
    values, masks = {}, {}
    for name, each in returned.items():
        if isinstance(each, Masked):
            masks[name] = _mask(name, each)
            values[name] = jnp.where(masks[name], as_float(each.value), 0)
        else:
            values[name] = as_float(each)
    sound = bounded([value for value in values.values() if not value.ndim], jnp.inf)
    marked = {}
    for name, value in values.items():
        finished = sound & jnp.isfinite(value) if value.ndim else sound
        defined = jnp.where(masks[name], value, UNDEFINED) if name in masks else value
        marked[measure.prefix + name] = jnp.where(finished, defined, jnp.nan)
    return marked


def _mask(name: str, masked: Masked) -> Array:
    try:
        return jnp.broadcast_to(jnp.asarray(masked.valid, bool), jnp.shape(masked.value))
    except ValueError:
        raise ValueError(
            f"The mask of {name} has shape {jnp.shape(masked.valid)}, and its value has "
            f"{jnp.shape(masked.value)}. Give both one shape."
        ) from None
