"""One trial: its samples and its fits, each made on first use and then shared."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab.core import random, sizes, trees
from jaxstab.core.data import Dataset, Edits, Sample, flatten_rows
from jaxstab.core.distribution import Part
from jaxstab.core.experiment import Experiment, scope_of
from jaxstab.core.fit import Fit, Scores
from jaxstab.core.learner import Pair, SteppingLearner, Watch
from jaxstab.core.loss import counted_tokens, decided, per_row
from jaxstab.core.model import Model
from jaxstab.core.overrides import outdated
from jaxstab.core.perturbation import Perturbation
from jaxstab.core.random import Role
from jaxstab.identity.computation import cache_key
from jaxstab.kernels.fusion import stored
from jaxstab.tracing import scoped

REDRAWS = (
    "With one row less this learner draws otherwise, as one that shuffles its rows does, so "
    "RemoveOne() would report the noise of its seed. Use ReplaceOne(), which keeps every draw."
)


class Watcher(Protocol):
    """A measure, as far as it follows a training."""

    @property
    def perturbations(self) -> tuple[Perturbation, ...]: ...
    def watch(self, trial: "Trial") -> Watch | None: ...


class Trial:
    """The samples S (which is also S₁), S′ and S₂ of one trial, and the models fitted on them.

    A measure receives a trial while the run is traced, so what it never asks for is never
    computed. `jaxstab.replay` gives the same object with concrete arrays.

    Args:
        experiment: What to draw and fit.
        key: The trial's key, from which each role's key is folded.
        perturbation: The one that `neighbour()` applies by default.
        watchers: The measures that will ask for `readings`, so that one training serves them all.

    Attributes:
        experiment: What is drawn and fitted.

    Examples:
        >>> experiment = js.Experiment(js.learners.Mean(), js.distributions.RandomBits(1), n=8)
        >>> trial = js.replay(experiment, 0)
        >>> float(trial.model) == sum(trial.sample.y.tolist()) / 8
        True
        >>> abs(float(trial.neighbour().model) - float(trial.model)) <= 1 / 8
        True
    """

    def __init__(
        self,
        experiment: Experiment,
        key: PRNGKeyArray,
        perturbation: Perturbation,
        watchers: Sequence[Watcher] = (),
    ) -> None:
        self.experiment = experiment
        self._key = key
        self._scope = scope_of(experiment)
        self._perturbation = perturbation
        self._parts: dict[tuple, Sample] = {}
        self._neighbours: list[tuple[Perturbation, Neighbour]] = []
        self._watchers = list(watchers)
        self._readings: list[tuple[Watcher, PyTree]] = []

    @property
    def sample(self) -> Sample:
        """S, the training sample."""
        return self._deal(Part(Role.SAMPLE, self.experiment.n, 0))

    @property
    def scored_sample(self) -> Sample:
        """S, to take means over. If it is stratified, each class weighs as much as in the table."""
        return self._in_proportion(Part(Role.SAMPLE, self.experiment.n, 0))

    @property
    def replica_sample(self) -> Sample:
        """S₂, a second training sample that is independent of S."""
        n = self.experiment.n
        self.experiment.require_rows(2 * n, "A second sample")
        return self._deal(Part(Role.REPLICA, n, n))

    @functools.cached_property
    def algorithm_key(self) -> PRNGKeyArray:
        """The learner's randomness, which all fits of this trial share."""
        return self.key(Role.ALGORITHM)

    @functools.cached_property
    def fit(self) -> Fit:
        """The fit on S."""
        for perturbation, neighbour in self._neighbours:
            if not self._removes_last(perturbation):
                return neighbour.before
        if watches := self._watches(self._watchers, None):
            pair = self._watched(self.sample, None, watches)
            return Fit(self.experiment, pair.before, self.sample)
        return self.train(self.sample, self.algorithm_key)

    @functools.cached_property
    def replica_fit(self) -> Fit:
        """The fit on S₂."""
        return self.train(self.replica_sample, self.algorithm_key)

    @functools.cached_property
    def reseeded_fit(self) -> Fit:
        """A second fit on S, with other randomness."""
        return self.train(self.sample, self.key(Role.RESEED))

    @property
    def model(self) -> Model:
        """The model fitted on S."""
        return self.fit.model

    @property
    def replica_model(self) -> Model:
        """The model fitted on S₂, with the same randomness."""
        return self.replica_fit.model

    def neighbour(self, perturbation: Perturbation | None = None) -> "Neighbour":
        """S′ under `perturbation`, with the fits on both S and S′.

        Args:
            perturbation: How the sample changes. By default the trial's own.

        Returns:
            An object with the `edits`, the `sample` S′, its `model`, the fits `before` and `after`,
            and `changes(rows)`.
        """
        perturbation = perturbation or self._perturbation
        for known, neighbour in self._neighbours:
            if _same(known, perturbation):
                return neighbour
        neighbour = self._perturb(perturbation, self._watchers)
        self._neighbours.append((perturbation, neighbour))
        return neighbour

    def readings(self, watcher: Watcher) -> PyTree:
        """What this measure's `watch` read along the training, with a first axis for its steps.

        Args:
            watcher: The measure.

        Returns:
            What its `read` returns, stacked over the steps that were read.
        """
        perturbation = next(iter(watcher.perturbations), None)
        self._watchers += [] if any(each is watcher for each in self._watchers) else [watcher]
        _ = self.fit if perturbation is None else self.neighbour(perturbation)
        # One that asks only after the training was made needs another.
        if not self._has_read(watcher):
            if perturbation is None:
                self._watched(self.sample, None, self._watches([watcher], None))
            else:
                self._perturb(perturbation, [watcher])
        return next(reading for each, reading in self._readings if each is watcher)

    def test_rows(self, wanted: int) -> Sample:
        """Rows that are not in S. A table gives all it has left, if that is fewer.

        Args:
            wanted: How many rows.

        Returns:
            The rows, which are the same at each call with this number.
        """
        size = self.experiment.spare_rows(wanted, self.experiment.n)
        return self._in_proportion(Part(Role.TEST, size, -size, self.experiment.n, 1))

    def probes(self, wanted: int, *, samples: int = 1, replacements: int = 0) -> Sample:
        """Rows outside the first `samples` training samples and the rows that replace theirs.

        Args:
            wanted: How many rows. A table gives all it has left, if that is fewer.
            samples: 1 to avoid S, or 2 to avoid S₂ as well.
            replacements: How many fresh rows a perturbation draws.

        Returns:
            The rows, which are the same at each call with these arguments.
        """
        n = self.experiment.n
        size = self.experiment.spare_rows(wanted, samples * n + replacements)
        return self._deal(Part(Role.PROBES, size, -size - replacements, n, samples))

    def key(self, role: Role) -> PRNGKeyArray:
        """This trial's key for one purpose.

        Args:
            role: The purpose. Different roles have independent keys.

        Returns:
            A JAX key.
        """
        return random.role_key(self._key, role)

    @scoped
    def train(self, sample: Sample, key: PRNGKeyArray) -> Fit:
        """A further fit, which is shared with no other measure.

        Args:
            sample: The rows to train on.
            key: The learner's randomness, such as `algorithm_key`.

        Returns:
            The fit, with its `model`, `predictions(rows)` and `risk(rows)`.
        """
        return Fit(self.experiment, self.experiment.learner.fit(key, sample), sample)

    @scoped
    def _in_proportion(self, part: Part) -> Sample:
        return self.experiment.distribution.in_proportion(self._deal(part), part)

    @scoped
    def _deal(self, part: Part) -> Sample:
        known_as = part.role, part.samples, sizes.formula(part.size), sizes.formula(part.start)
        if known_as not in self._parts:
            rows = trees.widened(self._dealer(part))
            self._parts[known_as] = rows.within(self.experiment.domain)
        return self._parts[known_as]

    @functools.cached_property
    def _dealer(self) -> Callable[[Part], Sample]:
        return self.experiment.distribution._dealer(self._key)

    @scoped
    def _perturb(self, perturbation: Perturbation, watchers: Sequence[Watcher]) -> "Neighbour":
        sample, edits = self._edited(perturbation)
        if watches := self._watches(watchers, perturbation):
            pair = self._watched(sample, edits, watches)
        else:
            given = (
                edits.moved_last(sample) if self._removes_last(perturbation) else (sample, edits)
            )
            pair = self.experiment.learner.fit_pair(self.algorithm_key, *given)
        return Neighbour(self.experiment, sample, edits, pair)

    def _edited(self, perturbation: Perturbation) -> tuple[Sample, Edits]:
        size, n = perturbation.fresh_rows, self.experiment.n
        return self.experiment.distribution.perturbed(
            self._key,
            perturbation,
            self.sample,
            n,
            lambda: self._deal(Part(Role.REPLACEMENTS, size, -size, n, 1)).dense(),
        )

    @scoped
    def _removes_last(self, perturbation: Perturbation) -> bool:
        return stands_last(self.experiment, perturbation, self.sample)

    def _has_read(self, watcher: Watcher) -> bool:
        return any(each is watcher for each, _ in self._readings)

    @scoped
    def _watches(
        self, watchers: Sequence[Watcher], perturbation: Perturbation | None
    ) -> list[tuple[Watcher, Watch]]:
        """Those that still wait, and that a training of S and of this neighbour can serve."""
        found = []
        for watcher in watchers:
            if self._has_read(watcher) or (watch := watcher.watch(self)) is None:
                continue
            wanted = watcher.perturbations[:1]
            if not wanted or (perturbation and _same(wanted[0], perturbation)):
                found.append((watcher, watch))
        return found

    @scoped
    def _watched(
        self, sample: Sample, edits: Edits | None, watches: Sequence[tuple[Watcher, Watch]]
    ) -> Pair:
        learner, reads = self.experiment.learner, [watch for _, watch in watches]
        if not isinstance(learner, SteppingLearner):
            raise ValueError(
                f"{type(learner).__name__} has no steps for a measure to watch. Use GD or SGD."
            )
        pair, readings = learner.fit_watched(self.algorithm_key, sample, edits, reads)
        for (watcher, _), reading in zip(watches, readings, strict=True):
            self._readings.append((watcher, reading))
        return pair


def stands_last(experiment: Experiment, perturbation: Perturbation, rows: Sample) -> bool:
    """Whether the rows that leave must stand last, so that the others keep their draws.

    Raises `ValueError` if those change all the same.
    """
    draws = experiment.learner.declaration.draws_by_position
    if draws is None or not perturbation._resizes(experiment.domain):
        return False
    try:
        return draws(rows.dense())
    except ValueError:
        if perturbation.removed_rows and not experiment.domain.padded:
            raise
    raise ValueError(
        "With a group of another size this learner draws otherwise, as one that shuffles its rows "
        "does, so the effect of one group would be the noise of its seed. Turn its shuffling off, "
        "give every group as many rows, or measure SampleChange() and SeedChange()."
    )


def _same(first: Perturbation, second: Perturbation) -> bool:
    """Traced numbers cannot be compared, so the two must hold the very same ones."""
    if cache_key(first).digest != cache_key(second).digest:
        return first is second
    return all(map(operator.is_, jax.tree.leaves(first), jax.tree.leaves(second)))


class Changes(NamedTuple):
    """How two fits differ at each of n rows. They are NaN where either has failed.

    Tokens that the loss takes for padding count in none.

    Attributes:
        prediction: How far the prediction moved. A vector moves as far as its largest entry.
        loss: The second fit's loss, less the first's.
        decision: For class labels, the share of the row's decisions that flipped.
    """

    prediction: Float[Array, " n"]
    loss: Float[Array, " n"]
    decision: Float[Array, " n"] | None

    @classmethod
    def between(cls, before: Scores, after: Scores, rows: Sample) -> "Changes":
        # Fused into a difference, a product would round on one side only, and equal fits differ.
        before, after = jax.tree.map(stored, (before, after))
        moves = jnp.abs(before.prediction - after.prediction)
        counted = counted_tokens(rows.y, rows.domain)
        if counted is not None:  # a product, so that a failure's NaN stays
            moves *= jnp.expand_dims(counted, range(counted.ndim, moves.ndim))
        moved = flatten_rows(moves).max(1)
        rise, flipped = after.loss - before.loss, None
        if rows.domain.classes:
            differ = decided(before, rows.y) != decided(after, rows.y)
            flipped = jnp.where(jnp.isnan(rise), jnp.nan, per_row(trees.as_float(differ), counted))
        return cls(jnp.where(jnp.isnan(rise), jnp.nan, moved), rise, flipped)

    @classmethod
    def joined(cls, parts: Sequence["Changes"]) -> "Changes":
        """At the rows of each part in turn."""
        return jax.tree.map(lambda *each: jnp.concatenate(each), *parts)

    def failing_together(self) -> "Changes":
        """With NaN at every row, if there is one at any."""
        failed = jnp.isnan(self.prediction).any()
        return jax.tree.map(lambda each: jnp.where(failed, jnp.nan, each), self)


class Neighbour:
    """A sample S′ that differs from S by `edits`, and the fits `before` and `after` them."""

    def __init__(self, experiment: Experiment, original: Sample, edits: Edits, pair: Pair) -> None:
        self.edits = edits
        entering = [] if edits.replacements is None else [edits.replacements]
        self.before = Fit(experiment, pair.before, original)
        self.after = Fit(experiment, pair.after, original, *entering)
        self.distances = pair.distances
        self._original = original
        predicts_otherwise = outdated(type(experiment.learner), "fit_pair", ["predict", "outputs"])
        self._contrast = None if predicts_otherwise else pair.contrast
        self._scope = scope_of(experiment)

    @property
    @scoped
    def sample(self) -> Dataset:
        """S′, as a sample of its own."""
        return self.edits.apply(self._original)

    @property
    @scoped
    def touched(self) -> Dataset:
        """The rows that leave, followed by the rows that come in."""
        return self.edits.touched(self._original)

    @property
    def model(self) -> Model:
        """The model fitted on S′."""
        return self.after.model

    def contrast(self, rows: Sample) -> tuple[Scores, Scores]:
        """The scores of both fits on `rows`. For their differences alone, `changes` is quicker.

        Args:
            rows: Where to score them.

        Returns:
            Each row's `prediction` and `loss`, before and after the edits.
        """
        return self.before.scores(rows), self.after.scores(rows)

    @scoped
    def changes(self, rows: Sample) -> Changes:
        """How the two fits differ at `rows`.

        Args:
            rows: Where to compare them.

        Returns:
            For each row, how far its `prediction` moved, the rise of its `loss`, and for classes
            whether its `decision` flipped.
        """
        return self._changes_by_row(rows).failing_together()

    @scoped
    def changes_with_touched(self, rows: Sample) -> Changes:
        """`changes` at `rows`, followed by those at the touched rows. A row fails by itself."""
        if isinstance(rows, Dataset) or self._contrast is None:
            return self._changes_by_row(rows.dense().join(self.touched))
        # The contrast may read little of compact rows, and a join would build them whole.
        parts = rows, self._original.take(self.edits.rows), self.edits.replacements
        return Changes.joined([self._changes_by_row(part) for part in parts if part is not None])

    def _changes_by_row(self, rows: Sample) -> Changes:
        before, after = self._contrast(rows) if self._contrast else (None, None)
        scores = self.before.scores_by_row(rows, before), self.after.scores_by_row(rows, after)
        return Changes.between(*scores, rows.within(self._original.domain))

    def guard(self, value: Array) -> Array:
        """`value`, or NaN if either model is not sound."""
        return self.before.guard(self.after.guard(value))
