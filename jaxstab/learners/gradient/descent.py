"""What projected GD and SGD share: their settings, and the model that they start from."""

import math
from collections.abc import Callable, Mapping
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks, startup
from jaxstab.core.data import Features, Sample
from jaxstab.core.declarations import Declaration, GradientSteps, LinearModels
from jaxstab.core.domain import Domain
from jaxstab.core.learner import SteppingLearner
from jaxstab.core.loss import Loss
from jaxstab.core.memo import copied
from jaxstab.core.mixing import mixes_rows
from jaxstab.core.model import Fitted, Model
from jaxstab.core.sizes import Count
from jaxstab.core.trees import widened
from jaxstab.core.user_code import call_traced
from jaxstab.learners.base import ScoringLearner
from jaxstab.learners.gradient.linear_steps import LinearSteps
from jaxstab.learners.gradient.optimizer_states import is_built
from jaxstab.learners.gradient.optimizers import RATE_IS_MISSING, Optimizer, Stepper
from jaxstab.learners.gradient.training import Keys
from jaxstab.losses import CrossEntropy
from jaxstab.models.adapters import as_architecture
from jaxstab.models.equinox_modules import EquinoxModel
from jaxstab.models.linear import Linear
from jaxstab.models.mlp import MLP
from jaxstab.models.nnx_model import NnxModel
from jaxstab.models.paths import layer_of
from jaxstab.models.trainable import as_filter
from jaxstab.notes import Note
from jaxstab.projections import Ball, L1Ball, Simplex

_BALL = jax.tree.structure(Ball())
MOST_STEPS = 2**31 - 1
_MOST_RATES_LISTED = 3 * 10**7
_MOST_RATES_CHECKED = 2**20


def tier(size: int, first: int, factor: int) -> int:
    """The least of first, first·factor, first·factor², … that is at least `size`."""
    return first if size <= first else tier(size, first * factor, factor)


def _sgd() -> Optimizer:
    import optax  # slow to import

    return optax.sgd


class Descent(ScoringLearner, SteppingLearner):
    """What `GD` and `SGD` share: the step w ← Π(w − αₜ·g), and the fields that `GD` describes."""

    loss: Loss
    steps: int | None = eqx.field(default=None, static=True)
    learning_rate: float | Callable[[Array], Array] | None = None
    radius: float | None = None
    l2: float = 0.0
    model: Any = eqx.field(default=None, kw_only=True)
    optimizer: "Optimizer | None" = eqx.field(default=None, kw_only=True)
    optimizer_options: Mapping[str, Any] | None = eqx.field(default=None, kw_only=True)
    projection: Callable[[PyTree], PyTree] | None = eqx.field(default=None, kw_only=True)
    trainable: Any = eqx.field(default=None, kw_only=True)
    # In a copy that serves other lengths too, the true steps or epochs. The field has the capacity.
    _length: Count | None = eqx.field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        checks.instance("loss", self.loss, Loss, "Logistic() or losses.from_function(f)")
        if not self.loss.trainable:
            raise ValueError(
                f"{self.loss!r} has no gradient to train on. Train on Logistic() or "
                f"CrossEntropy(), and give loss={self.loss!r} to the Experiment to score with it."
            )
        self._check_length()
        self.l2 = checks.real_number("l2", self.l2, least=0)
        self.model = as_architecture(self.model)
        if self.trainable is not None:
            self.trainable = as_filter(self.trainable)
        if self.radius is not None:
            self.radius = checks.real_number("radius", self.radius, above=0)
        if self.projection is not None:
            checks.function("projection", self.projection, "projection(params) -> params")
            if self.radius is not None:
                raise ValueError("Give radius or projection, not both: radius is Ball(radius).")
        if self.learning_rate is not None and not callable(self.learning_rate):
            self.learning_rate = checks.real_number("learning_rate", self.learning_rate, least=0)
        self._check_optimizer()

    def declare(self) -> Declaration:
        # Theorems and exact risks take a regression's prediction to be its score.
        has_link = not self.loss.reads_scores and type(self.loss).link is not Loss.link
        models = None
        if type(self.model) is Linear and self.trainable is None and not has_link:
            models = LinearModels(self.loss, self.model.intercept, constraint=self._constraint)
        return self._declare(self.loss).replace(
            hypotheses=models,
            dependence=self._gradient_steps,
            largest_norm=self._largest_norm,
            iterations=self.steps,
            notes=self._notes,
            revision=int(
                isinstance(self.model, Linear) and (type(self.model) is not Linear or has_link)
            ),
            further_revision=lambda domain, loss, removes: (
                int(mixes_rows(self.loss, (), (3,))) + self._may_give_two_scores(domain)
            ),
        )

    def first_model(self, key: PRNGKeyArray, sample: Sample) -> Model:
        return self._first(Keys.of(key), sample.dense())

    def layers(self, model: Model) -> dict[str, list[Array]]:
        params, layers = model.parameters if isinstance(model, Fitted) else model, {}  # type: ignore[var-annotated]
        names = self.model.parameter_names(params)
        for name, leaf in zip(names, jax.tree.leaves(params), strict=True):
            layers.setdefault(layer_of(name), []).append(leaf)
        return layers

    def _notes(self, domain: Domain, n: int) -> list[Note]:
        found = [*self.model.notes] if isinstance(self.model, EquinoxModel | NnxModel) else []
        if is_built(self.optimizer) and self.learning_rate is not None:
            ignored = (
                "learning_rate is ignored: a built optimizer has its own. Leave it out, or pass "
                "the factory (optimizer=optax.adam) to have it applied."
            )
            found.append(Note(ignored, UserWarning))
        return found

    def _check_length(self) -> None:
        self.steps = checks.whole_number("steps", self.steps, most=MOST_STEPS)

    def _steps_on(self, n: int | None) -> int:
        """The number of updates on a sample of this length."""
        assert self.steps is not None
        return self.steps

    def _steps_taken(self, n: Count) -> Count:
        """`_steps_on` in a trace, where the length and n may be arguments of the program."""
        return self._steps_on(None) if self._length is None else self._length

    def _with_length(self, name: str, length: Count) -> Self:
        if isinstance(length, int):
            return self
        return copied(self, **{name: length.most}, _length=length)

    def _gradient_steps(self, domain: Domain, n: int) -> GradientSteps:
        frozen = None if self.trainable is None else "a model with frozen parts"
        steps = self._steps_on(n)
        if callable(self.learning_rate) and steps > _MOST_RATES_LISTED:
            return GradientSteps(None, self.l2, "all", departure="a schedule too long to add up")
        rates = self._rates(steps) if self._plain else None
        return GradientSteps(rates, self.l2, "all", departure=frozen)

    def _largest_norm(self) -> float:
        constraint = self._constraint
        is_round = type(constraint) in (Ball, L1Ball, Simplex) and self.trainable is None
        return constraint.largest_norm(1) if is_round else math.inf  # type: ignore[union-attr]

    @property
    def _plain(self) -> bool:
        is_sgd = self.optimizer is None or self.optimizer is _sgd()
        return is_sgd and not self.optimizer_options

    @property
    def _constraint(self) -> Callable[[PyTree], PyTree] | None:
        if self.radius is None:
            return self.projection
        return jax.tree.unflatten(_BALL, [self.radius])  # unchecked, since it may be traced

    @property
    def _round(self) -> bool:
        return self._constraint is None or type(self._constraint) is Ball

    def _linear_steps(self, rows: Sample) -> LinearSteps | None:
        """For a linear model of one label. It is the whole rule if `_plain` and `_round`."""
        one_label = rows.y is not None and rows.y.ndim == 1
        if type(self.model) is not Linear or self.trainable is not None or not one_label:
            return None
        classes = (rows.domain.classes or 0,) if rows.domain.multiclass else ()
        if mixes_rows(self.loss, classes):
            return None
        ball = self._constraint if self._round else None
        return LinearSteps(self.loss, self.learning_rate, self.l2, ball, classes)  # type: ignore[arg-type]

    def _rates(self, steps: int, stride: int = 1) -> Float[np.ndarray, " steps"]:
        if not callable(self.learning_rate):
            return np.broadcast_to(np.array(self.learning_rate, np.float64), steps)
        startup.require_jax()
        taken = jnp.asarray(np.arange(0, steps, stride, dtype=np.int32))  # which compiles nothing
        rates = call_traced("schedule", jax.vmap(self.learning_rate), taken)
        return np.asarray(rates, np.float64)

    def _first(self, keys: Keys, sample: Sample) -> Model:
        domain, label = sample.domain, () if sample.y is None else sample.y.shape[1:]
        # The softmax of one score per token would be taken across the tokens.
        per_class = domain.multiclass or (label and isinstance(self.loss, CrossEntropy))
        output = (*label, domain.classes) if per_class else label
        example = jax.tree.map(lambda x: jnp.zeros((1, *x.shape[1:]), x.dtype), sample.x)
        params = widened(self.model.init(keys.init, example, output))
        scores = jax.eval_shape(lambda: self._scores(params, example, None)).shape
        two_scores = domain.binary and not label and scores == (1, 2)
        if sample.y is not None and scores != (1, *output) and not two_scores:
            raise ValueError(
                f"The model gives scores of shape {scores} for one row, but these labels need "
                f"{(1, *output)}: one score per class if there are more than two, else one per "
                "label. With a label per token, CrossEntropy() always takes one per class. Two "
                "scores from a model of your own are read as those of two classes."
            )
        return params

    def _scores(self, params: PyTree, x: Features, key: PRNGKeyArray | None) -> Array:
        return self._as_scored(self.model.apply(params, x, key))

    def _as_scored(self, scores: Array) -> Array:
        if scores.shape[1:] == (1,):
            return scores[:, 0]
        per_label = type(self.model) in (Linear, MLP)  # which give two scores only for two labels
        if scores.shape[1:] == (2,) and self.loss.reads_scores and not per_label:
            return scores[:, 1] - scores[:, 0]  # the same classifier, as one score
        return scores

    def _may_give_two_scores(self, domain: Domain) -> bool:
        """Whether its predictions may be a raw score for each of two classes."""
        is_raw = not self.loss.reads_scores and type(self.loss).link is Loss.link
        return domain.binary and is_raw and type(self.model) not in (Linear, MLP)

    def _project(self, params: PyTree) -> PyTree:
        if (projection := self._constraint) is None:
            return params
        projected = call_traced("projection", projection, params)
        if jax.tree.map(jnp.shape, projected) != jax.tree.map(jnp.shape, params):
            raise ValueError(
                "Your projection must return parameters shaped like those it is given."
            )
        return projected

    @property
    def _stepper(self) -> Stepper:
        optimizer = _sgd() if self.optimizer is None else self.optimizer
        rate = None if is_built(optimizer) else self.learning_rate
        return Stepper(optimizer, rate, self.optimizer_options or {}, self._constraint is not None)

    def _check_optimizer(self) -> None:
        if self.optimizer_options is not None:
            checks.instance("optimizer_options", self.optimizer_options, Mapping, '{"b1": 0.8}')
        if self.steps is not None:
            self._check_schedule(self.steps)
        if self.optimizer is not None or self.optimizer_options:
            self._stepper.check()
        elif self.learning_rate is None:
            raise ValueError(RATE_IS_MISSING)

    def _check_schedule(self, steps: int) -> None:
        if not callable(self.learning_rate) or is_built(self.optimizer):
            return
        rates = self._rates(steps, stride=-(-steps // _MOST_RATES_CHECKED))
        if rates.ndim != 1 or not ((rates >= 0) & (rates < math.inf)).all():
            raise ValueError(
                "The learning_rate schedule must give one finite number, at least 0, at each "
                f"step, but it reaches {rates.min():g} and {rates.max():g}."
            )
