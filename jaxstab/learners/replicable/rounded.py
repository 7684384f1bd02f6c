"""Any learner, with its model rounded on a randomly shifted grid."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.core import random, sizes, trees
from jaxstab.core.data import Edits, Features, Sample
from jaxstab.core.declarations import Declaration, LinearModels
from jaxstab.core.domain import REALS
from jaxstab.core.learner import Learner, Pair
from jaxstab.core.loss import Outputs
from jaxstab.core.memo import copied
from jaxstab.core.model import Fitted, Model
from jaxstab.core.rounding import differences, same_cell
from jaxstab.kernels.fusion import stored
from jaxstab.learners.functions import FunctionLearner
from jaxstab.learners.host.learner import HostLearner
from jaxstab.learners.query.votes import Votes

_LAST_STREAM = 2**32 - 2  # far from any that the learner draws from the same key
_FINEST = 1e-30  # float32 can still divide by it


class Rounded(Learner):
    """Fit `learner`, and move each number of its model to the nearest point of a shifted grid.

    Each number has its own uniform shift, from the shared randomness. Two fits that differ by Δ
    then give the same model with chance Πⱼ max(0, 1 − |Δⱼ|/width). A number moves by at most
    width/2, and by nothing on average. `make_replicable` finds the width. This is rSTAT's rounding,
    applied to a model.

    The model keeps its form. All its arrays of floats are rounded, state included. Each entry is
    rebuilt from the number of its cell alone, so equal cells give equal bits. Integers and truth
    values stay as they are, and must agree by themselves.

    Args:
        learner: Any learner whose model is numbers. If its model is its rows and it has a
            `summary`, the result is that summary, rounded, and makes no predictions.
        width: The side of a cell.

    Examples:
        >>> learner = js.learners.Rounded(js.learners.Mean(), width=0.5)
        >>> labs = ([0, 0, 0], [2.0, 2.1, 2.2]), ([0, 0], [2.0, 2.21])
        >>> first, second = (js.fit(learner, data, seed=1).model for data in labs)
        >>> bool(first == second)
        True

    References:
        Impagliazzo, Lei, Pitassi and Sorrell, "Reproducibility in Learning", STOC 2022.
        https://arxiv.org/abs/2201.08430
    """

    learner: Learner
    width: float

    def __post_init__(self) -> None:
        checks.instance("learner", self.learner, Learner, "Ridge(0.1) or from_functions(…)")
        self.width = checks.real_number("width", self.width, above=0)
        checks.real_number("width", self.width, least=_FINEST, most=1 / _FINEST)
        declared = self.learner.declaration
        if declared.model_is_rows and declared.summary is None:
            raise ValueError(_holds_rows(self.learner))

    def fit(self, key: PRNGKeyArray, sample: Sample) -> Model:
        return self._rounded(key, self._unrounded(key, sample), self.width)

    def fit_pair(self, key: PRNGKeyArray, sample: Sample, edits: Edits) -> Pair:
        before, after, *_ = self.learner.fit_pair(key, sample, edits)
        return Pair(*(self._rounded(key, self._kept(each), self.width) for each in (before, after)))

    def predict(self, model: Model, x: Features) -> Float[Array, "n *output"]:
        self._require_model()
        return self.learner.predict(model, x)

    def outputs(self, model: Model, rows: Sample) -> Outputs:
        self._require_model()
        return self.learner.outputs(model, rows)

    def _unrounded(self, key: PRNGKeyArray, sample: Sample) -> Model:
        """What `fit` rounds."""
        return self._kept(self.learner.fit(key, sample))

    def _rounded(self, key: PRNGKeyArray, model: Model, width: float | Array) -> Model:
        """`model` on the grid of this key, at any width."""
        leaves, structure = jax.tree.flatten(model)
        total = sum(leaf.size for leaf in leaves if eqx.is_inexact_array(leaf))
        if not total:
            return model
        shifts, start = random.uniform(key, (total,), _LAST_STREAM - _depth(self.learner)) - 0.5, 0
        for place, leaf in enumerate(leaves):
            if eqx.is_inexact_array(leaf):
                own, start = shifts[start : start + leaf.size], start + leaf.size
                leaves[place] = _nearest(jnp.asarray(leaf), own.reshape(leaf.shape), width)
        return jax.tree.unflatten(structure, leaves)

    def agreement(self, key: PRNGKeyArray, first: Sample, second: Sample) -> Float[Array, ""]:
        apart, alike = differences(self._unrounded(key, first), self._unrounded(key, second))
        return alike * same_cell(apart, self.width)

    def declare(self) -> Declaration:
        inner = self.learner.declaration
        if inner.model_is_rows:
            silent = {"events": {}, "diagnose": Declaration().diagnose, "training_loss": None}
            return inner.wrapped(predicts=False, model_is_rows=False, **silent)
        form = inner.hypotheses if isinstance(inner.hypotheses, LinearModels | Votes) else None
        # Rounding can take a model out of its constraint, and a mean out of the labels' range.
        confined = inner.gives_scores or isinstance(form, Votes)
        confined |= type(self.learner) is FunctionLearner  # which fails a trial that leaves it
        return inner.wrapped(
            hypotheses=form._replace(constraint=None) if isinstance(form, LinearModels) else form,
            prediction_range=inner.prediction_range if confined else lambda domain: REALS,
            gives_scores=inner.gives_scores,
            statistic=inner.statistic,
            privacy=inner.privacy,  # rounding reads the model alone
        )

    def _with_capacities(self, capacities: sizes.Capacities) -> tuple[Learner, sizes.Count]:
        inner, n = sizes.with_capacities(self.learner, capacities)
        return self if inner is self.learner else copied(self, learner=inner), n

    def _kept(self, model: Model) -> Model:
        declared = self.learner.declaration
        if declared.model_is_rows and declared.summary is not None:
            summary = declared.summary(model)
            return _without_flag(summary) if isinstance(self.learner, HostLearner) else summary
        if any(map(_is_sample, jax.tree.leaves(model, is_leaf=_is_sample))):
            raise ValueError(_holds_rows(self.learner))
        return model

    def _require_model(self) -> None:
        if self.learner.declaration.model_is_rows:
            raise ValueError("A rounded summary makes no predictions: it is not the whole model.")


def _nearest(leaf: Array, shift: Float[Array, "*shape"], width: float | Array) -> Array:
    if jnp.iscomplexobj(leaf):
        raise ValueError("Rounded takes real numbers. Return the real and imaginary parts apart.")
    position = trees.as_float(leaf) / width
    whole = jnp.floor(position)  # taken off first, so that a large entry loses no digit of shift
    cell = whole + jnp.floor(position - whole - shift + 0.5)
    # One sum and one product, which every machine rounds alike. The choice and the barrier keep a
    # compiler from fusing the product into a later difference, where equal cells would not cancel.
    point = jnp.where(jnp.isfinite(position), (cell + shift) * width, leaf)
    return stored(point.astype(leaf.dtype))


def _without_flag(summary: Fitted) -> Model:
    """A summary from the host has a state of 0, or NaN if the fit failed. Its floats can say so."""
    floats, rest = eqx.partition(summary.parameters, eqx.is_inexact_array)
    if not any(leaf.size for leaf in jax.tree.leaves(floats)):
        return summary
    return eqx.combine(jax.tree.map(lambda leaf: leaf + summary.state, floats), rest)


def _depth(learner: Any) -> int:
    """How many grids lie within, each of which needs shifts of its own."""
    parts = jax.tree.leaves(learner, is_leaf=lambda part: isinstance(part, Rounded))
    return max((1 + _depth(p.learner) for p in parts if isinstance(p, Rounded)), default=0)


def _is_sample(part: Any) -> bool:
    return isinstance(part, Sample)


def _holds_rows(learner: Learner) -> str:
    return (
        f"The model of {type(learner).__name__} is its training rows, so there are no parameters "
        "to round. Use a learner that has some, such as LogisticRegression, Ridge or SGD. For "
        "Sklearn, say which numbers to publish: summary=lambda fitted: fitted.coef_. To pick among "
        "such learners replicably, use ReplicableChoice."
    )
