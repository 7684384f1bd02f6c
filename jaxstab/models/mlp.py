"""A small multilayer perceptron."""

import itertools
import math
from collections.abc import Sequence

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core import random
from jaxstab.core.data import Features, as_matrix
from jaxstab.models.architecture import Architecture
from jaxstab.models.paths import Frozen

_ACTIVATIONS = {"relu": jax.nn.relu, "tanh": jnp.tanh, "gelu": jax.nn.gelu}


class MLP(Architecture):
    """Dense layers, with as many outputs as the labels need. Rows of any shape are flattened.

    The parameters are a list with one pair (weights, bias) per layer. Weights start as
    N(0, 1/inputs), and biases at 0. Their names are "layer_0/weights", "layer_0/bias" and so on.

    Args:
        hidden: The width of each hidden layer, or one width.
        activation: "relu", "tanh" or "gelu".
        dropout: The chance that a hidden unit is dropped, for each row of each training step.

    Examples:
        >>> gd = js.learners.GD(js.losses.Logistic(), 100, 1.0, model=js.models.MLP(16, "tanh"))
        >>> x, y = np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]), [0, 1, 1, 0]  # no line fits
        >>> (js.fit(gd, (x, y), seed=0).predict(x) > 0.5).tolist()
        [False, True, True, False]
    """

    hidden: int | Sequence[int] = eqx.field(default=(32,), static=True)
    activation: str = eqx.field(default="relu", static=True)
    dropout: float = eqx.field(default=0.0, static=True)  # so that 0 draws no masks

    def __post_init__(self) -> None:
        widths = self.hidden if isinstance(self.hidden, tuple | list) else [self.hidden]
        self.hidden = tuple(checks.whole_number("Each hidden width", width) for width in widths)
        checks.one_of("activation", self.activation, _ACTIVATIONS)
        self.dropout = checks.real_number("dropout", self.dropout, least=0, below=1)

    def init(self, key: PRNGKeyArray, x: Features, output: tuple[int, ...]) -> PyTree:
        assert isinstance(self.hidden, tuple)
        x = as_matrix(x)
        *inner, last = itertools.pairwise((x.size, *self.hidden, math.prod(output)))
        return [
            (
                (random.normal(key, shape, layer) / math.sqrt(shape[0])).astype(x.dtype),
                jnp.zeros(shape[1:], x.dtype),
            )
            for layer, shape in enumerate([*inner, (last[0], *output)])
        ]

    def apply(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]:
        return self._scores(params, x, key, None)

    def advance(
        self, params: PyTree, x: Features, key: PRNGKeyArray, frozen: Frozen | None
    ) -> tuple[Float[Array, "n *output"], None]:
        return self._scores(params, x, key, frozen), None

    def parameter_names(self, parameters: PyTree) -> list[str]:
        return [f"layer_{i}/{part}" for i in range(len(parameters)) for part in ("weights", "bias")]

    def _scores(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None, frozen: Frozen | None
    ) -> Float[Array, "n *output"]:
        units = as_matrix(x)
        for layer, hidden in enumerate(params[:-1]):
            units = _ACTIVATIONS[self.activation](_dense(units, *hidden))
            if key is not None and self.dropout and not (frozen and frozen(f"layer_{layer}")):
                kept = random.uniform(key, units.shape, layer) >= self.dropout
                units = jnp.where(kept, units / (1 - self.dropout), 0)
        return _dense(units, *params[-1])


def _dense(units: Float[Array, "n inputs"], weights: Array, bias: Array) -> Array:
    return jnp.tensordot(units, weights, 1, precision="highest") + bias
