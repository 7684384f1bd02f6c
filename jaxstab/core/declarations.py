"""What a learner can say about itself, so that exact risks and theorems can be found for it.

A learner states facts only. The theorems that follow from them are in `jaxstab.bounds`.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxstab.core.data import Dataset, Edits
from jaxstab.core.domain import REALS, Domain, Range
from jaxstab.core.loss import Loss, Outputs
from jaxstab.core.model import Model
from jaxstab.notes import Note

Relation = Literal["add or remove", "replace"]  # how two neighbours differ, in one row
Privacy = Callable[[Domain, int, Relation, float], float | None]


class LinearModels(NamedTuple):
    """The models are w, or (w, b) with an intercept, and they predict loss.link(w·x + b).

    Attributes:
        loss: The training loss, whose link turns scores into predictions.
        intercept: Whether there is a b.
        features: If False there is no w, and the model is the constant b.
        constraint: The projection onto the set that holds the parameters, if there is one.
    """

    loss: Loss
    intercept: bool = False
    features: bool = True
    constraint: Callable[[Any], Any] | None = None

    def coefficients(self, model: Any, d: int) -> tuple[Float[Array, " d"], Float[Array, ""]]:
        if not self.features:
            return jnp.zeros(d, model.dtype), model
        return model if self.intercept else (model, jnp.zeros((), model.dtype))

    def scorer(self, loss: Loss) -> Callable[[Array, Array], Array]:
        """`loss` as a function of the score and the label."""
        return lambda score, y: loss.of_outputs(self.loss.outputs(score), y)


class UniformlyStable(NamedTuple):
    """The learner is deterministic, and replacing a row moves no prediction by over `epsilon`.

    Attributes:
        epsilon: The most by which a prediction moves.
        name: What to call the fact in results.
        source: Where it is proved.
    """

    epsilon: float
    name: str = "declared stability"
    source: str = "declared by the learner"


class GradientSteps(NamedTuple):
    """The learner takes gradient steps on its training loss plus l2/2·‖w‖².

    Attributes:
        rates: Each step's size, or None if an optimizer decides the steps.
        order: How rows are visited: "all" at each step, or one of SGD's orders.
        batch_size: Rows per step, unless all are visited.
        departure: What else the learner does to a step, in words, if anything.
    """

    rates: Float[np.ndarray, " steps"] | None
    l2: float
    order: str
    batch_size: int = 1
    departure: str | None = None


class PenalisedMinimum(NamedTuple):
    """The learner returns the exact minimiser of its training loss plus l2/2·‖w‖²."""

    l2: float


class QueryAnswers(NamedTuple):
    """The learner's model depends on the sample only through answers to fixed queries.

    Attributes:
        width: The grid on which m answers are rounded, as a function of m. None for no rounding.
        guarantee: The (τ, ρ, δ) that the width was chosen for, if it was.
        in_unit: Whether the queries are known to lie in [0, 1].
    """

    width: Callable[[int], float] | None
    guarantee: tuple[float, float, float] | None
    in_unit: bool


class Bags(NamedTuple):
    """The learner averages the predictions of `number` fits, each on `size` random distinct rows.

    Removing a row leaves the fits that did not hold it as they were.
    """

    number: int
    size: int


class AddedNoise(NamedTuple):
    """The model is another learner's, with independent noise on each parameter.

    Attributes:
        scale: The standard deviation of "gaussian" noise, or the b of "laplace" noise.
    """

    learner: Any
    scale: float
    noise: str


Dependence = UniformlyStable | GradientSteps | PenalisedMinimum | QueryAnswers | Bags | AddedNoise


class RowEdits(Protocol):
    """What a learner has prepared, so as to predict after any one edit of a fixed table."""

    def outputs(self, table: Dataset, edits: Edits, places: Dataset) -> tuple[Outputs, Outputs]:
        """Before and after the edit, at `places`: the probes, and then the edited row."""


@dataclasses.dataclass(frozen=True)
class Declaration:
    """All that a learner says about itself. The defaults claim nothing.

    A learner's `declare` returns it. Ranges narrow the intervals, and the other claims decide which
    exact risks and theorems apply.

    Args:
        predicts: False for an algorithm whose result is the model itself.
        needs_labels: Whether it cannot train on rows that have none.
        reads_weights: Whether it trains on the rows' weights, if they have any.
        training_loss: What it minimises, which is also the default loss to score it with.
        check: `check(domain, n)` raises `ValueError` if it cannot train on n such rows.
        prediction_range: `prediction_range(domain)` holds every prediction. It may depend on static
            fields only.
        events: The name and meaning of each thing that can happen in a fit.
        diagnose: `diagnose(model)` says whether each of `events` happened.
        gives_scores: Whether its `outputs` hold the scores behind its predictions.
        failure_advice: What to try when its model is not finite or blows up.
        model_is_rows: Whether what `fit` returns is the training rows, and not what they teach.
        ignores_seed: If it fits on the host, `ignores_seed(rows)` says whether a fit on those draws
            nothing at random. For any other learner that is read from its trace.
        hypotheses: The form of the models, if it is one whose exact risk a distribution may know.
        dependence: `dependence(domain, n)` says how the model depends on the sample, if in a way
            that a theorem covers.
        largest_norm: Gives a bound on the Euclidean norm of every model's parameters.
        iterations: The number of training steps, if `fit_pair` gives the distance after each. Or a
            function that gives it from the sample's length.
        statistic: The method of `Sample` that gives all `fit` needs, if one does. It allows a
            shortcut.
        row_edits: For a deterministic learner, `row_edits(table, probes)` may prepare a quicker way
            than refitting to the effect of each row. The probes are None for the table itself.
        revision: Raised when a built-in comes to yield something else from the same settings, so
            that trials which an earlier release stored are not mixed with new ones.
        skips_padding: Whether it trains as if a sample's padding were not there. By default it is
            taken to if it reads weights.
        summary: `summary(model)` gives what to compare of two models, if not the models themselves.
        clusters: Whether a prediction is the number of a cluster, and so no regression target.
        transforms: Whether a prediction is the row in other coordinates, and so no label.
        components: Whether the signs and the order of those coordinates are arbitrary.
        decides: Whether it names a class, and gives no probability.
        notes: `notes(domain, n)` gives what a reader of its results on such rows must know.
        draws_by_position: `draws_by_position(rows)` says whether a row's draws depend on where it
            stands. Rows that are to be removed then stand last.
        further_revision: `further_revision(domain, loss, removes)` is added to it, where only some
            experiments have changed. `removes` says whether a measure removes rows.
        privacy: `privacy(domain, n, relation, delta)` gives an ε for which `fit` is (ε, δ)-private,
            or None. Two neighbours differ in one row, the larger has n, and `relation` is "replace"
            or "add or remove". δ lies in [0, 1).
        tolerance: The share of the labels' range by which a solver may miss in float32. A run whose
            changes are not well beyond that is made in float64.

    Examples:
        >>> class Half(js.learners.Learner):
        ...     def fit(self, key, sample):
        ...         return jnp.array(0.5)
        ...     def predict(self, model, x):
        ...         return jnp.full(len(x), model)
        ...     def declare(self):
        ...         return js.Declaration(prediction_range=lambda domain: js.Range(0, 1))
        >>> print(js.Experiment(Half(), js.distributions.RandomBits(1), n=8).loss_range)
        [0, 1]
    """

    predicts: bool = True
    needs_labels: bool = False
    reads_weights: bool = False
    training_loss: Loss | None = None
    check: Callable[[Domain, int], None] = lambda domain, n: None
    prediction_range: Callable[[Domain], Range] = lambda domain: REALS
    events: Mapping[str, str] = dataclasses.field(default_factory=dict)
    diagnose: Callable[[Model], dict[str, Bool[Array, ""]]] = lambda model: {}
    gives_scores: bool = False
    failure_advice: str | None = None
    model_is_rows: bool = False
    ignores_seed: Callable[[Dataset], bool] | None = None
    hypotheses: Any = None
    dependence: Callable[[Domain, int], Dependence | None] = lambda domain, n: None
    largest_norm: Callable[[], float] = lambda: math.inf
    iterations: int | Callable[[int], int] | None = None
    statistic: str | None = None
    row_edits: Callable[[Dataset, Dataset | None], RowEdits | None] | None = None
    revision: int = 0
    skips_padding: bool | None = None
    summary: Callable[[Model], Any] | None = None
    clusters: bool = False
    transforms: bool = False
    components: bool = False
    decides: bool = False
    notes: Callable[[Domain, int], Sequence[Note]] = lambda domain, n: ()
    draws_by_position: Callable[[Dataset], bool] | None = None
    further_revision: Callable[[Domain, Loss, bool], int] = lambda domain, loss, removes: 0
    privacy: Privacy = lambda domain, n, relation, delta: None
    tolerance: float = 0.0

    def replace(self, **changes: Any) -> "Declaration":
        """A copy with these fields changed."""
        return dataclasses.replace(self, **changes)

    def wrapped(self, **changes: Any) -> "Declaration":
        """For a wrapper that changes the rows, the model or the predictions.

        It keeps all but the claims about the form of the model and its dependence on the rows,
        which such a wrapper would make false.
        """
        silent = Declaration()
        return self.replace(**{name: getattr(silent, name) for name in _OF_THE_MODEL} | changes)


_OF_THE_MODEL = (
    "hypotheses",
    "dependence",
    "largest_norm",
    "iterations",
    "statistic",
    "row_edits",
    "gives_scores",
    "ignores_seed",
    "summary",
    "privacy",
)
