"""The Query learner: a majority vote of the features that looked good on the sample."""

from typing import Literal

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxstab import checks
from jaxstab.core import sizes
from jaxstab.core.data import Dataset, Edits, Features, Sample, size_of
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import UNIT, Domain
from jaxstab.core.learner import Learner, Pair
from jaxstab.core.loss import Outputs
from jaxstab.core.trees import as_float
from jaxstab.kernels.masks import count_marked
from jaxstab.learners.query.votes import (
    Band,
    Votes,
    agreements,
    agreements_among,
    paired_votes,
    promising,
    promising_count,
    votes,
)


class FeatureVote(Learner):
    """A learner on bits whose model is a mask of the kept features, which then vote.

    Attributes:
        vote: "majority" predicts 1 unless most kept features are 0. "floor" takes the floor of
            their mean, which is their AND. Both predict 1 when nothing is kept.
    """

    vote: Literal["majority", "floor"] = eqx.field(default="majority", static=True, kw_only=True)

    def __check_init__(self) -> None:
        checks.one_of("vote", self.vote, ("majority", "floor"))

    def predict(self, model: Bool[Array, " d"], x: Features) -> Float[Array, " n"]:
        return self.outputs(model, Dataset(x)).prediction

    def outputs(self, model: Bool[Array, " d"], rows: Sample) -> Outputs:
        return self._verdict(model, votes(rows, model))

    def declare(self) -> Declaration:
        return Declaration(
            needs_labels=True,
            check=self._check,
            prediction_range=lambda domain: UNIT,
            events={"nothing_kept": "no feature was kept"},
            diagnose=lambda model: {"nothing_kept": count_marked(model) == 0},
            hypotheses=Votes(self._needed),
        )

    def _needed(self, voters: Int[Array, ""]) -> Int[Array, ""]:
        return (voters + 1) // 2 if self.vote == "majority" else voters

    def _verdict(self, model: Bool[Array, " d"], ones: Int[Array, " n"]) -> Outputs:
        return Outputs(as_float(ones >= self._needed(count_marked(model))))

    def _pair(self, before: Bool[Array, " d"], after: Bool[Array, " d"], edits: Edits) -> Pair:
        """The two models share nearly all their voters, whose columns are then built once."""

        def contrast(rows: Sample) -> tuple[Outputs, Outputs]:
            ones = paired_votes(rows, jnp.stack([before, after]), len(edits.rows))
            return self._verdict(before, ones[0]), self._verdict(after, ones[1])

        return Pair(before, after, contrast)

    def _check(self, domain: Domain, n: int) -> None:
        if not (domain.bits and domain.binary):
            culprit = "labels" if domain.bits else "features"
            raise ValueError(
                f"{type(self).__name__} needs features and labels that are all 0 or 1, and these "
                f"{culprit} are not. Use RandomBits, or turn them into bits."
            )


class QueryLearner(FeatureVote):
    """Keep the features that equal the label in a share ½ + 1/√n of the rows; predict their vote.

    Each question is an innocent statistical query, but the vote adapts to the answers. On pure
    noise its training accuracy nears 1 once d is a large multiple of n.

    Features and labels are 0 or 1, and the model is a mask of the kept features.

    Args:
        vote: "majority" predicts 1 unless most kept features are 0. "floor" takes the floor of
            their mean, which is their AND. Both predict 1 when nothing is kept.

    Examples:
        >>> noise = js.distributions.RandomBits(100)
        >>> experiment = js.Experiment(js.learners.QueryLearner(), noise, n=16)
        >>> result = js.run(experiment, js.measures.Gap(), trials=200)
        >>> js.bounds.query_learner_gap(n=16, d=100) in result["gap"]
        True
    """

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Bool[Array, " d"]:
        return promising(sample)

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        if isinstance(size_of(sample), sizes.Size):
            return super().fit_pair(key, sample, edits)
        n, edited = len(sample), len(edits.rows)
        counts, needed = agreements(sample), promising_count(edits.size_after(n))
        # An edited row matters only to the features that it can take across the threshold.
        if (entering := edits.replacements) is not None:
            counts += agreements_among(entering, Band(n, needed - edited, needed + edited), counts)
        undecided = Band(edits.size_after(n) + edited, needed, needed + edited)
        counts -= agreements_among(sample.take(edits.rows), undecided, counts)
        return self._pair(self.fit(key, sample), counts >= needed, edits)

    def declare(self) -> Declaration:
        return super().declare().replace(statistic="promising")

    def _with_capacities(self, capacities: sizes.Capacities) -> tuple[Learner, sizes.Count]:
        return self, capacities.rows(capacities.width)
