"""The interface of a model that is trained by its gradient."""

import abc
from typing import Any, ClassVar

import jax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab.core.data import Features
from jaxstab.core.model import Fitted
from jaxstab.core.overrides import Overridable
from jaxstab.models.paths import Frozen, name_of


class Architecture(Overridable):
    """How to make parameters, and how they turn rows into scores.

    One that keeps state, such as running statistics, returns `Fitted(parameters, state)` from
    `init`, is given that whole as `params`, and overrides `advance`.

    Subclasses implement `init` and `apply`. Give one to `GD` or `SGD` as `model=`.

    Examples:
        >>> class Constant(js.models.Architecture):
        ...     def init(self, key, x, output):
        ...         return jnp.zeros(output)
        ...     def apply(self, params, x, key):
        ...         return jnp.broadcast_to(params, (len(x), *params.shape))
        >>> gd = js.learners.GD(js.losses.Squared(), steps=1, learning_rate=0.5, model=Constant())
        >>> float(js.fit(gd, ([0.0, 0.0], [2.0, 4.0]), seed=0).model)
        3.0
    """

    _assumes: ClassVar = {"advance": ("apply",), "parameter_names": ("init",)}

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, x: Features, output: tuple[int, ...]) -> PyTree:
        """The first parameters, for rows shaped like `x` and scores of shape `output` per row."""

    @abc.abstractmethod
    def apply(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]:
        """Each row's score. `key` drives dropout while training, and is None when predicting."""

    def advance(
        self, params: PyTree, x: Features, key: PRNGKeyArray, frozen: Frozen | None
    ) -> tuple[Float[Array, "n *output"], PyTree]:
        """The scores of a training step, and the state after it: None if that stays as it is.

        `frozen(name)` says whether a part must stay in inference mode.
        """
        return self.apply(params, x, key), None

    def parameter_names(self, parameters: PyTree) -> list[str]:
        """A name such as "Dense_1/kernel" for each leaf."""
        return [name_of(path) or "weights" for path, _ in jax.tree.leaves_with_path(parameters)]

    def state_names(self, model: Fitted) -> list[str]:
        """The same for each leaf of the state, under the name of the module that keeps it."""
        return [name_of(path) for path, _ in jax.tree.leaves_with_path(model.state)]

    def _variables(self, parameters: PyTree) -> list[Any]:
        """What a filter of (path, value) is given for each leaf."""
        return jax.tree.leaves(parameters)
