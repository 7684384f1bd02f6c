"""What a fit returns, and which part of it each comparison reads."""

import gc
import types
from typing import Any, NamedTuple

import jax
from jaxtyping import PyTree

from jaxstab.core.data import Dataset

Model = Any  # any pytree of arrays
HIDDEN = (
    "The model keeps arrays where they cannot be compared: in a closure, a static field, or an "
    "object that is no pytree. Return them in a dict, a NamedTuple, an equinox.Module or a class "
    "under jax.tree_util.register_dataclass. Stability() and Replicability(probes=…) compare "
    "predictions, and work as it is."
)


class Fitted(NamedTuple):
    """A model in two parts. `fit` may return one, or hold some anywhere in what it returns.

    Any other pytree is all parameters.

    Args:
        parameters: What distances between models are taken over.
        state: What else predicting needs, such as running statistics or the features' scales. It
            moves no distance, but two models that differ in it are not the same model.

    Examples:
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
    """All of `model`, but for where its rows came from and what it reports about itself."""

    def own(part: Any) -> PyTree:
        if isinstance(part, Dataset):
            return part.x, part.y, part.weights
        return contents(part._compared()) if _reports(part) else part

    return jax.tree.map(own, model, is_leaf=lambda p: isinstance(p, Dataset) or _reports(p))


def _reports(part: Any) -> bool:
    return hasattr(type(part), "_compared")


def hides_arrays(first: Model, second: Model) -> bool:
    """Whether two traced models differ in something that is no leaf of their pytrees."""
    return _hidden_arrays(first) != _hidden_arrays(second)


def require_comparable(first: Model, second: Model) -> None:
    if hides_arrays(first, second):
        raise ValueError(HIDDEN)


def _hidden_arrays(model: Model) -> set[int]:
    """The ids of the traced arrays that only a closure, a plain object or a static field holds."""
    # JAX cannot list the tracers that an object holds, so this follows Python's own references.
    leaves, structure = jax.tree.flatten(model)
    seen = {id(leaf) for leaf in leaves if isinstance(leaf, jax.Array)}
    roots = [*leaves, *_static_parts(structure)]  # kept, so that no id is used again
    hidden, ahead = set(), list(roots)
    while ahead:
        if id(part := ahead.pop()) in seen or isinstance(part, type | types.ModuleType):
            continue
        seen.add(id(part))
        if isinstance(part, jax.core.Tracer):
            hidden.add(id(part))
        elif isinstance(part, types.FunctionType):  # but not its globals, which all fits share
            ahead += [part.__closure__, part.__defaults__, part.__kwdefaults__, vars(part)]
        else:
            ahead += gc.get_referents(part)
    return hidden


def _static_parts(structure: Any) -> list[Any]:
    inner = [part for child in structure.children() for part in _static_parts(child)]
    return [structure.node_data(), *inner]
