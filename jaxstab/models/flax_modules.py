"""Flax modules, of both the linen and the NNX kind, as architectures."""

import sys
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from jaxstab import checks
from jaxstab.core.data import Features
from jaxstab.core.user_code import one_array
from jaxstab.models.architecture import Architecture
from jaxstab.models.signatures import (
    call_builder,
    call_model,
    mode_flags,
    parameter_names,
    state_error,
    warn_of_frozen_draws,
)


class LinenModel(Architecture):
    """A `flax.linen` module. Its parameters are the collection "params"."""

    module: Any  # no pytree, so a leaf, which need not be hashable

    def init(self, key: PRNGKeyArray, x: Features, output: tuple[int, ...]) -> PyTree:
        streams = {"params": key, "dropout": jax.random.fold_in(key, 0)}
        flags = mode_flags(self.module.__call__, training=False)
        variables = call_model(self.module, self.module.init, streams, x, **flags)
        if others := sorted(set(variables) - {"params", "intermediates"}):
            raise state_error(f"the collection {others[0]!r}")
        return variables.get("params", {})

    def apply(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]:
        options: dict[str, Any] = mode_flags(self.module.__call__, key is not None)
        options["rngs"] = None if key is None else {"dropout": key}
        scores = call_model(self.module, self.module.apply, {"params": params}, x, **options)
        return one_array("model", scores)


class NnxModel(Architecture):
    """A `flax.nnx` module. Its parameters are the `nnx.Param` variables, as a nested dictionary.

    Attributes:
        build: Makes a module from `nnx.Rngs`, or None to start from `params`.
        graph: One module's structure.
        params: Its parameters.
        keys: The keys of its random streams, which each training step replaces.
        rest: Its other variables.
    """

    build: Callable[..., Any] | None = eqx.field(static=True)
    graph: Any = eqx.field(static=True, repr=False)
    params: PyTree = eqx.field(repr=False)
    keys: PyTree = eqx.field(repr=False)
    rest: PyTree = eqx.field(repr=False)

    def init(self, key: PRNGKeyArray, x: Features, output: tuple[int, ...]) -> PyTree:
        from flax import nnx

        if self.build is None:
            return self.params
        return nnx.to_pure_dict(nnx.state(_built(self.build, key), nnx.Param))

    def apply(
        self, params: PyTree, x: Features, key: PRNGKeyArray | None
    ) -> Float[Array, "n *output"]:
        from flax import nnx

        keys, structure = jax.tree.leaves(self.keys), jax.tree.structure(self.keys)
        if key is not None:
            keys = [jax.random.fold_in(key, stream) for stream in range(len(keys))]
        module = nnx.merge(
            self.graph, params, jax.tree.unflatten(structure, keys), self.rest, copy=True
        )
        module.eval() if key is None else module.train()
        options: dict[str, Any] = mode_flags(module.__call__, key is not None)
        if "rngs" in parameter_names(module.__call__):
            options["rngs"] = nnx.Rngs(0 if key is None else jax.random.fold_in(key, len(keys)))
        return one_array("model", call_model(module, module, x, **options))


def from_flax(model: Any) -> Architecture:
    """A Flax module, which takes a batch of rows and gives their scores.

    Dropout is on while training and off while predicting. To that end an NNX module is switched
    with `train()` and `eval()`, and `__call__` is given whichever it has of the flags `train`,
    `training`, `is_training` and `deterministic`.

    Args:
        model: A linen module, or for NNX `build(rngs) -> module`; each trial then draws its own
            first weights. Or an NNX module, and then every fit starts from the weights that it has.
    """
    if is_flax_module(model, "linen"):
        return LinenModel(model)
    checks.function("model", model, "build(rngs) -> NNX module, or a Flax module")
    try:
        from flax import nnx
    except ImportError as error:
        raise ImportError("from_flax needs Flax. Install it: pip install flax") from error
    build = None if isinstance(model, nnx.Module) else model
    module = model if build is None else _built(build, jax.random.key(0, impl="threefry2x32"))
    if jax.tree.leaves(nnx.state(module, nnx.BatchStat)):
        raise state_error("an nnx.BatchStat")
    graph, *states = nnx.split(module, nnx.Param, nnx.RngKey, ...)
    if build is not None and jax.tree.leaves(states[-1]):
        other = _built(build, jax.random.key(1, impl="threefry2x32"))
        warn_of_frozen_draws(states[-1], nnx.split(other, nnx.Param, nnx.RngKey, ...)[-1])
    return NnxModel(build, graph, *map(nnx.to_pure_dict, states))


def is_flax_module(model: Any, kind: str) -> bool:
    """Whether `model` is a module of `flax.<kind>`. Flax is not imported to find out."""
    library = sys.modules.get(f"flax.{kind}")
    return library is not None and isinstance(model, library.Module)


def _built(build: Callable[..., Any], key: PRNGKeyArray) -> Any:
    from flax import nnx

    module = call_builder(build, "rngs", nnx.Rngs(key))
    if not isinstance(module, nnx.Module) or not callable(module):
        raise ValueError(
            "Your model-building function must return a callable NNX module, but it returned "
            f"{type(module).__name__}. A linen module is given as it is, with no function."
        )
    return module
