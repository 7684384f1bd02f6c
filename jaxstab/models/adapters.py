"""Users' models as architectures."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core.data import Features
from jaxstab.core.model import Fitted
from jaxstab.core.user_code import call_traced, one_array
from jaxstab.models.architecture import Architecture
from jaxstab.models.equinox_modules import from_equinox
from jaxstab.models.flax_modules import from_flax, is_flax_module
from jaxstab.models.linear import Linear
from jaxstab.models.modes import mode_flags
from jaxstab.models.paths import Frozen
from jaxstab.models.signatures import parameter_names, refuse_torch_module
from jaxstab.notes import Note


class FunctionPair(Architecture):
    """`init(key, x) -> params` and `apply(params, x) -> scores`.

    If `apply` has a parameter named `key` or `rng`, it is given a key while training and None
    while predicting. It is also given a flag such as `train`, if it takes one. If `init` returns
    `Fitted(parameters, state)`, `apply` is given that whole, and may return `(scores, state)`.
    """

    init_function: Callable[..., PyTree] = eqx.field(static=True)
    apply_function: Callable[..., Array] = eqx.field(static=True)

    def init(self, key: PRNGKeyArray, x: Features, output: tuple[int, ...]) -> PyTree:
        return call_traced("init", self.init_function, key, x)

    def apply(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]:
        return self._call(params, x, key)[0]

    def advance(
        self, params: PyTree, x: Features, key: PRNGKeyArray, frozen: Frozen | None
    ) -> tuple[Float[Array, "n *output"], PyTree]:
        scores, state = self._call(params, x, key)
        if state is not None and frozen is not None:
            raise ValueError(
                "trainable cannot put part of your apply function in inference mode, and it "
                "updates state. Keep the frozen parameters in that state, and leave trainable out."
            )
        return scores, state

    def _call(self, params: PyTree, x: Features, key: PRNGKeyArray | None) -> tuple[Array, PyTree]:
        function, arguments = self.apply_function, [params, x]
        names, has_state = parameter_names(function), isinstance(params, Fitted)
        bound = {} if has_state else getattr(function, "keywords", {})  # by functools.partial
        options: dict[str, Any] = mode_flags(function, key is not None) | bound
        name = next((name for name in names if name in ("key", "rng")), None)
        if name in names[1:2]:  # Haiku's order
            arguments.insert(1, key)
        elif name:
            options[name] = key
        function = functools.wraps(function)(functools.partial(function, **options))
        returned = call_traced("apply", function, *arguments)
        if not (has_state and isinstance(returned, tuple) and len(returned) == 2):
            return one_array("apply", returned), None
        if not name and not options:
            raise ValueError(
                "Your apply function updates state, but cannot tell training from predicting. "
                "Give it a parameter `train`, or a `key`, which is None while predicting."
            )
        return one_array("apply", returned[0]), returned[1]


def as_architecture(model: Any) -> Architecture:
    """Whatever was passed as `model=`, as an architecture."""
    if model is None:
        return Linear()
    if isinstance(model, Architecture):
        return model
    refuse_torch_module(model)
    if isinstance(model, type) and issubclass(model, Architecture):
        checks.instance("model", model, Architecture, "MLP()")
    if isinstance(model, tuple | list) and len(model) == 2:
        if all(map(callable, model)):
            return FunctionPair(*model)
        if is_flax_module(model[0], "linen") and isinstance(model[1], Mapping):
            return from_flax(*model)
        if isinstance(model[1], eqx.nn.State):
            return _with_fixed_start(
                from_equinox(*model), "lambda key: Model(…, key=key)", "from_equinox(module, state)"
            )
    if is_flax_module(model, "linen"):
        return from_flax(model)
    if is_flax_module(model, "nnx"):
        return _with_fixed_start(
            from_flax(model), "lambda rngs: Model(…, rngs=rngs)", "from_flax(module)"
        )
    if not callable(model):
        raise ValueError(
            "model must be one of jaxstab.models, such as MLP(); a pair of functions "
            "(init, apply); an Equinox or Flax module; or a function that builds one. "
            f"Got {type(model).__name__}."
        )
    if isinstance(model, eqx.Module):
        return _with_fixed_start(
            from_equinox(model), "lambda key: Model(…, key=key)", "from_equinox(module)"
        )
    return from_flax(model) if "rngs" in parameter_names(model) else from_equinox(model)


def _with_fixed_start(model: Any, builder: str, adapter: str) -> Architecture:
    fixed = (
        "This module already has its weights, so every trial starts from them and the results "
        f"leave out the chance in initialisation. To draw them in each trial, pass model={builder}"
        f". To keep them, pass model=jaxstab.models.{adapter}."
    )
    return dataclasses.replace(model, notes=(Note(fixed, UserWarning),))
