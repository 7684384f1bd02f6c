"""Users' models as architectures."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core.data import Features
from jaxstab.core.user_code import call_traced, one_array
from jaxstab.models.architecture import Architecture
from jaxstab.models.equinox_modules import from_equinox
from jaxstab.models.flax_modules import from_flax, is_flax_module
from jaxstab.models.linear import Linear
from jaxstab.models.signatures import parameter_names


class FunctionPair(Architecture):
    """`init(key, x) -> params` and `apply(params, x) -> scores`.

    If `apply` has a parameter named `key` or `rng`, it is given a key while training and None
    while predicting.
    """

    init_function: Callable[..., PyTree] = eqx.field(static=True)
    apply_function: Callable[..., Array] = eqx.field(static=True)

    def init(self, key: PRNGKeyArray, x: Features, output: tuple[int, ...]) -> PyTree:
        return call_traced("init", self.init_function, key, x)

    def apply(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]:
        function, arguments = self.apply_function, [params, x]
        names = parameter_names(function)
        name = next((name for name in names if name in ("key", "rng")), None)
        if name in names[1:2]:  # Haiku's order
            arguments.insert(1, key)
        elif name:
            function = functools.wraps(function)(functools.partial(function, **{name: key}))
        return one_array("apply", call_traced("apply", function, *arguments))


def as_architecture(model: Any) -> Architecture:
    """Whatever was passed as `model=`, as an architecture."""
    if model is None:
        return Linear()
    if isinstance(model, Architecture):
        return model
    if isinstance(model, type) and issubclass(model, Architecture):
        checks.instance("model", model, Architecture, "MLP()")
    if isinstance(model, tuple | list) and len(model) == 2 and all(map(callable, model)):
        return FunctionPair(*model)
    if is_flax_module(model, "linen"):
        return from_flax(model)
    if is_flax_module(model, "nnx"):
        _warn_of_fixed_start("lambda rngs: Model(…, rngs=rngs)", "from_flax")
        return from_flax(model)
    if not callable(model):
        raise ValueError(
            "model must be one of jaxstab.models, such as MLP(); a pair of functions "
            "(init, apply); an Equinox or Flax module; or a function that builds one. "
            f"Got {type(model).__name__}."
        )
    if isinstance(model, eqx.Module):
        _warn_of_fixed_start("lambda key: Model(…, key=key)", "from_equinox")
        return from_equinox(model)
    return from_flax(model) if "rngs" in parameter_names(model) else from_equinox(model)


def _warn_of_fixed_start(builder: str, adapter: str) -> None:
    warnings.warn(
        "This module already has its weights, so every trial starts from them and the results "
        f"leave out the chance in initialisation. To draw them in each trial, pass model={builder}"
        f". To keep them, pass model=jaxstab.models.{adapter}(module).",
        stacklevel=2,
    )
