"""A replicable choice from a list of candidates."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxstab import checks
from jaxstab.bounds.replicable import ReplicabilityBound, choice_disagreement
from jaxstab.core import random
from jaxstab.core.data import Dataset, Edits, Features, Sample, average, only
from jaxstab.core.declarations import Declaration
from jaxstab.core.domain import UNIT, Domain, Range
from jaxstab.core.experiment import require_skipping
from jaxstab.core.fit import Fit
from jaxstab.core.learner import Learner, Pair
from jaxstab.core.loss import Absolute, Loss, Outputs, decisions, ranks_of
from jaxstab.core.model import Model
from jaxstab.core.trees import as_float
from jaxstab.core.user_code import call_traced, one_array
from jaxstab.learners.bagged import draws_on_groups, fit_both, with_spares
from jaxstab.learners.host.learner import HostLearner
from jaxstab.learners.replicable.algorithm import at_most, chance_below, threshold
from jaxstab.tracing import current

_Scored = tuple[list[Model], Float[Array, " k"]]
_ORDER = 1  # stream
_SPLIT, _TRAINING = 0, 1  # keys
_NONE = "none_accepted"
_HALVES = "ReplicableChoice holds out whole groups, such as a bootstrap sample's copies of a row"


class Choice(NamedTuple):
    """The position of the candidate that was chosen, or −1, and a model for each candidate."""

    chosen: Int[Array, ""]
    models: tuple[Model, ...]


class Rule(Learner):
    """A candidate that is fixed before the rows are seen."""

    function: Callable[[Features], Array] = eqx.field(static=True)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> None:
        return None

    def predict(self, model: None, x: Features) -> Float[Array, "n *output"]:
        return as_float(one_array("candidate", call_traced("candidate", self.function, x)))

    def declare(self) -> Declaration:
        return Declaration(reads_weights=True)


class ReplicableChoice(Learner):
    """The first candidate, in a shared random order, whose error is under a shared threshold.

    The threshold is uniform from α/4 to 3α/4 above the least error. Two runs then differ with the
    Jaccard distance of the sets that they accept. If every error is known to α/8, the choice is
    within α of the best. See `bounds.choice_disagreement`.

    The model's `chosen` is the candidate's position, and it predicts as that candidate does. With
    `least` it may be that none is accepted. Then `chosen` is −1, the first candidate predicts, and
    the diagnostic `none_accepted` counts it.

    Args:
        candidates: Fixed rules, as functions of `x`, or learners, such as one for each value of a
            hyper-parameter. If there are learners, a random half of the rows or groups trains them
            and the rest scores them. Only the choice is then replicable, and only it is compared.
        alpha: The excess error that may be traded for replicability.
        loss: The error. By default the first candidate's training loss, or else `Absolute()`.
        least: The least error, if it is known beforehand. By default it is that on the rows, so
            that the best candidate is always accepted.

    Examples:
        >>> rules = [lambda x: x[:, 0] > 0, lambda x: x[:, 0] > 5]
        >>> learner = js.learners.ReplicableChoice(rules, alpha=0.1)
        >>> int(js.fit(learner, ([1, 4, 6, 9], [0, 0, 1, 1]), seed=0).model.chosen)
        1

    References:
        Bun et al., "Stability is Stable: Connections between Replicability, Privacy, and Adaptive
        Generalization", STOC 2023. https://arxiv.org/abs/2303.12921
    """

    candidates: tuple[Learner, ...]
    alpha: float
    loss: Loss | None = eqx.field(default=None, kw_only=True)
    least: float | None = eqx.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self.candidates = _checked(self.candidates)
        self.alpha = checks.real_number("alpha", self.alpha, above=0)
        if self.loss is not None:
            checks.instance("loss", self.loss, Loss, "ZeroOne()")
        if self.least is not None:
            self.least = checks.real_number("least", self.least)

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Choice:
        return self._decided(key, *self._scored(key, sample))

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        if not draws_on_groups(self, sample):
            return super().fit_pair(key, sample, edits)
        return Pair(*self._fit_both(key, [sample, edits.apply(sample)]))

    def _fit_both(self, key: PRNGKeyArray, samples: Sequence[Sample]) -> list[Model]:
        trains, tests = zip(*(self._split(key, each) for each in samples), strict=True)
        fits = [fit_both(each, random.fold(key, _TRAINING), trains) for each in self.candidates]
        sides = zip(zip(*fits, strict=True), tests, strict=True)
        return [self._decided(key, models, self._errors(models, test)) for models, test in sides]

    def _decided(
        self, key: PRNGKeyArray, models: Sequence[Model], errors: Float[Array, " k"]
    ) -> Choice:
        accepted = self._excess(errors) <= threshold(key, (), *self._band)
        turns = (random.bits(key, errors.shape, _ORDER) >> 1).astype(jnp.int32)
        first = jnp.where(accepted, turns, -1).argmax().astype(jnp.int32)
        return self._choice(jnp.where(accepted.any(), first, -1), models)

    def _scored(self, key: PRNGKeyArray, sample: Sample) -> _Scored:
        train, test = self._split(key, sample)
        models = [each.fit(random.fold(key, _TRAINING), train) for each in self.candidates]
        return models, self._errors(models, test)

    def _split(self, key: PRNGKeyArray, sample: Sample) -> tuple[Sample, Sample]:
        train, test = _halves(random.fold(key, _SPLIT), sample) if self._trains else (sample,) * 2
        for each in self.candidates if train.present is not None else ():
            require_skipping(each, _HALVES)
        return train, test.dense()

    def _errors(self, models: Sequence[Model], test: Sample) -> Float[Array, " k"]:
        """A candidate whose fit has failed has an infinite one."""
        pairs = zip(self.candidates, models, strict=True)
        errors = jnp.stack([self._error(each, model, test) for each, model in pairs])
        return jnp.where(jnp.isfinite(errors), errors, jnp.inf)

    def _choice(self, chosen: Int[Array, ""], models: Sequence[Model]) -> Choice:
        """The other models are cleared, so that one which diverged does not fail the trial."""
        kept = [
            model if each.declaration.model_is_rows else _cleared(model, chosen.clip(0) != place)
            for place, (each, model) in enumerate(zip(self.candidates, models, strict=True))
        ]
        return Choice(chosen, tuple(kept))

    def predict(self, model: Choice, x: Features) -> Float[Array, "n *output"]:
        each = [c.predict(own, x) for c, own in zip(self.candidates, model.models, strict=True)]
        return _selected(model.chosen, each)

    def outputs(self, model: Choice, rows: Sample) -> Outputs:
        each = [c.outputs(own, rows) for c, own in zip(self.candidates, model.models, strict=True)]
        if not self._gives_scores and rows.domain.binary:  # what scores hold must travel otherwise
            each = [_without_score(own) if own.prediction.ndim == 1 else own for own in each]

        def chosen(name: str, implied: Callable[[Learner, Outputs], Any] | None = None) -> Any:
            """None if a candidate lacks it, unless others have it and a prediction implies it."""
            parts = [getattr(own, name) for own in each]
            if implied and any(part is not None for part in parts):
                triples = zip(self.candidates, each, parts, strict=True)
                parts = [implied(c, own) if part is None else part for c, own, part in triples]
            return None if any(part is None for part in parts) else _selected(model.chosen, parts)

        def chances(candidate: Learner, own: Outputs) -> Array | None:
            is_chance = candidate.declaration.prediction_range(rows.domain).within(UNIT)
            both = jnp.stack([1 - own.prediction, own.prediction], 1)
            return both if is_chance and (own.margin is None or own.rank is not None) else None

        named = chosen("decision", lambda _, own: decisions(own.prediction, jnp.zeros(len(rows))))
        return Outputs(
            chosen("prediction"),
            chosen("score") if self._gives_scores else None,
            chosen("chances", chances),
            chosen("margin", lambda _, own: 2 * own.prediction - 1),
            None if named is None else named.astype(jnp.int32),
            chosen("logit"),
            chosen("rank"),
        )

    def agreement(self, key: PRNGKeyArray, first: Sample, second: Sample) -> Float[Array, ""]:
        one, other = (
            chance_below(self._excess(self._scored(key, each)[1]), *self._band)
            for each in (first, second)
        )
        # As the threshold rises, a candidate joins the sets' union and then their intersection.
        joins = jnp.append(jnp.minimum(one, other), jnp.maximum(one, other))
        joins, is_second = lax.sort(
            (joins, lax.iota(jnp.int32, len(joins)) >= len(one)), num_keys=1
        )
        jaccard = jnp.cumsum(is_second) / jnp.maximum(jnp.cumsum(~is_second), 1)
        return joins[0] + (jnp.diff(joins, append=1) * jaccard).sum()

    def accepts(self, model: Choice, population: Sample) -> Bool[Array, ""]:
        if self._trains:
            raise ValueError(
                "Accuracy() judges a choice among fixed rules. For learners, use Gap()."
            )
        errors = jnp.stack([self._error(each, None, population) for each in self.candidates])
        return (model.chosen >= 0) & at_most(errors[model.chosen], jnp.nanmin(errors) + self.alpha)

    def declare(self) -> Declaration:
        inner = [each.declaration for each in self.candidates]

        def prediction_range(domain: Domain) -> Range:
            lows, highs = zip(*(each.prediction_range(domain) for each in inner), strict=True)
            return Range(min(lows), max(highs))

        def further_revision(domain: Domain, loss: Loss, removes: bool) -> int:
            on_host = any(isinstance(each, HostLearner) for each in self.candidates)
            own = (on_host and bool(domain.classes)) + (removes and self._trains)
            own += not self._gives_scores and any(each.gives_scores for each in inner)
            if domain.grouped:
                own, domain = own + bool(asked), _of_halves(domain)
            return own + sum(each.further_revision(domain, loss, removes) for each in inner)

        def draws_by_position(rows: Dataset) -> bool:
            """Without groups, a held-out row takes the place of a removed one."""
            half = rows.within(_of_halves(rows.domain))
            return rows.domain.grouped and any([draws(half) for draws in asked])  # noqa: C419

        asked = [each.draws_by_position for each in inner if each.draws_by_position]
        # With the least error taken on the rows, the best candidate is always accepted.
        events = {} if self.least is None else {_NONE: "no candidate was under the threshold"}
        return Declaration(
            needs_labels=self._loss.needs_labels or any(each.needs_labels for each in inner),
            reads_weights=all(each.reads_weights for each in inner),
            skips_padding=True,  # `check` names the candidate that does not
            training_loss=self.loss or inner[0].training_loss,
            gives_scores=self._gives_scores,
            decides=all(each.decides for each in inner),
            check=self._check,
            prediction_range=prediction_range,
            events=events,
            notes=lambda domain, n: [note for each in inner for note in each.notes(domain, n)],
            diagnose=lambda model: dict.fromkeys(events, model.chosen < 0),
            dependence=self._promise,
            summary=_chosen if self._trains else None,
            revision=sum(each.revision for each in inner) + (not self._trains),
            further_revision=further_revision,
            draws_by_position=draws_by_position if asked else None,
            tolerance=max(each.tolerance for each in inner),
        )

    @property
    def _band(self) -> tuple[float, float]:
        return self.alpha / 4, 3 * self.alpha / 4

    @property
    def _trains(self) -> bool:
        return not all(isinstance(each, Rule) for each in self.candidates)

    @property
    def _loss(self) -> Loss:
        return self.loss or self.candidates[0].declaration.training_loss or Absolute()

    @property
    def _gives_scores(self) -> bool:
        inner = [each.declaration for each in self.candidates]
        alike = len({type(each.training_loss) for each in inner}) == 1
        return alike and all(each.gives_scores for each in inner)

    def _error(self, candidate: Learner, model: Model, rows: Sample) -> Float[Array, ""]:
        setting = _Setting(candidate, self._loss, rows.domain, math.inf, current().dtype)
        return average(Fit(setting, model, rows).scores(rows).loss, rows)

    def _excess(self, errors: Float[Array, " k"]) -> Float[Array, " k"]:
        least = errors.min() if self.least is None else self.least
        return jnp.where(jnp.isfinite(errors), errors - least, jnp.inf)

    def _check(self, domain: Domain, n: int) -> None:
        if self._trains and n < 2:
            raise ValueError("ReplicableChoice needs a row to train on, and one to score on.")
        half = n // 2 if self._trains else n
        for each in self.candidates:
            if domain.padded or domain.grouped:
                require_skipping(each, _HALVES)
            _require_same_labels(each, domain)
            try:
                each.declaration.check(domain, half)
            except ValueError as error:
                raise ValueError(f"A candidate gets {half:,} of the {n:,} rows. {error}") from None

    def _promise(self, domain: Domain, n: int) -> Any:
        def obstacle() -> str | None:
            if self._trains or self.least is not None:
                return "it is proved for fixed rules, and a least error that is taken on the rows"
            losses = self._loss.range(Range(), domain)
            return None if losses.within(UNIT) else "the loss can leave [0, 1]; ZeroOne() does not"

        count = len(self.candidates)
        return ReplicabilityBound(
            "the choice's threshold",
            "after Bun et al. 2023",
            disagreement=lambda size: choice_disagreement(n, self.alpha, count),
            error=lambda size: 2 * count * math.exp(-n * self.alpha**2 / 32),
            obstacle=obstacle,
        )


class _Setting(NamedTuple):
    learner: Learner
    loss: Loss
    domain: Domain
    blow_up: float
    dtype: str


def _chosen(model: Choice) -> Int[Array, ""]:
    return model.chosen


def _without_score(outputs: Outputs) -> Outputs:
    margin = outputs.score if outputs.margin is None else outputs.margin
    return outputs._replace(score=None, margin=margin, rank=ranks_of(outputs, 1))


def _require_same_labels(candidate: Learner, domain: Domain) -> None:
    """The experiment has read the labels as the choice's own loss does."""
    if (loss := candidate.declaration.training_loss) is None or domain.classes:
        return
    with contextlib.suppress(ValueError):
        if not loss.interpret(domain).multiclass:
            return
    raise ValueError(
        f"The candidate {type(candidate).__name__} trains on classes, and these labels are read as "
        "regression targets. If they name classes, give the distribution classes=."
    )


def _halves(key: PRNGKeyArray, sample: Sample) -> tuple[Sample, Sample]:
    """After a removal, they are those of before. A held-out row takes a training row's place."""
    n, removed = len(sample), getattr(sample, "removed", None)
    if sample.groups is None and sample.present is None:
        before = n if removed is None else n + len(removed)
        order = random.shuffled(key, before, lax.iota(jnp.int32, before))
        order, half = order if removed is None else with_spares(order, removed), before // 2
        return sample.take(order[: min(half, n - 1)]), sample.take(order[min(half, n - 1) :])
    names = lax.iota(jnp.int32, n) if sample.groups is None else sample.groups
    present = jnp.ones(n, bool) if sample.present is None else sample.present
    turns = jnp.where(
        present, random.threefry(key, names.astype(jnp.uint32))[0] >> 1, jnp.uint32(2**31)
    )
    ranked = jnp.sort(turns)
    ranks = jnp.cumsum(jnp.append(False, ranked[1:] != ranked[:-1]))
    groups = ranks[present.sum() - 1] + 1
    first = turns < ranked[jnp.argmax(ranks >= groups // 2)]
    rows = sample.dense().within(_of_halves(sample.domain))
    return dataclasses.replace(_part(rows, first), removed=removed), _part(rows, present & ~first)


def _of_halves(domain: Domain) -> Domain:
    """Where they hold whole groups."""
    return dataclasses.replace(domain, padded=True)


def _part(rows: Sample, kept: Bool[Array, " n"]) -> Dataset:
    """Padding is a copy of a row that is kept, so that nothing of the others can be read."""
    return only(rows.take(jnp.where(kept, lax.iota(jnp.int32, len(rows)), kept.argmax())), kept)


def _cleared(model: Model, unused: Bool[Array, ""]) -> Model:
    return jax.tree.map(lambda a: jnp.where(unused, 0, a) if eqx.is_inexact_array(a) else a, model)


def _selected(chosen: Int[Array, ""], each: Iterable[Array]) -> Array:
    arrays = [as_float(array) for array in each]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(f"The candidates must predict alike, but give shapes {sorted(shapes)}.")
    return lax.select_n(chosen.clip(0), *arrays)


def _checked(candidates: Any) -> tuple[Learner, ...]:
    if isinstance(candidates, str | dict) or not isinstance(candidates, Iterable):
        raise ValueError(
            "candidates must be a list of learners or of functions of x, such as [KNN(1), KNN(5)]; "
            f"got {type(candidates).__name__}."
        )
    listed = []
    for each in candidates:
        if isinstance(each, Learner | type) or not callable(each):
            checks.instance("Each of candidates", each, Learner, "KNN(5), or a function of x")
        listed.append(each if isinstance(each, Learner) else Rule(each))
        declared = listed[-1].declaration
        if declared.clusters or declared.components:
            raise ValueError(
                "ReplicableChoice scores predictions, but each fit puts its clusters or components "
                "in an order of its own. Measure each such candidate by itself."
            )
        if not declared.predicts:
            raise ValueError(
                f"Each of candidates must predict, and {type(each).__name__} does not."
            )
    if not listed:
        raise ValueError("candidates is empty. List at least one.")
    return tuple(listed)
