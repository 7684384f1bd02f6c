"""Any learner, with noise added to its parameters."""

import typing
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxstab import checks
from jaxstab.core import trees
from jaxstab.core.declarations import AddedNoise, Declaration
from jaxstab.core.model import Model, parameters
from jaxstab.learners.postprocessed import Postprocessed
from jaxstab.learners.private.noise import FOR_SIMULATION, Noise, added


class Noisy(Postprocessed):
    """Fit `learner`, and add independent noise to every parameter of its model.

    It promises privacy where a theorem bounds how far one row moves those parameters, as for
    `Mean`, `GD`, and `Ridge` or `LogisticRegression` with no intercept: see
    `bounds.promised_epsilon`. The noise is for simulation, and not for releasing data.

    A sample and its neighbour get the same noise, so it cancels in `ParameterChange`. To see what
    it hides, use `distinguish`.

    Args:
        learner: Any learner whose model is numbers. Integers become floats, and the state of a
            `Fitted` stays as it is. If its model is its rows and it has a `summary`, the result is
            that summary with noise, and makes no predictions.
        scale: The standard deviation of Gaussian noise, or the b of Laplace's density e^(−|z|/b).
        noise: "gaussian" or "laplace".

    Examples:
        One of 100 labels moves their mean by at most 0.01.

        >>> learner = js.learners.Noisy(js.learners.Mean(), scale=0.01, noise="laplace")
        >>> experiment = js.Experiment(learner, js.distributions.RandomBits(1), n=100)
        >>> js.bounds.promised_epsilon(experiment, "replace", delta=0)
        1.0
    """

    scale: float
    noise: Noise = eqx.field(default="gaussian", static=True)
    _verb: ClassVar = "add noise to"
    _adjective: ClassVar = "noisy"
    _with_capacities = Postprocessed._with_capacities  # a claim, which is never inherited

    def __post_init__(self) -> None:
        super().__post_init__()
        self.scale = checks.real_number("scale", self.scale, least=0)
        checks.one_of("noise", self.noise, typing.get_args(Noise))

    def declare(self) -> Declaration:
        declared = super().declare()
        return declared.replace(
            dependence=lambda domain, n: AddedNoise(self.learner, self.scale, self.noise),
            notes=lambda domain, n: [*declared.notes(domain, n), FOR_SIMULATION],
        )

    def _moved(self, key: PRNGKeyArray, model: Model) -> Model:
        leaves, structure = jax.tree.flatten(model)
        numbered = jax.tree.unflatten(structure, range(len(leaves)))
        places = [i for i in jax.tree.leaves(parameters(numbered)) if trees.numbers(leaves[i])]
        numbers = {place: _real(leaves[place]) for place in places}
        noisy = added(numbers, self.scale, self.noise, key, self._stream)
        return jax.tree.unflatten(structure, [noisy.get(*each) for each in enumerate(leaves)])


def _real(leaf: Any) -> jax.Array:
    if jnp.iscomplexobj(leaf):
        raise ValueError("Noisy takes real numbers. Return the real and imaginary parts apart.")
    return leaf if eqx.is_inexact_array(leaf) else trees.as_float(leaf)
