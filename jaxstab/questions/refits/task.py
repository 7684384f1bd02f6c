"""One refit, as a trial that the engine can run."""

import dataclasses
import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped, UInt32

from jaxstab.core import random, trees
from jaxstab.core.data import Dataset, Sample, as_matrix, average
from jaxstab.core.declarations import LinearModels
from jaxstab.core.experiment import Experiment
from jaxstab.core.fit import Fit
from jaxstab.core.loss import Outputs, class_logits, logit_of, of_second
from jaxstab.core.model import Fitted
from jaxstab.core.random import Role
from jaxstab.core.trial import Trial
from jaxstab.designs import Bootstrap, Coins, Seeds
from jaxstab.distributions.table.resampled import Resampled
from jaxstab.distributions.table.table import Table, all_rows
from jaxstab.engine.task import Task
from jaxstab.hosted.contents import Held
from jaxstab.hosted.estimators import mixes_columns
from jaxstab.hosted.summaries import Listed
from jaxstab.learners.host.sklearn import Sklearn
from jaxstab.losses import ZeroOne
from jaxstab.measures.distances import follows_selector
from jaxstab.measures.score import gives_probabilities
from jaxstab.perturbations import ReplaceOne
from jaxstab.tracing import scoped


class Selected(NamedTuple):
    """The features that a fit uses.

    Attributes:
        by_name: Whether its summary named them. Otherwise only their positions are known.
        strange: Whether it lists any that is no column of the table.
    """

    mask: Bool[Any, "*trials features"]
    by_name: Bool[Any, "*trials"]
    strange: Bool[Any, "*trials"]


class Refitted(NamedTuple):
    """What a refit yields. Places are the table's rows, followed by the points of `at`, if any.

    Attributes:
        counts: How often it held each row.
        predictions: At each place, a number or an array. NaN if it failed.
        scores: At each place with a label: 1 − loss under `ZeroOne`, and else −loss.
        utility: The mean score at the points.
        selected: Which features it uses, if that is known.
        logits: At each row of the table, of the second of two classes, or of each against the rest:
            see `Refit.keeps_logits`. They come from the learner's scores, which a probability near
            1 has lost. For an estimator without probabilities they are its margins.
        decisions: At each place, the class that it names, if that may not be the likeliest.
    """

    counts: Shaped[Any, "*trials rows"]
    predictions: Float[Any, "..."] | None
    scores: Shaped[Any, "*trials places"] | None
    utility: Float[Any, "*trials"]
    selected: Selected | None
    failed: Bool[Any, "*trials"]
    logits: Float[Any, "..."] | None = None
    decisions: Shaped[Any, "*trials places"] | None = None


class RefitTrial(Trial):
    """A trial whose sample is the one that the design draws for this index."""

    def __init__(self, experiment: Experiment, seed: UInt32[Array, "2"], index: Array) -> None:
        super().__init__(experiment, random.trial_key(seed, index), ReplaceOne())
        self.source: Resampled = experiment.distribution  # type: ignore[assignment]
        draw, side = jnp.divmod(index, jnp.uint32(self.source.design.refits_per_draw))
        self._draw, self._second = random.trial_key(seed, draw), side == 1

    @functools.cached_property
    @scoped
    def drawn(self) -> Dataset:
        """The sample, with any padding."""
        rows = self.source.sample(self._draw, self.experiment.n, self._second)
        return trees.widened(rows).within(self.experiment.domain)

    @property
    def sample(self) -> Dataset:
        if self.drawn.present is None or self.source.padded:
            return self.drawn
        return _bare(self.drawn, int(self.drawn.present.sum()))


class Sizes(Task):
    """The number of rows in a refit."""

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Array:
        return jnp.sum(RefitTrial(self.experiment, seed, index).drawn.present)  # type: ignore[arg-type]


class Refit(Task):
    """Trial i is refit i.

    Attributes:
        points: Further rows to predict.
        labelled: False if their labels only stand in for unknown ones.
        sizes: For a learner that cannot skip padding, every size that a sample will have. Each is
            compiled by itself.
        whole: Whether this is the one fit on the whole table, whose key no refit has.
    """

    points: Table | None
    labelled: bool = eqx.field(static=True)
    sizes: tuple[int, ...] | None = eqx.field(default=None, static=True)
    whole: bool = eqx.field(default=False, static=True)

    def values(self, seed: UInt32[Array, "2"], index: UInt32[Array, ""]) -> Refitted:
        trial = RefitTrial(self.experiment, seed, index)
        key, drawn = trial.key(Role.RESEED if self.whole else Role.ALGORITHM), trial.drawn
        found = self._read(trial, key, drawn) if self.sizes is None else self._by_size(trial, key)
        if isinstance(trial.source.design, Coins) and found.scores is not None:
            found = found._replace(utility=self._despite_failure(trial, found))
        return found._replace(counts=trial.source.counts(drawn))

    def _places(self, trial: RefitTrial) -> list[Sample]:
        tables = [trial.source.table, *filter(None, [self.points])]
        return [all_rows(each).within(self.experiment.domain) for each in tables]

    def _read(self, trial: RefitTrial, key: PRNGKeyArray, sample: Dataset) -> Refitted:
        experiment, fit = self.experiment, trial.train(sample, key)
        selected, failed = _selected(experiment, fit, sample)
        failed |= ~fit.sound
        if not _predicts(experiment):
            return Refitted(None, None, None, jnp.float32(jnp.nan), selected, failed)
        predictions, scores, named = list[Array](), list[Array](), list[Array]()
        utility, logits = jnp.float32(jnp.nan), None
        for rows, labelled in zip(self._places(trial), (True, self.labelled), strict=False):
            outputs = experiment.learner.outputs(fit.model, rows)
            named += [] if outputs.decision is None else [outputs.decision.astype(jnp.int16)]
            if experiment.has_loss and labelled:
                prediction, loss, _ = fit.scores(rows, outputs)
                if not predictions and self.keeps_logits:
                    logits = self._logits(outputs._replace(prediction=prediction))
                scores.append(self._score(loss))
                utility = average(scores[-1], rows)
            else:
                prediction, utility = fit.predictions(rows, outputs), jnp.float32(jnp.nan)
            predictions.append(_plain(prediction, experiment, trial.source.table))
            failed |= jnp.isnan(prediction.ravel()[0])  # all are, if any is
        joined = jnp.concatenate(scores) if scores else None
        if joined is not None and self._counts_hits and trial.source.table.y.ndim == 1:
            joined = joined == 1
        said = jnp.where(failed, jnp.nan, jnp.concatenate(predictions))
        utility = jnp.where(failed, jnp.nan, utility)
        decisions = jnp.concatenate(named) if named else None
        return Refitted(None, said, joined, utility, selected, failed, logits, decisions)

    def _logits(self, outputs: Outputs) -> Array | None:
        experiment = self.experiment
        if not experiment.domain.binary:
            return class_logits(outputs) if outputs.margin is None else outputs.margin
        if experiment.learner.declaration.decides:
            return outputs.margin
        if outputs.rank is not None and not gives_probabilities(experiment):
            return outputs.rank
        return trees.as_float(logit_of(outputs, 1))

    @property
    def keeps_logits(self) -> bool:
        """`optimism` reads them, and `membership` where they may hold more than probabilities."""
        source: Resampled = self.experiment.distribution  # type: ignore[assignment]
        learner, design = self.experiment.learner, source.design
        if not self.experiment.domain.classes or source.table.y.ndim > 1:
            return False
        has_scores = learner.declaration.gives_scores or isinstance(learner, Sklearn)
        is_read = has_scores and not isinstance(design, Seeds)
        is_read &= self.experiment.domain.binary or learner.declaration.decides
        return self.whole or isinstance(design, Bootstrap) or is_read

    def _by_size(self, trial: RefitTrial, key: PRNGKeyArray) -> Refitted:
        """The engine must run this one trial at a time, or it would take every branch."""
        assert self.sizes is not None
        drawn, sizes = trial.drawn, [size for size in self.sizes if self._can_fit(size)]
        sizes = sizes or [len(drawn)]

        def of_size(size: int) -> Refitted:
            return self._read(trial, key, _bare(drawn, size))

        matches = jnp.array(sizes) == jnp.sum(drawn.present)  # type: ignore[arg-type]
        found = lax.switch(matches.argmax(), [functools.partial(of_size, size) for size in sizes])
        lost = functools.partial(jnp.where, ~matches.any(), jnp.nan)
        predictions, utility = jax.tree.map(lost, (found.predictions, found.utility))
        failed = found.failed | ~matches.any()
        return found._replace(predictions=predictions, utility=utility, failed=failed)

    def _can_fit(self, size: int) -> bool:
        try:
            self.experiment.learner.declaration.check(self.experiment.domain, size)
        except ValueError:
            return False
        return size > 0

    def _despite_failure(self, trial: RefitTrial, found: Refitted) -> Array:
        """Leaving out the subsets that cannot be fitted would bias every row's value."""
        drawn, points, domain = trial.drawn, self._places(trial)[-1], self.experiment.domain
        if points.y is None or not self.labelled:
            return found.utility
        empty = ~jnp.any(drawn.present)  # type: ignore[arg-type]
        shares = jnp.where(
            empty, average(points.targets(), points), average(drawn.targets(), drawn)
        )
        constant = Outputs(jnp.broadcast_to(shares, (len(points), *shares.shape)))
        utility = average(self._score(self.experiment.loss.of_outputs(constant, points.y)), points)
        one_class = ((shares < 1e-6) | (shares > 1 - 1e-6)).all() & bool(domain.classes)
        utility = jnp.where(empty & self._counts_hits, 0, utility)
        return jnp.where(found.failed & (empty | one_class), utility, found.utility)

    def _score(self, loss: Float[Array, " n"]) -> Float[Array, " n"]:
        return 1 - loss if self._counts_hits else -loss

    @property
    def _counts_hits(self) -> bool:
        return type(self.experiment.loss) is ZeroOne


def _predicts(experiment: Experiment) -> bool:
    """Whether predictions mean the same in every refit. A selector is read by its summary alone."""
    declared = experiment.learner.declaration
    selects = declared.transforms and experiment.domain.labelled
    return declared.predicts and not (declared.clusters or declared.components or selects)


def _bare(sample: Dataset, size: int) -> Dataset:
    """The real rows alone."""
    rows = sample.take(jnp.nonzero(sample.present, size=size)[0])  # type: ignore[arg-type]
    weights = None if sample.domain.weights is None else rows.weights
    return dataclasses.replace(rows, weights=weights, present=None)


def _plain(prediction: Array, experiment: Experiment, table: Table) -> Array:
    """Two classes have one probability, and one number has no axis of its own."""
    if table.y is None or experiment.domain.multiclass:
        return prediction
    return of_second(prediction, table.y.ndim)


def _selected(experiment: Experiment, fit: Fit, sample: Sample) -> tuple[Selected | None, Array]:
    """The features with a weight or a summary that is not 0, and whether that has failed."""
    declared, x = experiment.learner.declaration, sample.x
    width = x.contents.width if isinstance(x, Held) else jax.eval_shape(as_matrix, x).shape[1]
    failed, no = jnp.bool_(False), jnp.bool_(False)
    if follows_selector(experiment.learner, signed=False):
        return None, failed
    if declared.summary is not None:
        summary = declared.summary(fit.model)
        failed = ~trees.bounded(summary, jnp.inf)
        summary = summary.parameters if isinstance(summary, Fitted) else summary
        if isinstance(summary, Listed):
            width = len(summary.columns) or width
            strange = (summary.items >= width).any()
            return Selected(summary.mask(width), jnp.bool_(summary.named), strange), failed
    elif isinstance(declared.hypotheses, LinearModels) and declared.hypotheses.features:
        summary = declared.hypotheses.coefficients(fit.parameters, width)[0].T
    else:
        summary = fit.parameters if getattr(fit.parameters, "shape", None) == (width,) else None
    if not eqx.is_array(summary) or not summary.ndim:
        return None, failed
    if summary.ndim == 2 and summary.shape[1] < width:  # it may have a row for each feature
        mixes = mixes_columns(getattr(experiment.learner, "estimator", None))
        if summary.shape[1] == 1 or (len(summary) == width and not mixes):
            summary = summary.T
    return Selected((summary.reshape(-1, summary.shape[-1]) != 0).any(0), no, no), failed
