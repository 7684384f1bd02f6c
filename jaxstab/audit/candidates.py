"""The learners that an audit runs: the three built in, or a user's own."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from jaxstab import checks
from jaxstab.core.learner import Learner
from jaxstab.core.user_code import imported
from jaxstab.hosted.estimators import picks_columns
from jaxstab.learners import GD, KNN, SGD, Ridge, Sklearn
from jaxstab.losses import CrossEntropy, Squared
from jaxstab.models import MLP, Linear
from jaxstab.results.display import brief
from jaxstab.schedules import Schedule
from jaxstab.tables import TableData

BUILT_IN = ("knn", "linear", "mlp")


@dataclasses.dataclass(frozen=True)
class AuditedLearner:
    """A learner to audit.

    Attributes:
        description: What it is, for the report.
        built_in: Whether it is ours, and so is given standardized rows.
        as_read: Whether it is given the table's frame, with its names, text and gaps.
        refits: About how many refits may be spent on finding its most influential rows.
        random: Whether a built-in one reads its seed. For any other, the trials tell.
    """

    name: str
    learner: Learner
    description: str
    built_in: bool = True
    refits: float = 128
    as_read: bool = False
    random: bool = False


class _CosineDecay(Schedule):
    steps: float

    @jax.jit  # a learner checks its schedule when it is built, and would compile each operation
    def __call__(self, taken: Int[Array, ""]) -> Float[Array, ""]:
        return self.rate * (1 + jnp.cos(math.pi * taken / self.steps)) / 2


def _penalized_adam(learning_rate: Schedule, l2: float) -> optax.GradientTransformation:
    """`GD`'s own l2 would shrink the intercept too, and so inflate a rare class's probability."""
    penalty = optax.stateless(lambda gradient, at: (gradient[0] + l2 * at[0], gradient[1]))
    # With the usual b2, the first large gradients would keep the steps too short to converge.
    return optax.chain(penalty, optax.adam(learning_rate, b2=0.95))


def candidates(names: Sequence[str], data: TableData, n: int) -> list[AuditedLearner]:
    """The named learners, set up to train on n rows."""
    names = [name if ":" in name else name.strip().lower() for name in names or BUILT_IN]
    return [
        _imported(name, data) if ":" in name else _built_in(name, bool(data.classes), n)
        for name in dict.fromkeys(names)
    ]


def _built_in(name: str, classifying: bool, n: int) -> AuditedLearner:
    if name not in BUILT_IN:
        raise ValueError(
            f"Unknown learner {name!r}. {checks.suggestion(name, BUILT_IN)} "
            "For your own, write module:object."
        )
    if name == "knn":
        k = min(15, round(math.sqrt(n) / 4) * 2 + 1)
        return AuditedLearner(name, KNN(k), f"the {k} nearest rows", refits=math.inf)
    if name == "linear" and not classifying:
        ridge = Ridge(2 / n, intercept=True)
        return AuditedLearner(name, ridge, f"ridge regression with l2 = {ridge.l2:.2g}", refits=512)
    if name == "linear":
        text = f"logistic regression with l2 = {1 / n:.2g}, by 200 full steps of Adam"
        options = {"model": Linear(intercept=True), "optimizer": _penalized_adam}
        options["optimizer_options"] = {"l2": 1 / n}
        descent = GD(CrossEntropy(), 200, _CosineDecay(0.2, 200.0), **options)  # type: ignore[arg-type]
        return AuditedLearner(name, descent, text)
    loss = CrossEntropy() if classifying else Squared()
    options = {"l2": 1 / n, "model": MLP(32), "optimizer": optax.adam, "batch_size": 32}
    text = f"32 hidden units with l2 = {1 / n:.2g}, by 400 steps of Adam on 32 rows each"
    network = SGD(loss, 400, _CosineDecay(0.02, 400.0), **options)  # type: ignore[arg-type]
    return AuditedLearner(name, network, text, random=True)


def _imported(name: str, data: TableData) -> AuditedLearner:
    found = imported(name, Path.cwd(), "--learner")
    if callable(found) and (isinstance(found, type) or not hasattr(found, "fit")):
        try:
            found = found()
        except Exception as error:
            raise ValueError(
                f"Calling {name} with no arguments raised {type(error).__name__}: {error}. "
                "Name a learner that is already built."
            ) from error
    if not isinstance(found, Learner):
        if not hasattr(found, "get_params"):
            raise ValueError(
                f"{name} is a {type(found).__name__}. It must be a jaxstab learner, a scikit-learn "
                "estimator, or a function that takes no arguments and returns one."
            )
        found = Sklearn(found)
    if not found.declaration.predicts:
        raise ValueError(f"{name} makes no predictions, and an audit compares predictions.")
    complete = not np.isnan(data.x).any()
    as_read = isinstance(found, Sklearn) and (complete or picks_columns(found.estimator))
    return AuditedLearner(name, found, brief(found), built_in=False, as_read=as_read)
