"""The linear model."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core.data import Features, as_matrix
from jaxstab.models.architecture import Architecture


class Linear(Architecture):
    """The linear model, score = w·x + b, starting at 0. It is what `GD` and `SGD` train by default.

    Args:
        intercept: Whether there is a b. The parameters are then the pair (w, b), and else w.

    Examples:
        >>> model = js.models.Linear(intercept=True)
        >>> gd = js.learners.GD(js.losses.Squared(), steps=1, learning_rate=0.5, model=model)
        >>> w, b = js.fit(gd, ([1.0, -1.0], [5.0, 1.0]), seed=0).model  # y = 2x + 3
        >>> w.tolist(), float(b)
        ([2.0], 3.0)
    """

    intercept: bool = eqx.field(default=False, static=True)

    def __post_init__(self) -> None:
        self.intercept = checks.flag("intercept", self.intercept)

    def init(self, key: PRNGKeyArray, x: Features, output: tuple[int, ...]) -> PyTree:
        x = as_matrix(x)
        weights = jnp.zeros((x.size, *output), x.dtype)
        return (weights, jnp.zeros(output, x.dtype)) if self.intercept else weights

    def apply(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]:
        weights, intercept = params if self.intercept else (params, 0)
        # A GPU's default precision keeps three digits: too few for a change of order 1/n.
        return jnp.tensordot(as_matrix(x), weights, 1, precision="highest") + intercept

    def parameter_names(self, parameters: PyTree) -> list[str]:
        return ["weights", "intercept"] if self.intercept else ["weights"]
