"""The interface of a model that is trained by its gradient."""

import abc

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab.core.data import Features


class Architecture(eqx.Module):
    """How to make parameters, and how they turn rows into scores."""

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray, x: Features, output: tuple[int, ...]) -> PyTree:
        """The first parameters, for rows shaped like `x` and scores of shape `output` per row."""

    @abc.abstractmethod
    def apply(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]:
        """Each row's score. `key` drives dropout while training, and is None when predicting."""
