"""The interface of a learning algorithm."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab.core.data import Edits, Features, Sample
from jaxstab.core.declarations import Declaration
from jaxstab.core.loss import Outputs
from jaxstab.core.memo import Memoizing, memoized
from jaxstab.core.model import Model
from jaxstab.core.overrides import Overridable, outdated
from jaxstab.identity.computation import cache_key

_SILENT = Declaration()
_DECLARED = (
    "check",
    "diagnose",
    "events",
    "largest_norm",
    "prediction_range",
    "predicts",
    "training_loss",
)


class Pair(NamedTuple):
    """The models fitted on S and on a neighbour S′, with the same randomness.

    `Learner.fit_pair` returns it.

    Args:
        before: The model of S.
        after: The model of S′.
        contrast: Optionally, a quicker way to the outputs of both on some rows. It serves only to
            take differences, so where the two provably agree it may give any one value for both.
        distances: For an iterative learner, the distance between the two runs after each step.

    Examples:
        >>> rows = js.Dataset(jnp.array([[0.0], [1.0], [2.0]]), jnp.array([1.0, 3.0, 8.0]))
        >>> pair = js.learners.Mean().fit_pair(jax.random.key(0), rows, js.Edits(jnp.array([2])))
        >>> round(float(pair.before), 4), round(float(pair.after), 4)
        (4.0, 2.0)
    """

    before: Model
    after: Model
    contrast: Callable[[Sample], tuple[Outputs, Outputs]] | None = None
    distances: Float[Array, " steps"] | None = None


class Learner(Overridable, Memoizing):
    """A learning algorithm, written for one trial. Subclasses implement `fit` and `predict`.

    Fields that set a shape are static; other numbers are leaves, so that a new value of one does
    not compile anew. All else that is known of a learner comes from `declare`.

    Examples:
        >>> class LastLabel(js.learners.Learner):
        ...     def fit(self, key, sample):
        ...         return sample.targets()[-1]
        ...     def predict(self, model, x):
        ...         return jnp.full(len(x), model)
        >>> experiment = js.Experiment(LastLabel(), js.distributions.RandomBits(1), n=8)
        >>> js.run(experiment, js.measures.Stability(), 200)["max_prediction_change"].value
        1.0
    """

    _assumes: ClassVar = {"fit_pair": ("fit",), "outputs": ("predict",)}

    def __check_init__(self) -> None:
        for name in filter(functools.partial(hasattr, self), _DECLARED):
            own, declared = getattr(self, name), getattr(self.declare(), name)
            if getattr(own, "__func__", own) != getattr(declared, "__func__", declared):
                raise ValueError(
                    f"{type(self).__name__}.{name} would be ignored: a learner is known by its "
                    f"declare() alone. Return super().declare().replace({name}=self.{name}) from "
                    f"that, or give {name} another name."
                )

    @abc.abstractmethod
    def fit(self, key: PRNGKeyArray, sample: Sample) -> Model:
        """Train on `sample`. All randomness must come from `key`."""

    @abc.abstractmethod
    def predict(self, model: Model, x: Features) -> Float[Array, "n *output"]:
        """One prediction per row. A binary classifier gives a number in [0, 1]."""

    def outputs(self, model: Model, rows: Sample) -> Outputs:
        """`predict`, for a learner that also has scores or can read compactly stored rows."""
        return Outputs(self.predict(model, rows.x))

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        """Fit on a sample and on its neighbour. An override shares work and changes no result."""
        return Pair(self.fit(key, sample), self.fit(key, edits.apply(sample)))

    def declare(self) -> Declaration:
        """What this learner says about itself. A wrapper gives its learner's `declaration`."""
        return _SILENT

    @property
    def declaration(self) -> Declaration:
        """`declare()`, less a built-in's claims that a subclass has made void. Read this one."""
        # A run reads it dozens of times. Only the user's code could answer otherwise the next time.
        if not memoized(self, "has user code", lambda: cache_key(self, code=False).has_user_code):
            return memoized(self, "declaration", lambda: type(self).declare(self))
        declared, kind = self.declare(), type(self)
        if not outdated(kind, "declare", ["fit", "predict", "outputs"]):
            return declared
        kept: dict[str, Any] = {"prediction_range": _SILENT.prediction_range}
        if not outdated(kind, "declare", ["fit"]):
            of_fit = "iterations", "largest_norm", "privacy"
            kept |= {name: getattr(declared, name) for name in of_fit}
        return declared.wrapped(**kept)


class Watch(NamedTuple):
    """What to read of a training, after each step that is a multiple of `every`, and the last.

    Attributes:
        read: Is given the model of S as it then stands, and that of S′ if there is one.
    """

    every: int
    read: Callable[..., PyTree]


class SteppingLearner(Learner):
    """A learner that trains in steps, and lets measures look on."""

    @abc.abstractmethod
    def fit_watched(
        self, key: PRNGKeyArray, sample: Sample, edits: Edits | None, watches: Sequence[Watch]
    ) -> tuple[Pair, list[PyTree]]:
        """`fit_pair`, and each watch's readings, stacked. Without edits both models are of S."""

    @abc.abstractmethod
    def first_model(self, key: PRNGKeyArray, sample: Sample) -> Model:
        """The model before any step."""

    @abc.abstractmethod
    def layers(self, model: Model) -> dict[str, list[Array]]:
        """A model's parameters, by the name of their layer."""


class QueryAnswerer(Learner):
    """A learner whose model is its answers to m statistical queries."""

    @abc.abstractmethod
    def query_means(self, sample: Sample) -> Float[Array, " m"]:
        """Each query's exact mean on these rows."""
