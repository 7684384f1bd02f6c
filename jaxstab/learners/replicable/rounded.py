"""Any learner, with its model rounded on a randomly shifted grid."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxstab import checks
from jaxstab.core import random, trees
from jaxstab.core.data import Sample
from jaxstab.core.model import Model
from jaxstab.core.rounding import differences, same_cell
from jaxstab.kernels.fusion import stored
from jaxstab.learners.postprocessed import Postprocessed

_FINEST = 1e-30  # float32 can still divide by it


class Rounded(Postprocessed):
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

    width: float
    _verb: ClassVar = "round"
    _adjective: ClassVar = "rounded"
    _alternative: ClassVar = " To pick among such learners replicably, use ReplicableChoice."
    _with_capacities = Postprocessed._with_capacities  # a claim, which is never inherited

    def __post_init__(self) -> None:
        super().__post_init__()
        self.width = checks.real_number("width", self.width, above=0)
        checks.real_number("width", self.width, least=_FINEST, most=1 / _FINEST)

    def _moved(self, key: PRNGKeyArray, model: Model) -> Model:
        return self._rounded(key, model, self.width)

    def _unrounded(self, key: PRNGKeyArray, sample: Sample) -> Model:
        """What `fit` rounds."""
        return self._kept(self.learner.fit(key, sample))

    def _rounded(self, key: PRNGKeyArray, model: Model, width: float | Array) -> Model:
        """`model` on the grid of this key, at any width."""
        leaves, structure = jax.tree.flatten(model)
        total = sum(leaf.size for leaf in leaves if eqx.is_inexact_array(leaf))
        if not total:
            return model
        shifts, start = random.uniform(key, (total,), self._stream) - 0.5, 0
        for place, leaf in enumerate(leaves):
            if eqx.is_inexact_array(leaf):
                own, start = shifts[start : start + leaf.size], start + leaf.size
                leaves[place] = _nearest(jnp.asarray(leaf), own.reshape(leaf.shape), width)
        return jax.tree.unflatten(structure, leaves)

    def agreement(self, key: PRNGKeyArray, first: Sample, second: Sample) -> Float[Array, ""]:
        apart, alike = differences(self._unrounded(key, first), self._unrounded(key, second))
        return alike * same_cell(apart, self.width)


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
