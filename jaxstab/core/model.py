"""What a fit returns, and which part of it each comparison reads."""

from typing import Any, NamedTuple

import jax
from jaxtyping import PyTree

from jaxstab.core.data import Dataset

Model = Any  # any pytree of arrays


class Fitted(NamedTuple):
    """A model in two parts. `fit` may return one, or hold some anywhere in what it returns.

    Any other pytree is all parameters.

    Attributes:
        parameters: What distances between models are taken over.
        state: What else predicting needs, such as running statistics or the features' scales. It
            moves no distance, but two models that differ in it are not the same model.

    Example:
        >>> import jax.numpy as jnp, jaxstab as js
        >>> learner = js.learners.from_functions(
        ...     lambda key, x, y: js.Fitted(parameters=jnp.ones(2), state=x.mean(0)),
        ...     lambda model, x: (x - model.state) @ model.parameters,
        ... )
        >>> experiment = js.Experiment(learner, js.distributions.LinearGaussian(2), n=10)
        >>> js.run(experiment, js.measures.ParameterChange(), 20)["parameter_change"].value
        0.0
    """

    parameters: PyTree
    state: PyTree = None


def parameters(model: Model) -> PyTree:
    """`model` without its state."""
    return jax.tree.map(
        lambda part: parameters(part.parameters) if isinstance(part, Fitted) else part,
        contents(model),
        is_leaf=lambda part: isinstance(part, Fitted),
    )


def contents(model: Model) -> PyTree:
    """All of `model`, but for where any rows that it holds came from."""
    return jax.tree.map(
        lambda part: (part.x, part.y, part.weights) if isinstance(part, Dataset) else part,
        model,
        is_leaf=lambda part: isinstance(part, Dataset),
    )
